"""A backbone plugin that draws random numbers in each way that a sharded step supports."""

import torch
from torch import nn


class RandomBackbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, bias=False),
            nn.BatchNorm2d(8, affine=False, momentum=None),
            nn.Dropout(0.3),
            nn.Conv2d(8, 8, 3),
            nn.Dropout2d(0.3, inplace=True),
        )

    def forward(self, images):
        features = self.layers(images)
        if not self.training:
            return features
        noise = torch.randn_like(features) + torch.empty_like(features).uniform_() + torch.rand((len(images), 1, 1, 1))
        return features * (1 + 0.1 * noise) * (1 + torch.rand(1))
