# γ and m of the global and the local circle losses.
recipe: tvtr
curves:
  loss.circle.gamma: [15.0, 30.0, 60.0, 120.0]
  loss.circle.margin: [0.2, 0.35, 0.5, 0.65]
  loss.local_circle.gamma: [10.0, 20.0, 40.0, 80.0]
  loss.local_circle.margin: [0.1, 0.25, 0.4, 0.55]
