# The joint-loss siamese network with re-ranking, at CPU size.
recipe: ratio-cpu
model: {head: fc_bn, width: 512}
loss:
  terms: softmax+focal
  softmax: {weight: 2.0, dropout: 0.5}
  focal: {layer: product, alpha: 0.25, gamma: 2.0, dropout: 0.75}
train: {identities: 32, images: 2, lr: 3e-3}
rerank: {enabled: true}
