# The plain ViT, with token selection, with the circle losses, and with both.
recipe: tvtr
split: test # as for the published figures
variants:
  baseline: {set: {model.tokens: null, model.pooling: token, loss.terms: softmax+weighted_triplet}}
  with selection: {set: {loss.terms: softmax+weighted_triplet}}
  with circle losses: {set: {model.tokens: null, model.pooling: token}}
  with both: {}
published:
  baseline: {SYSU-MM01: {mAP: 51.26}}
  with selection: {SYSU-MM01: {mAP: 55.62}}
  with both: {SYSU-MM01: {mAP: 65.30, rank1: 64.15}}
