# TVTR in a few minutes on two cores.
recipe: tvtr-cpu
set: {input.size: [64, 40], input.pad: 2, model.tokens: 4, train.steps: 50, train.identities: 8}
search:
  train.lr: {low: 1e-4, high: 2e-3, log: true}
  model.tokens: [2, 4, 8] # K
  loss.circle.gamma: {low: 15, high: 128, log: true} # γ
  loss.local_circle.margin: {low: 0.05, high: 0.6} # m
evaluations: 2
trials: 8
