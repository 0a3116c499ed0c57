# The λ curve and the ratio/OHEM ablation in one study, which share their runs at λ = 1.
recipe: ratio
split: test # as for the published figures
set: {loss.ohem.keep: 0.8}
curves:
  loss.ratio.weight: [0.1, 0.2, 0.5, 1.0, 1.5, 2.0]
variants:
  baseline: {set: {loss.terms: normsoftmax}}
  with ratio: {set: {loss.terms: normsoftmax+ratio}}
  with OHEM: {set: {loss.terms: normsoftmax+ohem}}
  with both: {}
published:
  baseline: {Market-1501: {mAP: 81.65}}
  with both: {Market-1501: {mAP: 83.12}}
