# A first search, in a minute or two on two cores: the learning rate, and the ratio loss's parameters.
recipe: quickstart
search:
  train.lr: {low: 2e-4, high: 1e-2, log: true}
  loss.normsoftmax.scale: {low: 6, high: 32, log: true} # s
  loss.ratio.weight: {low: 0.1, high: 4.0, log: true} # λ
  loss.ratio.epsilon: {low: 0.0, high: 1.0} # ε
trials: 12
