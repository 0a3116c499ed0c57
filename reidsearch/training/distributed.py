"""The trainer on several workers: each rank holds a replica, and DistributedDataParallel averages their gradients."""

import gc
import itertools
import warnings
from typing import Any

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from reidsearch.config.schema import Config
from reidsearch.data.loader import Batch
from reidsearch.data.prepared_splits import PreparedSplits, count_batch_identities
from reidsearch.errors import UserError
from reidsearch.training.process_group import get_rank_device, has_followers, run_on_followers
from reidsearch.training.sharding import BatchShard, shard_forward_pass
from reidsearch.training.trainer import Learner, Trainer
from reidsearch.training.workload import Workload

_replica: "_ReplicaTrainer | None" = None
"""On a follower, the replica of rank 0's trainer."""


def create_trainer(
    config: Config, workload: Workload, device: torch.device | None = None, run_count: int = 1
) -> Trainer:
    """Return a `Trainer` with these arguments, which divides each batch among this process and its followers.

    It does not if `runtime.parallel_phase` leaves that to the refit.
    """
    if not has_followers() or config.runtime.parallel_phase == "refit":
        return Trainer(config, workload, device, run_count)
    check_worker_count(dist.get_world_size(), config, workload.splits)
    return _LeaderTrainer(config, workload, device)


def check_worker_count(worker_count: int, config: Config, splits: PreparedSplits) -> None:
    """Raise UserError unless a batch of `config` on `splits` has an identity for each of `worker_count` workers."""
    if worker_count > (identity_count := count_batch_identities(config, splits)):
        raise UserError(
            f"--workers is {worker_count}, but a batch has only {identity_count} identities to divide among them. "
            "Lower --workers, or raise train.identities."
        )


class _ReplicaTrainer(Trainer):
    """A trainer whose forward and backward passes cover one shard. It is neither compiled nor captured as a graph."""

    def __init__(self, config: Config, workload: Workload, device: torch.device | None) -> None:
        super().__init__(config.with_runtime(compile=False), workload, device)
        self.graph = None
        self.compute_loss = self._compute_sharded_loss

    def wrap_learner(self) -> None:
        """Wrap the current parameters in DistributedDataParallel. All ranks must call this together."""
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch 2.11 has only broadcast_buffers
            self._parallel_learner = DistributedDataParallel(
                self.learner,
                broadcast_buffers=False,
                init_sync=False,
                find_unused_parameters=True,
                gradient_as_bucket_view=True,
            )

    def run_shared_step(self, batch: Batch) -> None:
        """Overwrite `batch` with rank 0's, and run one optimisation step on it. All ranks must call this together."""
        for tensor in batch:
            dist.broadcast(tensor, 0)
        super()._run_step(batch)

    def _compute_sharded_loss(self, learner: Learner, batch: Batch, random_values: Tensor) -> tuple[Tensor, Tensor]:
        shard = BatchShard.for_current_rank(len(batch.images), self.config.train.images)
        rows = slice(shard.start, shard.stop)
        with shard_forward_pass(learner.network, shard):
            return self._parallel_learner(batch._replace(images=batch.images[rows]), random_values[:, rows])


class _LeaderTrainer(_ReplicaTrainer):
    """Rank 0's trainer. The followers repeat each of its steps, and receive its state after any other change to it."""

    _replicated_token: object = None
    """The `_token` of the trainer that the followers replicate. They hold one replica, and a run may have several."""

    def __init__(self, config: Config, workload: Workload, device: torch.device | None) -> None:
        self._token, self._source_config = object(), config
        self._create_replicas(workload)  # first, so that all ranks build their networks at the same time
        super().__init__(config, workload, device)

    def _create_replicas(self, workload: Workload) -> None:
        run_on_followers(_create_replica, self._source_config, workload)
        _LeaderTrainer._replicated_token = self._token
        self._replicated_versions: list[tuple[int, int]] = []

    def _run_step(self, batch: Batch) -> None:
        if _LeaderTrainer._replicated_token is not self._token:
            self._create_replicas(self.workload)
        if self._replicated_versions != self._list_tensor_versions():  # as after resuming or relabelling
            run_on_followers(_load_replica_state, self.state_dict())
            self.wrap_learner()
        seed = torch.cuda.initial_seed() if self.device.type == "cuda" else torch.initial_seed()
        learning_rates = torch.stack([group["lr"] for group in self.optimizer.param_groups]).tolist()
        run_on_followers(_run_replica_step, seed, learning_rates, [(tensor.shape, tensor.dtype) for tensor in batch])
        self.run_shared_step(Batch(*(tensor.contiguous() for tensor in batch)))
        self._replicated_versions = self._list_tensor_versions()

    def _list_tensor_versions(self) -> list[tuple[int, int]]:
        """Return the ID of each tensor of the learner and the optimiser, with autograd's count of writes to it."""
        optimizer_tensors = (tensor for state in self.optimizer.state.values() for tensor in state.values())
        tensors = itertools.chain(self.learner.parameters(), self.learner.buffers(), optimizer_tensors)
        return [(id(tensor), tensor._version) for tensor in tensors]


def _create_replica(config: Config, workload: Workload) -> None:
    global _replica
    _replica = None
    gc.collect()  # the previous replica is in a reference cycle
    _replica = _ReplicaTrainer(config, workload, get_rank_device())
    _replica.learner.train()


def _load_replica_state(state: dict[str, Any]) -> None:
    assert _replica
    _replica.load_state_dict(state)
    _replica.wrap_learner()


def _run_replica_step(seed: int, learning_rates: list[float], layouts: list[tuple[torch.Size, torch.dtype]]) -> None:
    assert _replica
    torch.manual_seed(seed)
    for group, learning_rate in zip(_replica.optimizer.param_groups, learning_rates, strict=True):
        group["lr"].fill_(learning_rate)
    _replica.run_shared_step(
        Batch(*(torch.empty(size, dtype=dtype, device=_replica.device) for size, dtype in layouts))
    )
