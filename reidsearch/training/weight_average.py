"""Polynomial-decay averaging of a network's weights (Shamir and Zhang 2013).

The average at a constant learning rate scores like the end of a decaying schedule, so a run can end at any step.
"""

import copy

import torch
from torch import Tensor

from reidsearch.models.network import Network

_DECAY_POWER = 4
"""Step t has a weight that grows as t to this power, so the last third of a run has 87% of the total."""


class WeightAverage:
    """The running average of the floating-point parameters and buffers of `network`."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._current = {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
        self.tensors = {name: tensor.clone() for name, tensor in self._current.items()}

    def add_step(self, step: int) -> None:
        """Add the network's weights after the zero-based `step`."""
        weight = (_DECAY_POWER + 1) / (_DECAY_POWER + 1 + step)
        torch._foreach_lerp_(list(self.tensors.values()), list(self._current.values()), weight)

    def load_tensors(self, tensors: dict[str, Tensor]) -> None:
        """Restore the average from a copy of its `tensors`."""
        for name, tensor in self.tensors.items():
            tensor.copy_(tensors[name])

    def build_network(self) -> Network:
        """Return a copy of the network with the averaged weights."""
        network = copy.deepcopy(self._network)
        network.load_state_dict(self.tensors, strict=False)
        return network
