# The ratio loss at full size: λ, ε, s, OHEM and images per identity.
recipe: ratio
search:
  loss.ratio.weight: {low: 0.1, high: 2.0, log: true} # λ
  loss.ratio.epsilon: {low: 0.0, high: 1.0} # ε
  loss.normsoftmax.scale: {low: 8, high: 40, log: true} # s
  loss.ohem.keep: {low: 0.5, high: 1.0}
  train.images: [2, 4, 8] # K, at a constant batch size
  train.lr: {low: 2e-4, high: 3e-3, log: true}
trials: 40
