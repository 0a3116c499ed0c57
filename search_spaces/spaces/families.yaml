# Every loss family at full size. A family's parameters are searched only in the trials that use it.
recipe: ratio
search:
  loss.terms:
    - normsoftmax+ohem+ratio
    - lmcl
    - arcface
    - softmax+triplet
    - softmax+weighted_triplet
    - softmax+focal
    - circle+local_circle
  loss.ratio.weight: {low: 0.1, high: 2.0, log: true} # λ
  loss.ratio.epsilon: {low: 0.0, high: 1.0} # ε
  loss.lmcl.margin: {low: 0.01, high: 1.0, log: true}
  loss.arcface.margin: {low: 0.01, high: 1.0, log: true}
  loss.triplet.margin: {low: 0.0, high: 0.8}
  loss.focal.gamma: {low: 0.0, high: 5.0}
  loss.circle.gamma: {low: 15, high: 128, log: true}
  loss.circle.margin: {low: 0.1, high: 0.7}
  train.lr: {low: 1e-4, high: 3e-3, log: true}
trials: 80
