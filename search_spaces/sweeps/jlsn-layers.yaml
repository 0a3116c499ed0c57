# The classic siamese network against JL-SN's square, product and mean layers, with and without re-ranking.
recipe: jlsn
split: test # as for the published figures
variants:
  classic siamese: {set: {loss.terms: softmax+verification, loss.verification.layer: square}}
  square: {set: {loss.focal.layer: square}}
  product: {set: {loss.focal.layer: product}}
  mean: {set: {loss.focal.layer: mean}}
published:
  product:
    Market-1501: {rank1: 91.2, mAP: 85.8, rank1 without re-ranking: 89.0, mAP without re-ranking: 72.7}
    DukeMTMC-reID: {rank1: 84.4, mAP: 78.6, rank1 without re-ranking: 78.0, mAP without re-ranking: 60.9}
