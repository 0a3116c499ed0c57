"""Running a controller's trials on Ray Tune. Tune keeps no state between runs: the study holds all of it."""

import logging
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from reidsearch.execution.capacity import Capacity
from reidsearch.execution.group_worker import PROXY_REQUEST, GroupTrialWorker
from reidsearch.execution.overrides import override_environment
from reidsearch.execution.ray_internals import disable_callback_tagging, get_actor, remove_orphaned_placement_groups
from reidsearch.execution.worker import TrialSpec, TrialUpdate
from reidsearch.utils.interrupts import defer_interrupts

_TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
}


class Controller(Protocol):
    """The decisions that Tune delegates. `attempt_id` is Tune's trial ID, which identifies one attempt at a trial."""

    capacity: Capacity
    stop_reason: BaseException | None
    """When set, Tune stops all trials."""

    @property
    def is_busy(self) -> bool: ...

    def dispatch_trial(self, attempt_id: str) -> TrialSpec | None: ...

    def receive_update(self, attempt_id: str, update: TrialUpdate) -> bool: ...

    def handle_lost_worker(self, attempt_id: str, error: object) -> None: ...

    def poll_workers(self, has_started: Callable[[str], bool]) -> list[str]: ...


class _Searcher(Searcher):
    """Hand Tune the controller's next trial."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller

    def suggest(self, trial_id: str) -> Any:
        if spec := self.controller.dispatch_trial(trial_id):
            return {"spec": ray.put(spec)}
        return None if self.controller.is_busy and not self.controller.stop_reason else self.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: the scheduler has already passed the result on."""

    def save(self, checkpoint_path: str) -> None:
        raise NotImplementedError  # tells Tune that there is no state to save


class _Scheduler(FIFOScheduler):
    """Forward results and worker failures to the controller, which decides whether a trial continues."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller = controller
        self.active_trials: dict[str, Any] = {}

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self.active_trials[trial.trial_id] = trial

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        return next((trial for trial in self.active_trials.values() if trial.status == trial.PENDING), None)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if self.controller.receive_update(trial.trial_id, result["update"]):
            return self.CONTINUE
        del self.active_trials[trial.trial_id]
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        if self.active_trials.pop(trial.trial_id, None):
            self.controller.handle_lost_worker(trial.trial_id, trial.get_error() or "")

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Monitor(tune.Callback, tune.Stopper):
    """Poll the controller in every iteration of Tune's loop, kill stalled workers, and stop Tune on request."""

    def __init__(self, controller: Controller, scheduler: _Scheduler, interrupted: threading.Event) -> None:
        self.controller = controller
        self.scheduler = scheduler
        self.interrupted = interrupted

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        if self.interrupted.is_set():
            self.controller.stop_reason = KeyboardInterrupt()
        active_trials = self.scheduler.active_trials

        def has_started(attempt_id: str) -> bool:
            return attempt_id in active_trials and active_trials[attempt_id].status == "RUNNING"

        for attempt_id in self.controller.poll_workers(has_started):
            ray.kill(get_actor(active_trials[attempt_id]))

    def __call__(self, trial_id: str, result: Any) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.controller.stop_reason is not None

    def __getstate__(self) -> dict[str, Any]:
        return {}


def run_tuner(controller: Controller, worker_class: type, request: dict[str, float]) -> None:
    """Run trials until `controller` has none left or sets `stop_reason`.

    Each runs in a reused actor of the Trainable `worker_class`, with the CPUs and GPUs in `request`. If the
    controller's capacity has several workers for each trial, a `TrialWorker` runs on rank 0 of a group of them instead.
    """
    if (worker_count := controller.capacity.worker_count) > 1:
        worker_class = GroupTrialWorker.for_workers(worker_count, request)
        request = PROXY_REQUEST
    scheduler = _Scheduler(controller)
    with (
        tempfile.TemporaryDirectory() as storage_directory,
        override_environment(_TUNE_ENVIRONMENT),
        _suppress_ray_output(),
        disable_callback_tagging(),
        defer_interrupts() as interrupted,
    ):
        monitor = _Monitor(controller, scheduler, interrupted)
        tune.run(
            tune.with_resources(worker_class, tune.PlacementGroupFactory([request])),
            search_alg=_Searcher(controller),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
            stop=monitor,
            callbacks=[monitor],
            storage_path=storage_directory,
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if worker_count > 1:  # Tune may have killed a trial's actor before it closed its group
        remove_orphaned_placement_groups()


@contextmanager
def _suppress_ray_output() -> Iterator[None]:
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
