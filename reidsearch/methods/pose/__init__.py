"""The pose-aware triplet method: a network with two extractors, its loss, and the matching similarity."""
