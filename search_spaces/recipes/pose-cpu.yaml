# The pose-aware batch-hard triplet loss, at CPU size. It is patented, and needs pose labels: see docs/methods/pose.md.
recipe: ratio-cpu
model: {head: fc_bn, width: 256, branches: last_stage}
loss:
  terms: pose_triplet
  pose_triplet: {margin: 0.3}
