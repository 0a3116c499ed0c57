# TVTR at full size: tokens per head, and γ and m of both circle losses.
recipe: tvtr
search:
  model.tokens: {low: 4, high: 24, step: 4} # K
  loss.circle.gamma: {low: 15, high: 128, log: true} # γ
  loss.circle.margin: {low: 0.1, high: 0.7} # m
  loss.local_circle.gamma: {low: 8, high: 128, log: true} # γ
  loss.local_circle.margin: {low: 0.05, high: 0.6} # m
  train.images: [4, 8] # K, at a constant batch size
trials: 40
