"""Colour histograms of horizontal stripes: a description of appearance that a network's own errors cannot affect."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reidsearch.data.image_cache import open_pixels
from reidsearch.data.prepared_splits import ImageSubset

_STRIPE_COUNT, _BIN_COUNT = 8, 5
"""The bins are for each channel."""
_MARGIN_FRACTION = 1 / 6
"""Of the width, on either side. It is mostly background."""
_SAMPLED_ROWS, _SAMPLED_COLUMNS = 48, 16
_COMPONENT_COUNT, _MAX_FITTED_IMAGES = 192, 4096
_CHUNK_SIZE = 1024


def compute_color_vectors(images: ImageSubset) -> Tensor:
    """Return the leading principal components of the histograms of `images`, as unit vectors, [images, dim]."""
    pixels = open_pixels(images.entry)
    _, height, width, _ = pixels.shape
    y = np.linspace(0, height - 1, _SAMPLED_ROWS).round().astype(int)
    x = (np.linspace(_MARGIN_FRACTION, 1 - _MARGIN_FRACTION, _SAMPLED_COLUMNS) * width).astype(int)
    chunks = np.split(images.rows, range(_CHUNK_SIZE, len(images), _CHUNK_SIZE))
    histograms = torch.cat([_compute_histograms(torch.from_numpy(pixels[np.ix_(rows, y, x)])) for rows in chunks])
    histograms -= histograms.mean(0)
    sample = histograms[:: 1 + len(histograms) // _MAX_FITTED_IMAGES].double()
    components = torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -_COMPONENT_COUNT:]
    return F.normalize(histograms @ components.float())


def _compute_histograms(pixels: Tensor) -> Tensor:
    """Return the square roots of the stripes' RGB histograms, [images, dim], for uint8 [images, height, width, 3]."""
    red, green, blue = (pixels.long() * _BIN_COUNT // 256).unbind(3)
    bins = ((red * _BIN_COUNT + green) * _BIN_COUNT + blue).reshape(len(pixels), _STRIPE_COUNT, -1)
    counts = torch.zeros(len(pixels), _STRIPE_COUNT, _BIN_COUNT**3).scatter_add_(2, bins, torch.ones(bins.shape))
    return F.normalize(counts.sqrt_().flatten(1))
