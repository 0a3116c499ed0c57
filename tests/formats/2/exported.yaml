# Trial 1, validation mAP 35.13: the winner confirmed on 2 fresh seeds.
format: 2
data:
  path: /example/people/manifest.csv
  variant: null
  fold: 1
  validation: 0.2
  calibration: 0.05
  individuals: unseen
  seed: 0
  contrast: stretch
input:
  size: [32, 16]
  crop: null
  pad: 0
  flip: 0.5
  erase: 0.0
model:
  backbone: test_resnet
  pretrained: false
  weights: null
  last_stride: 2
  patch_stride: null
  tokens: null
  patch_dropout: 0.0
  frozen_blocks: 0
  drop_path: 0.0
  pooling: avg
  head: bn
  dropout: 0.0
  whitening: 0.0
train:
  steps: 12
  identities: 4
  images: 2
  sampling: identities
  balance_modalities: false
  imprint: true
  imprint_images: 8
  optimizer: adam
  lr: 0.00032339731844111517
  backbone_lr: 1.0
  layer_decay: 1.0
  weight_decay: 0.0
  schedule: onecycle
  seed: 0
test:
  mirror: false
  ap: plain
rerank:
  enabled: false
runtime:
  precision: auto
  compile: null
  threads: 1
loss:
  terms: normsoftmax+ohem+ratio
  normsoftmax:
    weight: 1.0
    smoothing: 0.0
    scale: 14.0
  ohem:
    keep: 0.8
  ratio:
    weight: 1.0
    epsilon: 0.5
