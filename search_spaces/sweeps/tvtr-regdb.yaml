# TVTR on RegDB: one model for each of its ten splits, scored in both directions.
recipe: tvtr
split: test # as for the published figures
seeds: 10
folds: true
variants:
  TVTR: {}
published:
  TVTR: {RegDB: {rank1: 84.1, mAP: 79.5}}
