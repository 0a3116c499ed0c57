# The MNIST toy network with 2-d features. --data is a directory of MNIST's idx files.
input: {size: [28, 28], flip: 0}
model: {backbone: toy, head: fc, width: 2}
loss:
  terms: normsoftmax+ratio
  normsoftmax: {scale: 14}
  ratio: {weight: 1.0, epsilon: 0.5}
train: {steps: 1000, identities: 10, images: 6, optimizer: adam, lr: 1e-3, schedule: onecycle}
set: {train.imprint: false} # as published; the network has no pretrained features to keep
