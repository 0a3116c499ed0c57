"""CPU-optimised linear layers and attention for transformers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MIN_BATCH_SIZE = 16
"""For smaller batches, torch does not dispatch a 1×1 convolution to oneDNN."""


class TokenLinear(nn.Linear):
    """A `Linear` run as a 1×1 convolution: in fp32 that uses oneDNN, which is twice as fast as MKL on AMD CPUs."""

    def forward(self, tokens: Tensor) -> Tensor:
        is_eager_fp32_cpu = not torch.compiler.is_compiling() and tokens.is_cpu and not torch.is_autocast_enabled("cpu")
        if not is_eager_fp32_cpu or tokens.ndim != 3 or len(tokens) < _MIN_BATCH_SIZE:
            return super().forward(tokens)
        output = F.conv2d(tokens[:, None].permute(0, 3, 1, 2), self.weight[:, :, None, None], self.bias)
        return output.permute(0, 2, 3, 1)[:, 0]


def replace_transformer_layers(network: nn.Module, dtype: torch.dtype) -> None:
    """Convert each `Linear` of `network` to `TokenLinear` in place, and disable fused attention if `dtype` is bf16.

    In bf16, fused attention takes five times as long as plain matrix products on a few dozen tokens.
    """
    layer: Any
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = TokenLinear
        if dtype == torch.bfloat16 and getattr(layer, "fused_attn", False):
            layer.fused_attn = False
