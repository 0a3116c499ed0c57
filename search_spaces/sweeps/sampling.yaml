# Sampling identities uniformly, or in proportion to their image counts.
recipe: ratio
split: validation
variants:
  identities: {}
  images: {set: {train.sampling: images}}
