# The ratio loss's ε, at λ = 1.
recipe: ratio
curves:
  loss.ratio.epsilon: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5]
