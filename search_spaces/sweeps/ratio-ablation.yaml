# Normalised softmax alone, with the ratio loss, with OHEM, and with both.
recipe: ratio
split: test # as for the published figures
variants:
  baseline: {set: {loss.terms: normsoftmax}}
  with ratio: {set: {loss.terms: normsoftmax+ratio}}
  with OHEM: {set: {loss.terms: normsoftmax+ohem, loss.ohem.keep: 0.8}}
  with both: {set: {loss.terms: normsoftmax+ohem+ratio, loss.ohem.keep: 0.8}}
published: # the baseline's figures are those with both, minus the published gains
  baseline:
    Market-1501: {mAP: 81.65}
    DukeMTMC-reID: {mAP: 71.10}
    CUHK03-NP labeled: {mAP: 59.88}
    CUHK03-NP detected: {mAP: 59.02}
  with both:
    Market-1501: {mAP: 83.12}
    DukeMTMC-reID: {mAP: 71.66}
    CUHK03-NP labeled: {mAP: 66.26}
    CUHK03-NP detected: {mAP: 63.24}
