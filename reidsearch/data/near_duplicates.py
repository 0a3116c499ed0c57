"""Similarity of thumbnails that tolerates a change of brightness and a shift of a few pixels."""

import numpy as np

from reidsearch.data.thumbnail_similarity import NEAR_DUPLICATE_CORRELATION, compute_signatures

_SAMPLE_SIZE = 512
_IMPOSTOR_QUANTILE = 0.99
_THRESHOLD_BY_IMPOSTOR_SIMILARITY = (0.7, 0.8, 1.0), (NEAR_DUPLICATE_CORRELATION, 0.96, 0.999)
"""Knots of a piecewise linear map from the quantile of impostor similarities to the threshold."""


def compute_tangent_bases(thumbnails: np.ndarray) -> np.ndarray:
    """Return [3, images, values]: each thumbnail's signature and its two spatial gradients, orthonormalised.

    `thumbnails` is uint8 [images, height, width, 3]. A slightly shifted copy of a thumbnail lies close to the span of
    its three vectors.
    """
    pixels = thumbnails.astype(np.float32)
    basis = [compute_signatures(pixels)]
    for axis in (1, 2):
        gradient = compute_signatures(np.gradient(pixels, axis=axis))
        residual = gradient - sum((gradient * vector).sum(1, keepdims=True) * vector for vector in basis)
        norms = np.linalg.norm(residual, axis=1, keepdims=True)
        basis.append(residual / norms.clip(min=1e-3))
    return np.stack(basis)


def compute_similarity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation of each pair after its best small shift, [first images, second images].

    `first` and `second` come from `compute_tangent_bases`. The result is symmetric, and 0 for a blank image.
    """
    correlation = first[0] @ second[0].T
    shift_gain = np.minimum(
        np.square(first[1:] @ second[0].T).sum(0), np.square(first[0] @ second[1:].swapaxes(1, 2)).sum(0)
    )
    return np.sign(correlation) * np.sqrt(np.square(correlation) + shift_gain)


def estimate_threshold(thumbnails: np.ndarray, identity: np.ndarray, order: np.ndarray) -> float:
    """Return the minimum similarity of two near-duplicates.

    It rises above `NEAR_DUPLICATE_CORRELATION` if images of different identities are similar too, as aligned faces or
    products on a white background are.

    Parameters
    ----------
    thumbnails
        uint8 [images, height, width, 3].
    identity
        Identity codes, [images].
    order
        A permutation of the rows that does not depend on the manifest's row order. It is sampled evenly.
    """
    rows = order[:: max(1, len(order) // _SAMPLE_SIZE)]
    bases = compute_tangent_bases(thumbnails[rows])
    impostor_similarities = compute_similarity(bases, bases)[identity[rows, None] != identity[rows]]
    if not len(impostor_similarities):
        return NEAR_DUPLICATE_CORRELATION
    return float(np.interp(np.quantile(impostor_similarities, _IMPOSTOR_QUANTILE), *_THRESHOLD_BY_IMPOSTOR_SIMILARITY))
