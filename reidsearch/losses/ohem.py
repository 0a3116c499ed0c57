"""Online hard example mining."""

import torch
from torch import Tensor, nn

from reidsearch.losses.base import compute_masked_mean, make_scalar_buffer


class Ohem(nn.Module):
    """Reduce per-image losses to the mean of the largest. `keep` is the fraction of the batch that is averaged."""

    def __init__(self, keep: float) -> None:
        super().__init__()
        self.keep = make_scalar_buffer(keep)

    def forward(self, losses: Tensor) -> Tensor:
        """Return the mean of the max(1, ⌊keep · batch⌋) largest of `losses`, [batch]."""
        hard_count = (self.keep * len(losses) + 1e-4).floor().clamp(min=1)
        return compute_masked_mean(
            losses.sort(descending=True).values, torch.arange(len(losses), device=losses.device) < hard_count
        )
