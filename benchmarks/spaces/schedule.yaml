# Recorded curves over what makes a trial start fast or slowly: the schedule, the learning rate and the length.
recipe: quickstart
search:
  train.lr: {low: 4e-4, high: 6e-3, log: true}
  train.schedule: [onecycle, cosine, step, constant]
  train.warmup: {low: 0.0, high: 0.5}
  train.steps: {low: 100, high: 300, step: 20}
sampler: qmc
pruner: none
trials: 32
