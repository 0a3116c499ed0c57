# Smoothed cross-entropy with the batch-hard triplet loss, at CPU size.
recipe: ratio-cpu
loss:
  terms: softmax+triplet
  softmax: {smoothing: 0.1}
  triplet: {margin: 0.3}
