"""Generalised mean (GeM) pooling."""

import torch
from torch import Tensor, nn


class GeneralisedMeanPooling(nn.Module):
    """Compute mean(max(x, 1e-6)^p)^(1/p) over the patch tokens. Returns [batch, channels].

    `prefix` is the number of leading tokens to skip. p is learned, and starts at `power`.
    """

    def __init__(self, prefix: int, power: float) -> None:
        super().__init__()
        self.prefix_count = prefix
        self.power = nn.Parameter(torch.tensor([power]))

    def forward(self, tokens: Tensor) -> Tensor:
        patches = tokens[:, self.prefix_count :].float()
        return patches.clamp(min=1e-6).pow(self.power).mean(1).clamp(min=1e-30).pow(1 / self.power)
