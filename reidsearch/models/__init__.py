"""The network: a backbone, pooling and a head, from raw pixels to an embedding."""
