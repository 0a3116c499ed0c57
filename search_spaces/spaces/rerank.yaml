# Re-ranking's k1, k2 and λ after JL-SN. The model is trained once.
recipe: jlsn
search:
  rerank.k1: [10, 20, 30]
  rerank.k2: [3, 6, 9]
  rerank.lambda: {low: 0.0, high: 1.0, step: 0.1}
sampler: grid
