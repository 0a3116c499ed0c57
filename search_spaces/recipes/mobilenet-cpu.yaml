# MobileNetV3-Small at CPU size. Best for a budget of a minute or two, or a low latency.
input: {size: [160, 80], pad: 4}
model: {backbone: mobilenetv3_small_100.lamb_in1k, last_stride: 1, whitening: 0.1}
loss:
  terms: normsoftmax+triplet
  normsoftmax: {scale: 9}
  triplet: {normalize: true}
train: {steps: 1000, identities: 16, images: 3, imprint_images: 4, lr: 4e-3, backbone_lr: 0.4, schedule: linear, warmup: 0.2}
