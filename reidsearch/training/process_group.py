"""The process group of a run on several workers. It does not depend on what started the processes.

Rank 0 runs the ordinary training loop, so it alone samples batches, reads the clock and writes checkpoints. Every other
rank is a follower, which only runs the calls that rank 0 broadcasts.
"""

import io
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

import cloudpickle
import psutil
import torch
from torch import distributed as dist

_COLLECTIVE_TIMEOUT = timedelta(days=7)
"""A follower waits for as long as rank 0 does other work. Whatever started the processes detects a stall."""

_rank_device: torch.device | None = None
"""This rank's device, once it has joined. A process group that the user's program created is left alone."""


def join_process_group(store: dist.Store, rank: int, rank_count: int, device: torch.device, host: str) -> None:
    """Create torch's default process group: gloo, with NCCL for CUDA tensors.

    Parameters
    ----------
    store
        The store through which the ranks find each other.
    rank, rank_count
        This process's index, and the number of processes.
    device
        The device that this rank computes on.
    host
        The IP address of this machine on which gloo listens, unless GLOO_SOCKET_IFNAME is set.
    """
    global _rank_device
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):  # gloo would resolve the host name, often to loopback
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=rank_count, timeout=_COLLECTIVE_TIMEOUT)
    _rank_device = device


def leave_process_group() -> None:
    """Destroy the process group that `join_process_group` created."""
    global _rank_device
    _rank_device = None
    dist.destroy_process_group()


def has_followers() -> bool:
    """Return whether this process is rank 0 of several."""
    return _rank_device is not None and dist.get_rank() == 0 and dist.get_world_size() > 1


def get_rank_device() -> torch.device:
    """Return the device with which this process joined the group."""
    assert _rank_device
    return _rank_device


def get_rank_range(item_count: int) -> tuple[int, int]:
    """Return the start and stop index of this rank's share of `item_count` items. Shares differ by at most one."""
    rank, rank_count = dist.get_rank(), dist.get_world_size()
    return item_count * rank // rank_count, item_count * (rank + 1) // rank_count


def run_on_followers(function: Callable[..., object], *args: Any) -> None:
    """Make each follower call `function` with `args`, whose tensors arrive on its device. Rank 0 does not wait."""
    dist.broadcast_object_list([serialize((function, args))], 0)


def serve_calls() -> NoReturn:
    """Run rank 0's calls on this follower, until one raises or the process group fails."""
    while True:
        message: list[Any] = [None]
        dist.broadcast_object_list(message, 0)
        function, args = deserialize(message.pop(), _rank_device)
        function(*args)
        del args  # such as a copy of the network


def gather_values(value: Any) -> list[Any]:
    """Return every rank's `value`, with its tensors on this device, on rank 0. Return an empty list on a follower."""
    messages: list[Any] = [] if dist.get_rank() else [None] * dist.get_world_size()
    dist.gather_object(serialize(value), messages or None, 0)
    return [deserialize(message, _rank_device) for message in messages]


def serialize(value: Any) -> bytes:
    """Pickle `value` for another process of the same run. Unlike a plain pickle, it can load on another device."""
    torch.save(value, buffer := io.BytesIO(), pickle_module=cloudpickle)
    return buffer.getvalue()


def deserialize(message: bytes, device: torch.device | str | None) -> Any:
    """Return the value that `serialize` turned into `message`, with its tensors on `device`."""
    return torch.load(io.BytesIO(message), map_location=device, weights_only=False)
