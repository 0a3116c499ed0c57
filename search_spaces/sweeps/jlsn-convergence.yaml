# Loss, training error, CMC and retrieval strips of JL-SN against the classic siamese network.
recipe: jlsn
split: test # as for the published figures
set: {rerank.enabled: false}
variants:
  classic siamese: {set: {loss.terms: softmax+verification, loss.verification.layer: square}}
  JL-SN: {}
published:
  JL-SN:
    Market-1501: {rank1: 89.0, mAP: 72.7}
    DukeMTMC-reID: {rank1: 78.0, mAP: 60.9}
