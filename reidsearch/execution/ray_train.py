"""All uses of Ray Train, which places the ranks of a run together, assigns their GPUs and monitors them."""

import os
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import ray
import torch
from fsspec.implementations.memory import MemoryFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray import train
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer
from torch import distributed as dist

from reidsearch.execution.ray_internals import omit_train_callbacks
from reidsearch.training.process_group import join_process_group


class _Backend(Backend):
    """Leave the process group to the workers. That of Ray's torch backend would listen on every network interface."""

    share_cuda_visible_devices = True


@dataclass
class _TorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


def run_on_workers(function: Callable[[], None], worker_count: int, request: dict[str, float]) -> None:
    """Call `function` on `worker_count` workers with the CPUs and GPUs in `request`. Raise if one of them fails."""
    resources = {name: amount for name, amount in request.items() if amount}
    scaling = train.ScalingConfig(num_workers=worker_count, use_gpu="GPU" in resources, resources_per_worker=resources)
    # Rank 0 writes its own checkpoints, so Ray Train stores nothing.
    run_config = train.RunConfig(
        storage_path="unused", storage_filesystem=PyFileSystem(FSSpecHandler(MemoryFileSystem()))
    )
    trainer = TorchTrainer(function, torch_config=_TorchConfig(), scaling_config=scaling, run_config=run_config)
    # Each starts a process. Without a dashboard, the cleaner's fails and never exits.
    omit_train_callbacks(trainer, "PlacementGroupCleanerCallback", "DatasetsCallback")
    trainer.fit()


def join_workers(device: torch.device) -> None:
    """Join the process group of this run's workers, computing on `device`. All workers must call this together."""
    context, host = train.get_context(), ray.util.get_node_ip_address()
    rank, rank_count = context.get_world_rank(), context.get_world_size()
    join_process_group(_create_store(rank, rank_count, host), rank, rank_count, device, host)


def _create_store(rank: int, rank_count: int, host: str) -> dist.Store:
    """Return the rendezvous store: on rank 0's `host` address alone or, for a Ray on loopback, in a file."""
    if host == "127.0.0.1":  # a TCPStore would send reverse DNS queries
        path = None if rank else f"{tempfile.mkdtemp(dir=os.environ.get('RAY_TMPDIR'))}/store"
        return dist.FileStore(broadcast_from_rank_zero(path), rank_count)
    if rank:
        return dist.TCPStore(*broadcast_from_rank_zero(None))
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    _, port = broadcast_from_rank_zero(listener.getsockname()[:2])
    return dist.TCPStore(host, port, is_master=True, master_listen_fd=listener.detach())
