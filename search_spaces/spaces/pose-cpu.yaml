# The pose-aware triplet loss at CPU size and equal cost: margin, images per identity and learning rate. Needs pose labels.
recipe: pose-cpu
search:
  loss.pose_triplet.margin: {low: 0.0, high: 1.0} # m
  train.images: [2, 4, 8] # K, at a constant batch size
  train.lr: {low: 3e-4, high: 6e-3, log: true}
trials: 16
