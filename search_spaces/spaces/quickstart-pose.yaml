# The pose-aware triplet loss in a few minutes on two cores.
recipe: pose-cpu
set: {input.size: [96, 48], train.steps: 120, train.identities: 8}
search:
  train.lr: {low: 2e-4, high: 5e-3, log: true}
  loss.pose_triplet.margin: {low: 0.0, high: 1.0} # m
  loss.pose_triplet.soft: [false, true]
trials: 10
