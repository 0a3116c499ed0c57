# DINOv2's small ViT, fine-tuned at CPU size. Best for a budget of several minutes or more.
input: {size: [140, 70], pad: 4}
model:
  backbone: vit_small_patch14_dinov2.lvd142m
  pooling: joined
  frozen_blocks: 1
  patch_dropout: 0.4
  whitening: 0.1
loss:
  terms: normsoftmax+triplet
  normsoftmax: {scale: 12}
  triplet: {normalize: true}
train:
  steps: 1000
  identities: 16
  images: 2
  imprint_images: 2
  lr: 1e-3
  backbone_lr: 0.25
  layer_decay: 0.85
  schedule: linear
  warmup: 0.15
runtime: {precision: native}
