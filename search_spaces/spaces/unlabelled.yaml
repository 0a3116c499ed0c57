# Training without labels at CPU size: the clustering and the learning rate, ranked by the label-free proxy.
recipe: unlabelled-cpu
search:
  pseudo_labels.max_distance: {low: 0.4, high: 0.9}
  pseudo_labels.k1: {low: 4, high: 60, log: true}
  train.lr: {low: 1e-3, high: 1e-2, log: true}
  loss.normsoftmax.scale: {low: 5, high: 30, log: true} # s
trials: 12
