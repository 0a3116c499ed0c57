# MobileNet at CPU size: learning rates, logit scale, erasing and whitening. `auto` tunes these.
recipe: mobilenet-cpu
search:
  train.lr: {low: 5e-4, high: 2e-2, log: true}
  train.backbone_lr: {low: 0.03, high: 1.0, log: true}
  loss.normsoftmax.scale: {low: 5, high: 30, log: true} # s
  input.erase: {low: 0.0, high: 0.7}
  model.whitening: {low: 0.02, high: 0.8, log: true}
trials: 12
