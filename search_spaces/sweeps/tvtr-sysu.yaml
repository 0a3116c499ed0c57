# TVTR on SYSU-MM01, with t-SNE before and after training and the selected patches.
recipe: tvtr
split: test # as for the published figures
variants:
  TVTR: {}
published:
  TVTR: {SYSU-MM01: {mAP: 65.30, rank1: 64.15}} # the source may have these two swapped
