# JL-SN in a few minutes on two cores.
recipe: jlsn-cpu
set: {input.size: [96, 48], train.steps: 120, train.identities: null}
search:
  train.lr: {low: 5e-4, high: 1e-2, log: true}
  loss.focal.alpha: {low: 0.1, high: 0.9} # α
  loss.focal.gamma: {low: 0.0, high: 5.0} # γ
  loss.focal.layer: [square, product, mean]
trials: 10
