"""IBN-Net (Pan et al. 2018): ResNets with instance normalisation in their early layers, for invariance to style."""

from functools import partial
from typing import Any

import timm
import torch
from timm.models.resnet import Bottleneck
from torch import Tensor, nn

from reidsearch.models.reid.registry import register_backbone


class IBN(nn.Module):
    """Instance normalisation on the first half of the channels, and batch normalisation on the rest."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.IN, self.BN = nn.InstanceNorm2d(channels // 2, affine=True), nn.BatchNorm2d(channels - channels // 2)

    def forward(self, maps: Tensor) -> Tensor:
        split_index = self.IN.num_features
        return torch.cat([self.IN(maps[:, :split_index]), self.BN(maps[:, split_index:])], 1)


class _InstanceNormBottleneck(Bottleneck):
    """A bottleneck with instance normalisation between the residual sum and the last ReLU."""

    def forward(self, maps: Tensor) -> Tensor:
        return self.IN(super().forward(maps)).relu()


def _create_ibn_a(resnet_name: str, **options: Any) -> nn.Module:
    """Create a ResNet with `IBN` after the first convolution of each block in its first three stages."""
    body = timm.create_model(resnet_name, **options)
    for block in (*body.layer1, *body.layer2, *body.layer3):
        block.bn1 = IBN(block.conv1.out_channels)
    return body


def _create_ibn_b(resnet_name: str, **options: Any) -> nn.Module:
    """Create a ResNet with instance normalisation in its stem, and after the last sum of its first two stages."""
    body = timm.create_model(resnet_name, **options)
    body.bn1 = nn.InstanceNorm2d(body.conv1.out_channels, affine=True)
    for block in (body.layer1[-1], body.layer2[-1]):
        block.__class__, block.act3 = _InstanceNormBottleneck, nn.Identity()
        block.IN = nn.InstanceNorm2d(block.conv3.out_channels, affine=True)
    return body


for _depth in (18, 34, 50, 101):
    register_backbone(f"resnet{_depth}_ibn_a", partial(_create_ibn_a, f"resnet{_depth}"))
for _depth in (50, 101):
    register_backbone(f"resnet{_depth}_ibn_b", partial(_create_ibn_b, f"resnet{_depth}"))
