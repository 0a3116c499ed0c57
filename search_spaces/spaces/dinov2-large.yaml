# DINOv2's large ViT on a GPU: learning rates, logit scale and erasing. Its recipe has not been measured.
recipe: dinov2-large
search:
  train.lr: {low: 2e-4, high: 5e-3, log: true}
  train.backbone_lr: {low: 0.02, high: 0.5, log: true}
  loss.normsoftmax.scale: {low: 8, high: 40, log: true} # s
  input.erase: {low: 0.0, high: 0.8}
trials: 12
