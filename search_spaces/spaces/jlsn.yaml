# JL-SN at full size: the focal loss's α and γ, its weight, and the comparison layer.
recipe: jlsn
search:
  loss.focal.alpha: {low: 0.1, high: 0.9} # α
  loss.focal.gamma: {low: 0.0, high: 5.0} # γ
  loss.focal.weight: {low: 0.25, high: 8.0, log: true}
  loss.focal.layer: [square, product, mean]
  train.images: [2, 4] # K, at a constant batch size
  train.lr: {low: 0.01, high: 0.2, log: true}
trials: 40
