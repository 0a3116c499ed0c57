"""Batch normalisation over the shards of all ranks. torch's `SyncBatchNorm` does not run on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import functional as F


def apply_sync_batch_norm(
    inputs: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    """Return this rank's rows of `F.batch_norm` of all ranks' `inputs`, [shard, channels, ...], in the default group.

    The arguments are those of `F.batch_norm`. The shards may differ in size.
    """
    if not training:
        return F.batch_norm(inputs, running_mean, running_var, weight, bias, training, momentum, eps)
    mean, variance, count = _compute_global_statistics(inputs.detach())
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * count / (count - 1), momentum)
    weight = torch.ones_like(mean) if weight is None else weight
    bias = torch.zeros_like(mean) if bias is None else bias
    return _Normalize.apply(inputs, weight, bias, mean, variance, count, eps)


def _compute_global_statistics(inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each channel's mean, biased variance and element count over all ranks, each fp32 [channels]."""
    mean, variance = (value.double() for value in torch.batch_norm_update_stats(inputs.float(), None, None, 0))
    sums = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * (inputs.numel() // len(mean))
    dist.all_reduce(sums)
    mean, mean_square = sums[1:] / sums[0]
    return mean.float(), (mean_square - mean.square()).clamp(min=0).float(), sums[0].float()


class _Normalize(torch.autograd.Function):
    """Normalise with global statistics, and backpropagate through those statistics with one all-reduce."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(inputs, weight, mean, variance, count)
        ctx.eps = eps
        return F.batch_norm(inputs, mean, variance, weight, bias, training=False, eps=eps)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, mean, variance, count = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        input_gradient, weight_gradient, bias_gradient = torch.ops.aten.native_batch_norm_backward(
            output_gradient, inputs, weight, mean, variance, mean, inverse_std, False, ctx.eps, [True] * 3
        )
        # That treats the statistics as constants. Their contribution is an affine function of each channel's inputs.
        sums = torch.stack([weight_gradient, bias_gradient])
        dist.all_reduce(sums)
        slope, offset = -sums * weight * inverse_std / count
        input_gradient += F.batch_norm(inputs, mean, variance, slope, offset, training=False, eps=ctx.eps)
        return input_gradient, weight_gradient, bias_gradient, None, None, None, None
