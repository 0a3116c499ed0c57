"""Recalibration of BatchNorm statistics, for evaluations during training."""

import copy
from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from reidsearch.models.network import Network
from reidsearch.training.devices import create_autocast


def copy_with_recalibrated_batch_norm(network: Network, batches: Iterable[Tensor], dtype: torch.dtype) -> Network:
    """Return a copy of `network`, in evaluation mode, whose BatchNorm statistics are the mean over `batches`.

    `batches` are uint8 images, [batch, height, width, 3], and `dtype` is the autocast type. No random number is drawn.
    """
    wrapper = _BatchNormOnlyTraining(copy.deepcopy(network).eval(), dtype)
    update_bn(batches, wrapper)
    return wrapper.network.eval()


class _BatchNormOnlyTraining(nn.Module):
    """Keep dropout, drop path and patch dropout inactive when `update_bn` calls `train()`."""

    def __init__(self, network: Network, compute_dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.compute_dtype = network, compute_dtype

    def train(self, mode: bool = True) -> Self:
        for layer in self.network.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):  # the layers that `update_bn` resets
                layer.train(mode)
        return self

    def forward(self, images: Tensor) -> None:
        with create_autocast(self.compute_dtype, images.device):
            self.network(images)
