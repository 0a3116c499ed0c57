# The number of patches that each head keeps: K from 4 to 24.
recipe: tvtr
curves:
  model.tokens: [4, 8, 12, 16, 20, 24]
