# Re-ranking's λ from 0 to 1. Each seed is trained once.
recipe: jlsn
split: test # as for the published figures
curves:
  rerank.lambda: [0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]
published:
  rerank.lambda=0.3:
    Market-1501: {rank1: 91.2, mAP: 85.8}
    DukeMTMC-reID: {rank1: 84.4, mAP: 78.6}
