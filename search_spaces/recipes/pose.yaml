# The pose-aware batch-hard triplet loss. It is patented, and needs pose labels: see docs/methods/pose.md.
data: {calibration: 0} # train on all identities, as published
input: {size: [256, 128], pad: 10, erase: 0.5}
model: {backbone: resnet50.tv_in1k, last_stride: 1, head: fc_bn, width: 512, branches: last_stage}
loss:
  terms: pose_triplet
  pose_triplet: {margin: 0.3}
train:
  steps: 12000
  identities: 16
  images: 4
  optimizer: adam
  lr: 3e-4
  schedule: cosine
  warmup: 0.05
