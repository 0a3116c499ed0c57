# Normalised softmax with the ratio loss, at a size that one CPU core trains in minutes.
input: {size: [128, 64]}
model: {backbone: mobilenetv3_small_100.lamb_in1k, head: bn}
loss:
  terms: normsoftmax+ohem+ratio
  normsoftmax: {scale: 14}
  ohem: {keep: 1.0}
  ratio: {weight: 1.0, epsilon: 0.5}
train: {steps: 1000, identities: 16, images: 4, optimizer: adam, lr: 1e-3, schedule: onecycle}
