# The top-K visual tokens transformer with circle losses, for visible and infrared images, at the published size.
data: {calibration: 0} # train on all identities, as published
input: {size: [288, 144], pad: 10, erase: 0.5}
model:
  backbone: vit_base_patch16_224.augreg2_in21k_ft_in1k
  patch_stride: 12
  tokens: 16
  drop_path: 0.1
  pooling: joined
  head: bn
loss:
  terms: circle+local_circle
  circle: {gamma: 30, margin: 0.5}
  local_circle: {gamma: 20, margin: 0.25}
train:
  steps: 24000
  identities: 8
  images: 8
  balance_modalities: true
  imprint: false # the published initialisation
  optimizer: sgd
  lr: 0.008
  weight_decay: 1e-4
  schedule: cosine
  warmup: 0.05
