# 2-d features of MNIST digits under softmax, normalised softmax and the ratio loss.
recipe: toy
seeds: 1
variants:
  softmax: {set: {loss.terms: softmax}}
  normalised softmax: {set: {loss.terms: normsoftmax}}
  normalised softmax + ratio: {}
