# Normalised softmax with the circle-based ratio loss and OHEM, at the published size.
data: {calibration: 0} # train on all identities, as published
input: {size: [288, 144], crop: [256, 128], erase: 0.5}
model: {backbone: resnet50.tv_in1k, last_stride: 1, head: bn_fc_bn, width: 1024, dropout: 0.5}
loss:
  terms: normsoftmax+ohem+ratio
  normsoftmax: {scale: 14}
  ohem: {keep: 0.8}
  ratio: {weight: 1.0, epsilon: 0.5}
train:
  steps: 6900 # 150 epochs of 46 steps
  identities: 16
  images: 4
  imprint: false # the published initialisation
  optimizer: adam
  lr: 1e-3
  schedule: step
  warmup: 0.1333 # 20 epochs
  warmup_from: 0.01
  milestones: [0.6, 0.8667] # epochs 90 and 130
test: {mirror: true}
