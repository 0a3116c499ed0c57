# The ratio loss on real data at CPU size, within an hour on two cores.
recipe: ratio-cpu
set: # a better baseline for the same 1,000 steps, selected on Market-1501's validation identities
  input.size: [160, 80]
  input.pad: 4
  model.last_stride: 1
  loss.terms: normsoftmax+ohem+ratio+triplet
  loss.normsoftmax.scale: 9
  loss.triplet.normalize: true
  train.images: 3
  train.lr: 4e-3
  train.backbone_lr: 0.4
  test.mirror: true
search:
  input.size: [[128, 64], [160, 80]]
  train.images: [2, 3, 4] # K, at a constant batch size
  train.lr: {low: 1.5e-3, high: 1e-2, log: true}
  loss.normsoftmax.scale: {low: 5, high: 20, log: true} # s
  loss.ratio.weight: {low: 0.1, high: 4.0, log: true} # λ
  loss.ratio.epsilon: {low: 0.0, high: 1.0} # ε
  loss.ohem.keep: [0.8, 1.0]
trials: 10
time: 55m
