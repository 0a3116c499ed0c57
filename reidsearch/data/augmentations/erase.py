"""Random erasing (Zhong et al. 2017)."""

import math

import torch
from torch import Tensor, nn

_MIN_AREA_FRACTION = 0.02
_MAX_AREA_FRACTION = 0.4
_MIN_ASPECT_RATIO = 0.3
_FILL_COLOUR = (124, 116, 104)  # ImageNet's mean


class RandomErasing(nn.Module):
    """Fill one random rectangle of each image with a constant colour."""

    def __init__(self) -> None:
        super().__init__()
        self.colour = nn.Buffer(torch.tensor(_FILL_COLOUR, dtype=torch.uint8), persistent=False)

    def forward(self, images: Tensor, random_values: Tensor) -> Tensor:
        """Return a copy of `images`, uint8 [batch, height, width, 3], with one rectangle of each image erased.

        `random_values` is uniform in [0, 1), [4, batch, 1]: the rectangle's area, aspect ratio, top and left.
        """
        _, height, width, _ = images.shape
        y, x = (torch.arange(length, device=images.device) for length in (height, width))
        area = height * width * (_MIN_AREA_FRACTION + random_values[0] * (_MAX_AREA_FRACTION - _MIN_AREA_FRACTION))
        aspect_ratio = ((2 * random_values[1] - 1) * math.log(_MIN_ASPECT_RATIO)).exp()
        box_height = (area * aspect_ratio).sqrt().clamp(max=height)
        box_width = (area / aspect_ratio).sqrt().clamp(max=width)
        top = random_values[2] * (height - box_height)
        left = random_values[3] * (width - box_width)
        row_mask = (y >= top) & (y < top + box_height)  # [batch, height]
        column_mask = ((x >= left) & (x < left + box_width)).repeat_interleave(3, dim=1)  # [batch, 3 × width]
        # uint8 addition and multiplication are vectorised on the CPU, where `torch.where` is several times slower.
        box_mask = row_mask.to(torch.uint8)[:, :, None] * column_mask.to(torch.uint8)[:, None, :]
        scanlines = images.flatten(2)
        return (self.colour.repeat(width) - scanlines).mul_(box_mask).add_(scanlines).view_as(images)
