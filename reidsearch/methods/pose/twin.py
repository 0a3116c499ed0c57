"""A module that is duplicated for the two pose extractors."""

import copy

import torch
from torch import Tensor, nn


class TwinModule(nn.Module):
    """Run a module and an initially equal copy, and concatenate their outputs along the batch dimension.

    Parameters
    ----------
    module
        The module to duplicate.
    sharing
        Each output is interpolated towards the other by `sharing` / 2. At 0, gradient noise makes the two modules drift
        apart, which adds noise to every distance between their outputs.
    doubled_input
        Whether the input is already [2 · batch, ...], with one half for each module.
    """

    def __init__(self, module: nn.Module, sharing: float, doubled_input: bool = False) -> None:
        super().__init__()
        self.first = module
        self.second = copy.deepcopy(module)
        self.doubled_input = doubled_input
        self.blend_weight = sharing / 2

    def forward(self, inputs: Tensor) -> Tensor:
        first, second = inputs.unflatten(0, (2, -1)).unbind() if self.doubled_input else (inputs, inputs)
        first, second = self.first(first), self.second(second)
        return torch.cat([first.lerp(second, self.blend_weight), second.lerp(first, self.blend_weight)])
