"""The Tune trainable of trials that run on several workers."""

from contextlib import suppress
from typing import Any

import ray
from ray import tune

from reidsearch.errors import UserError
from reidsearch.execution.worker import TrialUpdate, TrialWorker
from reidsearch.execution.worker_group import WorkerGroup, fetch_workload_on_all_ranks
from reidsearch.training.error_classification import WorkerError, classify_error

PROXY_REQUEST = {"memory": 2.0**20}
"""The resources of a `GroupTrialWorker`. Ray Train reserves the workers' own, and Tune needs a non-empty request."""

_worker: "_RankZeroWorker | None" = None


class GroupTrialWorker(tune.Trainable):
    """Relay Tune's calls to a `TrialWorker` on rank 0 of a group, which later trials reuse unless it has failed."""

    worker_count: int
    request: dict[str, float]

    @classmethod
    def for_workers(cls, worker_count: int, request: dict[str, float]) -> type:
        """Return the trainable whose group has `worker_count` workers, each with the CPUs and GPUs in `request`."""
        return type(cls.__name__, (cls,), {"worker_count": worker_count, "request": request})

    def setup(self, config: dict[str, Any]) -> None:
        self.group: WorkerGroup | None = None
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.new_config: dict[str, Any] | None = config
        return True

    def step(self) -> dict[str, Any]:
        self.group = self.group or WorkerGroup(self.worker_count, self.request)
        new_config, self.new_config = self.new_config, None
        try:
            update = self.group.call(_advance_trial, new_config)
        except (UserError, WorkerError) as error:
            update = TrialUpdate(None, classify_error(error))
        if update.error and update.error.kind != "diverged":  # any other error may leave a follower in a collective
            self.group.close()
            self.group = None
        return {"update": update}

    def cleanup(self) -> None:
        """Save a checkpoint of an unfinished trial, and stop the workers."""
        if self.group:
            with suppress(WorkerError):
                self.group.call(_save_trial)
            self.group.close()


class _RankZeroWorker(TrialWorker):
    """A `TrialWorker` without the log directory and timers of a Tune actor."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.setup(config)


def _advance_trial(new_config: dict[str, Any] | None) -> TrialUpdate:
    """Switch to the trial of `new_config` if it is set, and train for one report interval."""
    global _worker
    if new_config:
        fetch_workload_on_all_ranks(ray.get(new_config["spec"]).workload_ref)
        _worker = _worker or _RankZeroWorker(new_config)
        _worker.reset_config(new_config)
    assert _worker
    return _worker.step()["update"]


def _save_trial() -> None:
    if _worker:
        _worker.cleanup()
