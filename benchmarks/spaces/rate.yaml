# Recorded curves over learning rates from failing to good, and the ratio loss's settings.
recipe: quickstart
set: {train.steps: 200}
search:
  train.lr: {low: 2e-4, high: 2e-2, log: true}
  loss.normsoftmax.scale: {low: 6, high: 32, log: true} # s
  loss.ratio.weight: {low: 0.1, high: 4.0, log: true} # λ
  loss.ratio.epsilon: {low: 0.0, high: 1.0} # ε
sampler: qmc
pruner: none
trials: 32
