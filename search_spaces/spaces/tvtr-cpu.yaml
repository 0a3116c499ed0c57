# TVTR at CPU size: tokens per head, γ and m of both circle losses, images per identity and the learning rate.
recipe: tvtr-cpu
search:
  model.tokens: {low: 4, high: 16, step: 4} # K, up to the recipe's, so that no trial costs more
  loss.circle.gamma: {low: 15, high: 128, log: true} # γ
  loss.circle.margin: {low: 0.1, high: 0.7} # m
  loss.local_circle.gamma: {low: 8, high: 128, log: true} # γ
  loss.local_circle.margin: {low: 0.05, high: 0.6} # m
  train.images: [2, 4, 8] # at a constant batch size
  train.lr: {low: 1e-4, high: 2e-3, log: true}
trials: 16
