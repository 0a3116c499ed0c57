# The ratio loss at CPU size and equal cost: λ, ε, s, images per identity and the learning rate.
recipe: ratio-cpu
search:
  loss.ratio.weight: {low: 0.1, high: 4.0, log: true} # λ
  loss.ratio.epsilon: {low: 0.0, high: 1.0} # ε
  loss.normsoftmax.scale: {low: 5, high: 30, log: true} # s
  train.images: [2, 4, 8] # K, at a constant batch size
  train.lr: {low: 3e-4, high: 6e-3, log: true}
trials: 16
