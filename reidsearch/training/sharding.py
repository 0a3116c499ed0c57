"""A forward pass on one rank's shard of a batch that computes what one process computes on the entire batch.

The augmentation, backbone and pooling run on the shard. The pooled features are then gathered, and every rank runs the
head and the losses on all of them. So pair losses, miners and plugin losses need no distributed code.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from reidsearch.models.network import Network
from reidsearch.training.process_group import get_rank_range
from reidsearch.training.sync_batch_norm import apply_sync_batch_norm


class BatchShard(NamedTuple):
    """The images from index `start` up to `stop` of a batch of `batch_size`."""

    start: int
    stop: int
    batch_size: int

    @classmethod
    def for_current_rank(cls, batch_size: int, images_per_identity: int) -> Self:
        """Return this rank's shard of whole identities. The identity counts of two shards differ by at most one."""
        start, stop = get_rank_range(batch_size // images_per_identity)
        return cls(start * images_per_identity, stop * images_per_identity, batch_size)

    @property
    def size(self) -> int:
        return self.stop - self.start


@contextmanager
def shard_forward_pass(network: Network, shard: BatchShard) -> Iterator[None]:
    """Make one call of `network` in the block take the images of `shard`, and return the entire batch's outputs."""
    mode = _ShardMode(shard)

    def gather_features(pooling: object, inputs: object, pooled: Tensor) -> Tensor:
        mode.is_sharded = False
        return _GatherRows.apply(pooled.float(), shard)

    with network.pooling.register_forward_hook(gather_features), mode:
        yield


class _GatherRows(torch.autograd.Function):
    """Gather [views · shard, dim] into [views · batch, dim]. A method's network may stack several views of a batch."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, shard: BatchShard) -> Tensor:
        ctx.shard = shard
        # Unlike an all-gather, a sum of zero-padded tensors allows shards of different sizes.
        padded = F.pad(rows.unflatten(0, (-1, shard.size)), (0, 0, shard.start, shard.batch_size - shard.stop))
        gathered = padded.reshape(-1, rows.shape[1])
        dist.all_reduce(gathered)
        return gathered.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        shard = ctx.shard
        shard_gradient = gradient.unflatten(0, (-1, shard.batch_size))[:, shard.start : shard.stop].flatten(0, 1)
        return shard_gradient * dist.get_world_size(), None  # DDP averages over the ranks, but the shards must add up


class _ShardMode(TorchFunctionMode):
    """While `is_sharded`, synchronise BatchNorm, and draw random numbers for the entire batch to keep the shard's.

    Intercepting functions, not modules, covers timm's and plugins' layers, and leaves the network's structure as it is.
    """

    def __init__(self, shard: BatchShard) -> None:
        super().__init__()
        self.shard, self.is_sharded = shard, True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_sharded and func is F.batch_norm:
            return apply_sync_batch_norm(*args, **kwargs)
        if self.is_sharded and args and (handler := _RANDOM_FUNCTION_HANDLERS.get(func)):
            return handler(self.shard, func, *args, **kwargs)
        return func(*args, **kwargs)


def _draw_shard(shard: BatchShard, shape: Any, draw: Callable[[Any], Tensor]) -> Tensor:
    """Return random values of `shape`, from `draw(shape)` for the entire batch if `shape` has rows for each image."""
    if not shape or shape[0] % shard.size:
        return draw(shape)
    rows_per_image = shape[0] // shard.size
    values = draw((rows_per_image * shard.batch_size, *shape[1:]))
    return values[rows_per_image * shard.start : rows_per_image * shard.stop]


def _create_empty_like(tensor: Tensor, shape: Any) -> Tensor:
    """Return a tensor of `shape` in the memory layout of `tensor`, since random values are drawn in memory order."""
    return torch.empty_permuted(shape, tensor.dim_order(), dtype=tensor.dtype, device=tensor.device)


def _draw_by_size(shard: BatchShard, function: Any, *size: Any, **kwargs: Any) -> Tensor:
    shape = size if isinstance(size[0], int) else size[0]
    return _draw_shard(shard, shape, lambda shape: function(shape, **kwargs))


def _draw_like(shard: BatchShard, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if any(isinstance(argument, Tensor) and argument.ndim for argument in args):  # one probability for each element
        return function(tensor, *args, **kwargs)
    return _draw_shard(shard, tensor.shape, lambda shape: function(_create_empty_like(tensor, shape), *args, **kwargs))


def _draw_in_place(shard: BatchShard, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return tensor.copy_(_draw_like(shard, function, tensor, *args, **kwargs))


def _apply_dropout(shard: BatchShard, function: Any, tensor: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    if not (training and p):
        return tensor
    mask = _draw_shard(shard, tensor.shape, lambda shape: function(_create_empty_like(tensor, shape).fill_(1), p, True))
    return tensor.mul_(mask) if inplace else tensor * mask


_RANDOM_FUNCTION_HANDLERS: dict[Any, Callable[..., Tensor]] = {
    **dict.fromkeys([torch.rand, torch.randn], _draw_by_size),
    **dict.fromkeys([torch.rand_like, torch.randn_like], _draw_like),
    **dict.fromkeys([Tensor.bernoulli_, Tensor.uniform_, Tensor.normal_], _draw_in_place),
    **dict.fromkeys([F.dropout, F.dropout1d, F.dropout2d], _apply_dropout),
}
