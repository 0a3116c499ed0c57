"""The on-disk cache of decoded images, weights and galleries, and its size limit."""
