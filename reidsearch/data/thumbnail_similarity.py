"""Correlation of thumbnails, which detects near-duplicate frames."""

import numpy as np

THUMBNAIL_SIZE = (16, 16)
NEAR_DUPLICATE_CORRELATION = 0.9
"""On Market-1501, a two-pixel shift gives 0.92, and 99.9% of one identity's cross-camera pairs are below 0.78."""


def compute_signatures(thumbnails: np.ndarray) -> np.ndarray:
    """Return centred unit vectors, float32 [images, height × width × 3], for `thumbnails`, [images, height, width, 3].

    The dot product of two signatures is the correlation of their thumbnails, which is invariant to brightness.
    """
    centred = thumbnails - thumbnails.mean((1, 2), dtype=np.float32, keepdims=True)
    vectors = centred.reshape(len(thumbnails), -1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)
