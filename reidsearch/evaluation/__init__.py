"""Metrics from embeddings, on the CPU or a GPU: ranking scores, re-ranking, thresholds and the label audit."""
