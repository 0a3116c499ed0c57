# Bag of Tricks, the strong baseline, at fast-reid's settings.
data: {calibration: 0} # train on all identities, as published
input: {size: [256, 128], pad: 10, erase: 0.5}
model: {backbone: resnet50.tv_in1k, last_stride: 1, head: bn}
loss:
  terms: softmax+triplet
  softmax: {smoothing: 0.1}
  triplet: {margin: 0.3}
train:
  steps: 24240 # 120 epochs on Market-1501
  identities: 16
  images: 4
  imprint: false # the published initialisation
  optimizer: adam
  lr: 3.5e-4
  weight_decay: 5e-4
  schedule: step
  warmup: 0.0825 # 2,000 steps
  warmup_from: 0.1
  milestones: [0.3333, 0.75] # epochs 40 and 90
