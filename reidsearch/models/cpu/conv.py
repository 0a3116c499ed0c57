"""CPU-optimised convolutions for the small, narrow feature maps of re-ID crops.

Only the rounding differs from `nn.Conv2d`. Parameters keep their names and shapes.
"""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.models.cpu.winograd import TILE_SIZE, compute_winograd_conv

_MIN_WINOGRAD_CHANNELS, _MIN_WINOGRAD_PIXELS = 128, 2048
"""With fewer channels, or fewer pixels in the batch, Winograd's transforms cost as much as they save."""
_MAX_OUTPUT_WIDTH = 4
_MIN_BATCH_SIZE = 8
"""For smaller batches, transposing the weights costs more than it saves."""
_STRIP_WIDTH = 3


class CpuConv(nn.Conv2d):
    """A `Conv2d` that, in eager mode on a CPU, selects the fastest algorithm for the shape of its input."""

    stride: tuple[int, int]
    padding: tuple[int, int]
    allows_winograd: bool

    def forward(self, maps: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or not maps.is_cpu or len(maps) < _MIN_BATCH_SIZE:
            return super().forward(maps)
        height, width = maps.shape[2:]
        if self._can_use_winograd(maps):
            return self._add_bias(compute_winograd_conv(maps, self.weight))
        if self.groups == 1 and width < height and width <= _MAX_OUTPUT_WIDTH * self.stride[1]:
            # oneDNN reuses a weight along one row of the map, so the long side is made the row.
            transposed = F.conv2d(
                _transpose_maps(maps), _transpose_maps(self.weight), self.bias, self.stride[::-1], self.padding[::-1]
            )
            return _transpose_maps(transposed)
        if self.groups > 1 and self.training and not torch.is_autocast_enabled("cpu"):
            return self._add_bias(_StripDepthwiseConv.apply(maps, self.weight, self.stride, self.padding))
        return super().forward(maps)

    def _can_use_winograd(self, maps: Tensor) -> bool:
        batch_size, _, height, width = maps.shape
        return (
            self.allows_winograd
            and (self.kernel_size, self.stride, self.groups) == ((3, 3), (1, 1), 1)
            and min(self.in_channels, self.out_channels) >= _MIN_WINOGRAD_CHANNELS
            and batch_size * height * width >= _MIN_WINOGRAD_PIXELS
            and height % TILE_SIZE == width % TILE_SIZE == 0
            and not torch.is_autocast_enabled("cpu")
        )

    def _add_bias(self, maps: Tensor) -> Tensor:
        return maps if self.bias is None else maps + self.bias[:, None, None]


def replace_convolutions(network: nn.Module, allow_winograd: bool) -> None:
    """Convert convolutions of `network` to `CpuConv` in place: dense ones from 3×3, and depthwise ones from 5×5.

    Only square, undilated kernels with "same" zero padding qualify. `allow_winograd` is `runtime.winograd`.
    """
    for layer in network.modules():
        if type(layer) is not nn.Conv2d or layer.dilation != (1, 1) or layer.padding_mode != "zeros":
            continue
        kernel_size = layer.kernel_size[1]
        is_depthwise = layer.groups == layer.in_channels == layer.out_channels
        is_centred = (
            kernel_size % 2
            and layer.kernel_size == (kernel_size, kernel_size)
            and layer.padding == (kernel_size // 2, kernel_size // 2)
        )
        if is_centred and (kernel_size > 1 if layer.groups == 1 else is_depthwise and kernel_size > _STRIP_WIDTH):
            layer.__class__ = CpuConv
            cast(CpuConv, layer).allows_winograd = allow_winograd


def _transpose_maps(tensor: Tensor) -> Tensor:
    return tensor.mT.contiguous(memory_format=torch.channels_last)


class _StripDepthwiseConv(torch.autograd.Function):
    """A depthwise convolution whose weight gradient is computed in strips of kernel columns.

    oneDNN's specialised routine supports kernels up to three columns wide, on maps at least as tall as the kernel. Its
    generic fallback is twenty times slower.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, stride: Any, padding: Any) -> Tensor:
        ctx.save_for_backward(maps, weight)
        ctx.stride, ctx.padding = stride, padding
        return F.conv2d(maps, weight, None, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        maps, weight = ctx.saved_tensors
        channels, _, height, width = weight.shape
        pad_height, pad_width = ctx.padding
        gradient = gradient.contiguous(memory_format=torch.channels_last)

        def compute_gradient(input_index: int, maps: Tensor, weight: Tensor, padding: list[int]) -> Tensor:
            output_mask = [index == input_index for index in range(3)]
            settings = ctx.stride, padding, [1, 1], False, [0, 0], channels, output_mask
            return torch.ops.aten.convolution_backward(gradient, maps, weight, None, *settings)[input_index]

        explicit_pad_height = pad_height if maps.shape[2] < height else 0
        padded = F.pad(maps, (pad_width, pad_width, explicit_pad_height, explicit_pad_height))
        strip_gradients = []
        for start in range(0, width, _STRIP_WIDTH):
            strip = weight[..., start : start + _STRIP_WIDTH]
            input_strip = padded[..., start : start + maps.shape[3] + strip.shape[3] - 1]
            strip_gradients.append(compute_gradient(1, input_strip, strip, [pad_height - explicit_pad_height, 0]))
        return compute_gradient(0, maps, weight, [pad_height, pad_width]), torch.cat(strip_gradients, 3), None, None
