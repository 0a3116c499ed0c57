# The pose-aware triplet loss against the plain one. Needs pose labels.
recipe: pose
variants:
  plain triplet: {set: {loss.terms: triplet}}
  pose-aware triplet: {}
