# The ratio loss against LMCL and ArcFace, each at the margin selected on validation.
recipe: ratio
variants:
  ratio loss: {}
  LMCL:
    set: {loss.terms: lmcl+ohem}
    best_of: {loss.lmcl.margin: [0.01, 0.1, 0.3, 0.5, 1.0]}
  ArcFace:
    set: {loss.terms: arcface+ohem}
    best_of: {loss.arcface.margin: [0.01, 0.1, 0.3, 0.5, 1.0]}
