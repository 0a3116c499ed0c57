"""Winograd's F(4×4, 3×3) convolution (Lavin and Gray 2016), which needs a quarter of the multiplications."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

TILE_SIZE = 4
"""The side of an output tile."""
_INPUT_TILE_SIZE = TILE_SIZE + 2
_POINTS = (0, 1, -1, 2, -0.5)
"""The finite interpolation points. With them the relative error in fp32 is about 2e-6."""


@cache
def _build_transforms() -> list[np.ndarray]:
    """Return the Toom-Cook transforms of a flattened input tile, kernel and product: [36, 36], [36, 9] and [16, 36]."""
    tile, kernel, output = (
        np.vstack([np.vander(_POINTS, size, increasing=True), np.eye(size)[-1]])  # the last point is infinity
        for size in (_INPUT_TILE_SIZE, 3, TILE_SIZE)
    )
    return [np.kron(matrix, matrix) for matrix in (np.linalg.inv(tile).T, kernel, output.T)]


def compute_winograd_conv(maps: Tensor, weight: Tensor) -> Tensor:
    """Return `F.conv2d(maps, weight, padding=1)` for a 3×3 `weight`. `TILE_SIZE` must divide the sides of `maps`."""
    batch_size, channel_count, height, width = maps.shape
    tile_transform, kernel_transform, output_transform = map(maps.new_tensor, _build_transforms())
    padded = F.pad(maps, (1, 1, 1, 1)).permute(0, 2, 3, 1)
    pixel_indices = torch.arange(padded[..., 0].numel()).view(padded.shape[:3])
    tile_indices = pixel_indices.unfold(1, _INPUT_TILE_SIZE, TILE_SIZE).unfold(2, _INPUT_TILE_SIZE, TILE_SIZE)
    tiles = padded.flatten(0, 2).index_select(0, tile_indices.permute(3, 4, 0, 1, 2).flatten())
    tiles = tile_transform @ tiles.view(_INPUT_TILE_SIZE**2, -1)
    kernels = kernel_transform @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    products = tiles.unflatten(1, (-1, channel_count)) @ kernels.unflatten(1, (-1, channel_count)).mT
    output = output_transform @ products.flatten(1)  # [tile pixels, tiles · output channels]
    output = output.view(TILE_SIZE, TILE_SIZE, *tile_indices.shape[:3], -1).permute(2, 3, 0, 4, 1, 5)
    return output.reshape(batch_size, height, width, -1).permute(0, 3, 1, 2)
