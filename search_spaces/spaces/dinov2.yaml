# DINOv2 at CPU size: learning rates, logit scale, erasing and whitening. `auto` tunes these.
recipe: dinov2-cpu
search:
  train.lr: {low: 2e-4, high: 5e-3, log: true}
  train.backbone_lr: {low: 0.05, high: 1.0, log: true}
  loss.normsoftmax.scale: {low: 5, high: 30, log: true} # s
  input.erase: {low: 0.0, high: 0.7}
  model.whitening: {low: 0.02, high: 0.8, log: true}
trials: 12
