"""The fixed distortion that gives the proxy score a second view of each image."""

import torch
from torch import Tensor
from torch.nn import functional as F

_BRIGHTNESS = 0.75


def distort_images(images: Tensor, is_selected: Tensor) -> Tensor:
    """Return uint8 `images`, [batch, height, width, 3], with those that `is_selected`, [batch], masks distorted.

    They are flipped, darkened, and enlarged by cropping an eighth of their height and width.
    """
    _, height, width, _ = images.shape
    crops = images[:, height // 8 :, width // 16 : width - width // 16].flip(2).permute(0, 3, 1, 2).float()
    distorted = F.interpolate(crops, (height, width), mode="bilinear").permute(0, 2, 3, 1) * _BRIGHTNESS
    return torch.where(is_selected[:, None, None, None], distorted.byte(), images).contiguous()
