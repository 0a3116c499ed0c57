# Unmeasured: it has not run on a GPU. ResNet-50 on clusters of the images, with a schedule like Cluster Contrast's.
data: {labels: none}
input: {size: [256, 128], pad: 10, erase: 0.5}
model: {backbone: resnet50.tv_in1k, last_stride: 1, pooling: gem, head: bn}
loss:
  terms: normsoftmax
  normsoftmax: {scale: 20}
pseudo_labels: {interval: 200, k1: 30, min_size: 4}
train: {steps: 10000, identities: 16, images: 16, lr: 3.5e-4, weight_decay: 5e-4, schedule: step, warmup: 0.02, milestones: [0.4, 0.8]}
