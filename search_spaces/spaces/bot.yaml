# Bag of Tricks at full size: the triplet margin, smoothing, pooling and learning rate.
recipe: bot
search:
  loss.triplet.margin: {low: 0.0, high: 0.8} # m
  loss.triplet.soft: [false, true]
  loss.softmax.smoothing: {low: 0.0, high: 0.3}
  model.pooling: [avg, gem]
  train.images: [2, 4, 8] # K, at a constant batch size
  train.lr: {low: 1e-4, high: 1e-3, log: true}
trials: 40
