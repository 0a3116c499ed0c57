# The joint-loss siamese network with re-ranking, at the published size.
data: {calibration: 0} # train on all identities, as published
input: {size: [256, 128], pad: 10}
model: {backbone: resnet50.tv_in1k, head: fc_bn, width: 512}
loss:
  terms: softmax+focal
  softmax: {weight: 2.0, dropout: 0.5} # one identity loss for each image of a pair
  focal: {layer: product, alpha: 0.25, gamma: 2.0, dropout: 0.75}
train:
  steps: 24240 # 60 epochs of 32 pairs a batch on Market-1501
  identities: 32
  images: 2
  imprint: false # the published initialisation
  optimizer: sgd
  lr: 0.1
  backbone_lr: 0.1
  weight_decay: 5e-4
  schedule: step
  warmup: 0
  milestones: [0.3333, 0.6667] # every 20 epochs
rerank: {enabled: true, k1: 20, k2: 6, lambda: 0.3}
