"""Training without identities: cluster the images or link the tracks, train on the result, and repeat."""
