"""Conv-BN fusion, for faster inference."""

import copy
from typing import Any, TypeVar

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from reidsearch.models.cpu.conv import CpuConv

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_FUSABLE_TYPES = (nn.Conv2d, CpuConv, nn.BatchNorm2d, BatchNormAct2d)
"""Subclasses are excluded, because they may transform their weights."""


def fuse_conv_bn(network: ModuleT, example: Tensor) -> ModuleT:
    """Return a frozen copy of `network` in eval mode, with each BN fused into the convolution that feeds it.

    `network(example)` must return a tuple that starts with a tensor. If fusion changes that tensor by more than 1% of
    its norm, the copy is returned unfused.
    """
    fused = copy.deepcopy(network).eval().requires_grad_(False)
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in fused.modules()):
        return fused
    last_conv_and_output: list[Any] = [None, None]
    conv_by_norm: dict[Any, Any] = {}

    def record_pair(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            last_conv_and_output[:] = layer, output
        elif inputs[0] is last_conv_and_output[1]:
            conv_by_norm[layer] = last_conv_and_output[0]

    fusable_layers = [layer for layer in fused.modules() if type(layer) in _FUSABLE_TYPES]
    hooks = [layer.register_forward_hook(record_pair) for layer in fusable_layers]
    expected = fused(example)[0]
    for hook in hooks:
        hook.remove()
    for name, norm in list(fused.named_modules()):
        if norm in conv_by_norm and norm.track_running_stats:
            conv = conv_by_norm[norm]
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
            fused.set_submodule(name, getattr(norm, "act", nn.Identity()))
    # A convolution whose output also feeds a shortcut cannot be fused.
    if torch.dist(fused(example)[0], expected) <= 0.01 * expected.norm():
        return fused
    return copy.deepcopy(network).eval().requires_grad_(False)
