# The focal verification loss's γ and α. It has no margin.
recipe: jlsn
curves:
  loss.focal.gamma: [0.0, 0.5, 1.0, 2.0, 5.0]
  loss.focal.alpha: [0.1, 0.25, 0.5, 0.75]
