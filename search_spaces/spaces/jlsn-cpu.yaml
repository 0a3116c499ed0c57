# JL-SN at CPU size and equal cost: the focal loss's α and γ, re-ranking's λ, images per identity and the learning rate.
recipe: jlsn-cpu
search:
  loss.focal.alpha: {low: 0.1, high: 0.9} # α
  loss.focal.gamma: {low: 0.0, high: 5.0} # γ
  rerank.lambda: {low: 0.0, high: 0.6} # λ
  train.images: [2, 4] # K, at a constant batch size
  train.lr: {low: 5e-4, high: 1e-2, log: true}
trials: 16
