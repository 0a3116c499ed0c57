"""The run of `train` on a group of workers, which the driver controls as if it were its own."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import ray

from reidsearch.config.launch import Launch
from reidsearch.config.schema import Config
from reidsearch.data.prepared_splits import PreparedSplits, Split
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.connection import connect_ray
from reidsearch.execution.devices import get_trial_device
from reidsearch.execution.ray_internals import get_aws_credentials
from reidsearch.execution.staging import WorkloadStager, uses_s3
from reidsearch.execution.worker_group import WorkerGroup, fetch_workload_on_all_ranks
from reidsearch.records import Progress
from reidsearch.training.distributed import check_worker_count
from reidsearch.training.ensemble_run import create_run
from reidsearch.training.error_classification import TrialError, WorkerError
from reidsearch.training.resumable_run import ResumableRun
from reidsearch.training.run_factory import RunFactory
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import format_duration, get_logger

logger = get_logger(__name__)

_run: ResumableRun
"""On rank 0, the run that a `_RemoteRun` stands for."""


class RemoteRunFactory(RunFactory):
    """Create each run on a new group of `launch.workers` workers. `stack` closes the last group and Ray."""

    def __init__(self, launch: Launch, stack: ExitStack) -> None:
        super().__init__(launch)
        self._stack = stack
        self._group_stack = ExitStack()

    def open_storage(self, workloads: WorkloadFactory, directory: Path, run_record: object) -> CheckpointStorage:
        """Connect to Ray, check that it has room for the workers, and return a storage that they can access."""
        is_local = self._stack.enter_context(connect_ray(self.launch.address))
        self._stack.enter_context(self._group_stack)
        self._capacity = Capacity(self.launch, is_local)
        location = self._get_storage_location(directory, run_record)
        self._stager = WorkloadStager(workloads, location, is_remote=not is_local)
        return self._stager.storage

    def create_run(self, config: Config, workloads: WorkloadFactory, split: Split) -> ResumableRun:
        """Replace the previous run's group. If the cluster has lost nodes, the new one may have fewer workers."""
        self._group_stack.close()
        capacity, splits = self._capacity, workloads.prepare_workload(config, split).splits
        check_worker_count(capacity.worker_count, config, splits)
        worker_count = self._count_available_workers()
        logger.info(f"Training on {capacity.with_workers(worker_count).describe_request()}.")
        credentials = get_aws_credentials() if uses_s3(self._stager.location) else {}
        group = WorkerGroup(worker_count, capacity.request, credentials)
        self._group_stack.callback(group.close)

        def check_workers(waited_seconds: float) -> None:
            if self._count_available_workers() < worker_count:
                raise WorkerError(TrialError("machine", "a node left the cluster"))
            if waited_seconds > self.launch.stall_seconds:
                timeout = format_duration(self.launch.stall_seconds)
                raise WorkerError(TrialError("machine", f"the workers did not respond within --stall-after {timeout}"))

        config = config.with_runtime(threads=config.runtime.threads or self.launch.cpus)
        workload_ref = self._stager.stage_workload(config, split)
        return cast(ResumableRun, _RemoteRun(partial(group.call, on_wait=check_workers), config, splits, workload_ref))

    def _count_available_workers(self) -> int:
        capacity = self._capacity
        if capacity.can_autoscale:
            return capacity.worker_count
        return max(1, min(capacity.worker_count, capacity.count_worker_slots()))


class _RemoteRun:
    """A proxy that creates the run of `config` on rank 0, forwards method calls to it, and copies its `progress`.

    `call_rank_zero` is the `call` method of a `WorkerGroup`.
    """

    def __init__(
        self, call_rank_zero: Callable[..., Any], config: Config, splits: PreparedSplits, workload_ref: ray.ObjectRef
    ) -> None:
        self.splits, self._call_rank_zero, self._is_usable = splits, call_rank_zero, True
        self.total_steps, self.progress = call_rank_zero(_create_run, config, workload_ref)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call_method, name)

    def save_emergency_checkpoint(self, storage: CheckpointStorage, name: str) -> None:
        """Try to save the checkpoint `name`, unless a call has failed: rank 0 may then be blocked in a collective."""
        if self._is_usable:
            with suppress(WorkerError):
                self._call_method("save_emergency_checkpoint", storage, name)

    def _call_method(self, name: str, *args: Any) -> Any:
        self._is_usable = False
        result, self.progress = self._call_rank_zero(_call_run_method, name, args)
        self._is_usable = True
        return result


def _create_run(config: Config, workload_ref: ray.ObjectRef) -> tuple[int, Progress]:
    global _run
    _run = create_run(config, fetch_workload_on_all_ranks(workload_ref), device=get_trial_device())
    return _run.total_steps, _run.progress


def _call_run_method(name: str, args: tuple[Any, ...]) -> tuple[Any, Progress]:
    return getattr(_run, name)(*args), _run.progress
