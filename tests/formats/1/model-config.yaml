format: 1
data:
  path: null
  variant: null
  fold: 1
  validation: 0.2
  seed: 0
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
  drop_path: 0.0
  pooling: avg
  head: bn
  dropout: 0.0
train:
  steps: 1
  identities: 4
  images: 2
  balance_modalities: false
  optimizer: adam
  lr: 0.0012520653814999472
  backbone_lr: 1.0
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
