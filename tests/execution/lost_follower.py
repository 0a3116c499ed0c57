"""A loss plugin that ends a follower's process."""

import os
import time
from pathlib import Path

import torch
from torch import nn


class LostFollower(nn.Module):
    """A loss of `factor` × 0. While the file `marker` exists, steps are slow, and rank 1 exits in its third one."""

    def __init__(self, marker: str = "", factor: str = "1"):
        super().__init__()
        self.marker, self.factor, self.call_count = Path(marker), float(factor), 0

    def forward(self, inputs):
        self.call_count += 1
        if self.marker.exists() and torch.distributed.get_rank() == 1:
            if self.call_count == 3:
                self.marker.unlink()
                os._exit(1)
            time.sleep(0.6)  # so that a time slice ends, with a checkpoint, before the third step
        return inputs.embedding.sum() * 0 * self.factor
