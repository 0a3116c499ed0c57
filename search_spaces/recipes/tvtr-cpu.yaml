# The top-K visual tokens transformer with circle losses, on ViT-Tiny at CPU size.
input: {size: [128, 64], pad: 4}
model:
  backbone: vit_tiny_patch16_224.augreg_in21k_ft_in1k
  patch_stride: 12
  tokens: 16
  pooling: joined
  head: bn
loss:
  terms: circle+local_circle
  circle: {gamma: 30, margin: 0.5}
  local_circle: {gamma: 20, margin: 0.25}
train:
  steps: 400
  identities: 16
  images: 4
  balance_modalities: true
  optimizer: adamw
  lr: 5e-4
  weight_decay: 0.01
  schedule: onecycle
