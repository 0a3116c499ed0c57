# The ratio loss's λ, at ε = 0.5.
recipe: ratio
split: test # as for the published figures
curves:
  loss.ratio.weight: [0.1, 0.2, 0.5, 1.0, 1.5, 2.0]
published:
  loss.ratio.weight=0.1: {CUHK03-NP labeled: {mAP: 63.82}}
  loss.ratio.weight=1.5: {CUHK03-NP labeled: {mAP: 66.87}}
