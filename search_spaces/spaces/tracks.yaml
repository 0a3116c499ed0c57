# Training from tracks at CPU size: their linking and the learning rate, ranked by the label-free proxy.
recipe: tracks-cpu
search:
  pseudo_labels.max_distance: {low: 0.4, high: 0.9}
  pseudo_labels.max_distance_in_camera: {low: 0.1, high: 0.9}
  pseudo_labels.track_k1: {low: 2, high: 20, log: true}
  train.lr: {low: 1e-3, high: 1e-2, log: true}
  loss.normsoftmax.scale: {low: 5, high: 30, log: true} # s
trials: 12
