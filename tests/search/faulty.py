"""A loss plugin that injects faults."""

import time
from pathlib import Path

import torch
from torch import nn


class Faulty(nn.Module):
    """A zero loss that sleeps `pause` seconds per step and triggers `fault` in its third step.

    The file `marker` carries state between attempts. The fault "nan" applies from the first step.
    """

    def __init__(self, fault: str = "none", marker: str = "", pause: float = 0.0):
        super().__init__()
        self.fault, self.marker, self.pause, self.call_count = fault, Path(marker), pause, 0

    def forward(self, out):
        self.call_count += 1
        time.sleep(self.pause)
        if self.call_count == 3 and self.fault == "error":
            raise ValueError("planted")
        if self.call_count == 3 and self.fault == "memory":
            torch.empty(2**50)
        if self.call_count == 3 and self.fault == "stall" and not self.marker.exists():
            self.marker.touch()
            time.sleep(600)
        if self.call_count == 3 and self.fault in ("oserror", "gpu_memory") and self.marker.read_text():
            self.marker.write_text(self.marker.read_text()[1:])  # one fault for each character in the file
            raise (
                OSError("transient error")
                if self.fault == "oserror"
                else torch.OutOfMemoryError("in use by another process")
            )
        return out.embedding.sum() * (torch.nan if self.fault == "nan" else 0)
