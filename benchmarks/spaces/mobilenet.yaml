# Recorded curves over the ranges of the built-in space `mobilenet`, at a size that trains in seconds.
recipe: mobilenet-cpu
set: {input.size: [64, 64], input.pad: 2, train.steps: 100, train.images: 2, data.validation: 0.4}
search:
  train.lr: {low: 5e-4, high: 2e-2, log: true}
  train.backbone_lr: {low: 0.03, high: 1.0, log: true}
  loss.normsoftmax.scale: {low: 5, high: 30, log: true} # s
  input.erase: {low: 0.0, high: 0.7}
  model.whitening: {low: 0.02, high: 0.8, log: true}
sampler: qmc
pruner: none
trials: 24
