"""A group of Ray Train workers that form one torch process group, and run the caller's functions on rank 0."""

import logging
import os
import queue
import time
from collections.abc import Callable
from logging.handlers import BufferingHandler
from typing import Any, NamedTuple, TypeVar

import ray
from torch import distributed as dist

from reidsearch.errors import UserError
from reidsearch.execution.connection import restore_home
from reidsearch.execution.devices import get_trial_device, hide_unassigned_gpus
from reidsearch.execution.ray_internals import remove_orphaned_placement_groups, summarize_ray_error
from reidsearch.execution.staging import fetch_workload
from reidsearch.training import process_group
from reidsearch.training.error_classification import TrialError, WorkerError
from reidsearch.training.workload import Workload
from reidsearch.utils.console import get_logger

T = TypeVar("T")

logger = get_logger(__name__)

_POLL_INTERVAL_SECONDS = 1.0
_CLOSE_TIMEOUT_SECONDS = 5.0
_TRAIN_ENVIRONMENT = {
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


class _Reply(NamedTuple):
    """The outcome of a call: its serialised result or its error, with the level and text of what it logged."""

    result: bytes | None = None
    error: UserError | WorkerError | None = None
    log: list[tuple[int, str]] | None = None


class WorkerGroup:
    """Workers that start together, and stop at `close` or when this process dies.

    Parameters
    ----------
    worker_count
        The number of ranks.
    request
        The CPUs and GPUs of each.
    environment
        Environment variables for the workers, in addition to those of this process's Ray runtime environment.
    """

    def __init__(self, worker_count: int, request: dict[str, float], environment: dict[str, str] | None = None) -> None:
        self._has_replied = False
        options: dict[str, Any] = {"runtime_env": {"env_vars": environment}} if environment else {}
        self._coordinator: Any = ray.remote(_Coordinator).options(num_cpus=0, max_concurrency=8, **options).remote()
        self._workers_ref = self._coordinator.run_workers.remote(self._coordinator, worker_count, request)

    def call(self, function: Callable[..., T], *args: Any, on_wait: Callable[[float], None] | None = None) -> T:
        """Return the result of `function(*args)` on rank 0, with its tensors on the CPU.

        `on_wait` is called every second with the seconds since the call began. It may raise to abandon the call.

        Raises
        ------
        UserError, WorkerError
            If the function or a follower raises, or a worker is lost. The group must then be closed.
        """
        start_time = time.monotonic()
        reply_ref = self._coordinator.call.remote((function, args))
        while not (ready_refs := ray.wait([reply_ref, self._workers_ref], timeout=_POLL_INTERVAL_SECONDS)[0]):
            if not self._has_replied:  # the group of a killed process may hold the resources
                remove_orphaned_placement_groups()
            if on_wait:
                on_wait(time.monotonic() - start_time)
        try:
            reply: _Reply = ray.get(ready_refs[0])
        except ray.exceptions.RayError as error:
            raise _create_lost_worker_error(error) from None
        self._has_replied = True
        for level, message in reply.log or []:
            logger.log(level, message)
        if reply.error:
            raise reply.error
        assert reply.result
        return process_group.deserialize(reply.result, "cpu")

    def close(self) -> None:
        """Stop the workers, whatever they are doing, and release their resources."""
        has_stopped = bool(ray.wait([self._workers_ref], timeout=0)[0])
        ray.kill(self._coordinator)
        deadline = time.monotonic() + (0 if has_stopped else _CLOSE_TIMEOUT_SECONDS)
        while not remove_orphaned_placement_groups() and time.monotonic() < deadline:
            time.sleep(0.1)


def fetch_workload_on_all_ranks(workload_ref: ray.ObjectRef) -> Workload:
    """Run `fetch_workload` on every rank's node, and return the workload. Call this on rank 0."""
    if process_group.has_followers():
        pickled_ref = ray.cloudpickle.dumps(workload_ref)  # only Ray's pickler keeps a reference's owner
        process_group.run_on_followers(lambda: fetch_workload(ray.cloudpickle.loads(pickled_ref)))
    return fetch_workload(workload_ref)


def _create_lost_worker_error(error: Exception) -> WorkerError:
    return WorkerError(TrialError("machine", f"a worker was lost. {summarize_ray_error(error)}"))


class _Coordinator:
    """The actor that relays calls to rank 0. It owns Ray Train's controller, so killing it stops the workers."""

    def __init__(self) -> None:
        self._requests: queue.Queue[Any] = queue.Queue()
        self._replies: queue.Queue[_Reply] = queue.Queue()

    def run_workers(self, handle: Any, worker_count: int, request: dict[str, float]) -> _Reply:
        """Run the workers, which reach this actor by its `handle`. It returns only when one has been lost."""
        os.environ.update(_TRAIN_ENVIRONMENT)
        from reidsearch.execution.ray_train import run_on_workers

        try:
            run_on_workers(lambda: _run_rank(handle), worker_count, request)
        except Exception as error:
            return _Reply(error=_create_lost_worker_error(error))
        return self._replies.get()

    def call(self, request: Any) -> _Reply:
        self._requests.put(request)
        return self._replies.get()

    def get_request(self) -> Any:
        return self._requests.get()

    def put_reply(self, reply: _Reply) -> None:
        self._replies.put(reply)


def _run_rank(coordinator: Any) -> None:
    """Serve the coordinator's calls on rank 0, and rank 0's calls on a follower. Reply with the first error."""
    from reidsearch.execution.ray_train import join_workers

    try:
        restore_home()
        hide_unassigned_gpus()
        join_workers(get_trial_device())
        if dist.get_rank():
            process_group.serve_calls()
        _serve_coordinator(coordinator)
    except Exception as error:
        reply = _Reply(error=error if isinstance(error, UserError) else WorkerError.from_exception(error))
        ray.get(coordinator.put_reply.remote(reply))


def _serve_coordinator(coordinator: Any) -> None:
    logging.getLogger("reidsearch").addHandler(log_buffer := BufferingHandler(capacity=1000))
    while True:
        function, args = ray.get(coordinator.get_request.remote())
        result = process_group.serialize(function(*args))
        log = [(record.levelno, record.getMessage()) for record in log_buffer.buffer]
        log_buffer.flush()
        coordinator.put_reply.remote(_Reply(result, log=log))
