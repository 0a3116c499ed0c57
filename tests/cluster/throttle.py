"""A loss plugin with which a test keeps trials from finishing until it has injected its faults."""

import time
from pathlib import Path

from torch import nn


class Throttle(nn.Module):
    """A zero loss that sleeps for up to six seconds per step while the file ~/throttle exists on its host."""

    def forward(self, out):
        deadline = time.monotonic() + 6
        while Path("~/throttle").expanduser().exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        return out.embedding.sum() * 0
