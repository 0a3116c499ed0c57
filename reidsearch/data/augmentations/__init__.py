"""Augmentation components, one per module. The config key `input.NAME` is a component's probability per image.

A component takes a uint8 batch, [batch, height, width, 3], and four uniform random values per image, [4, batch, 1],
and transforms every image. `BatchAugmentation` applies the result to each image with the configured probability.
"""
