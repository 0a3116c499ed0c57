# The pose-aware triplet loss at full size: margin, branches and images per identity. Needs pose labels.
recipe: pose
search:
  loss.pose_triplet.margin: {low: 0.0, high: 1.0} # m
  loss.pose_triplet.soft: [false, true]
  model.branches: [last_stage, backbone]
  train.images: [4, 8] # K, at a constant batch size
  train.lr: {low: 5e-5, high: 1e-3, log: true}
trials: 30
