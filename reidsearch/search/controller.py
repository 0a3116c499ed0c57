"""The controller between suggester, workers and store: it dispatches, records, retries and stops trials."""

import functools
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from reidsearch.config.keys import build_config
from reidsearch.config.schema import Config
from reidsearch.errors import UserError
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.ray_internals import summarize_ray_error
from reidsearch.execution.staging import WorkloadStager
from reidsearch.execution.worker import TrialSpec, TrialUpdate
from reidsearch.records import Trial, TrialState
from reidsearch.search.store import TrialStore
from reidsearch.search.suggesters import TrialSuggester, compute_training_key
from reidsearch.study.best_trial import rank_trials
from reidsearch.training.error_classification import TrialError, get_memory_settings
from reidsearch.training.retry import RetryCounter
from reidsearch.training.storage import CORRUPT_PREFIX
from reidsearch.utils.console import get_logger
from reidsearch.utils.files import write_bytes

logger = get_logger(__name__)

MAX_CONSECUTIVE_FAILURES = 4
MAX_PREVIEWS = 5
_SAVE_INTERVAL_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.5
_TARGET_REPORTS_PER_SECOND = 8
"""Over all workers. The report interval grows with their number, to limit the load on the driver."""

Method = TypeVar("Method", bound=Callable[..., Any])


class DeadlineExceededError(Exception):
    """The time budget ended while trials were running. They stay recorded as running, with their checkpoints."""


def _stop_on_error(method: Method) -> Method:
    """Store an exception of `method` as the `stop_reason`.

    Tune would attribute a driver-side error, such as a full disk, to the trial and continue.
    """

    @functools.wraps(method)
    def call_method(self: "TrialController", *args: Any) -> Any:
        try:
            return method(self, *args)
        except Exception as error:
            self.stop_reason = self.stop_reason or error
            return ()

    return call_method  # type: ignore[return-value]


@dataclass
class RunningTrial:
    """One attempt at a trial on a worker. The times are on the monotonic clock."""

    trial: Trial
    last_report_time: float
    last_save_time: float
    is_stalled: bool = False
    has_reported: bool = False


@dataclass(frozen=True)
class Deadline:
    """The end of a time budget, on the monotonic clock.

    A trial starts only if one of median duration would finish by `soft`. All trials stop at `hard`.
    """

    soft: float = math.inf
    hard: float = math.inf


class TrialController:
    """Run a suggester's trials through `run_tuner`, starting with those that the store records as unfinished.

    Parameters
    ----------
    store
        The record to which trials and their progress are written.
    suggester
        The source of new trials and of pruning decisions.
    stager
        It sends workloads to the workers, and holds the checkpoint storage.
    capacity
        It sets the number of concurrent trials.
    deadline
        When to stop starting trials, and when to stop running ones.
    on_tick
        Called about twice a second while trials run.
    """

    def __init__(
        self,
        store: TrialStore,
        suggester: TrialSuggester,
        stager: WorkloadStager,
        capacity: Capacity,
        deadline: Deadline,
        on_tick: Callable[[], None],
    ) -> None:
        self.store = store
        self.suggester = suggester
        self.stager = stager
        self.capacity = capacity
        self.deadline = deadline
        self.on_tick = on_tick
        self.pending = [trial for trial in store.trials if trial.state == "running"]
        self.running: dict[str, RunningTrial] = {}
        self.postponed: dict[int, str] = {}
        """The last error of each trial that exhausted its retries, by number. Resuming the study retries them."""
        self.stop_reason: BaseException | None = None
        self.target_concurrency = capacity.get_target_concurrency()
        self._configs: dict[int, Config] = {}
        """The configs of the unfinished trials, by number."""
        self._last_poll_time = 0.0
        self._retries: defaultdict[int, RetryCounter] = defaultdict(RetryCounter)
        self._retry_times: dict[int, float] = {}
        self._consecutive_failures: list[Trial] = []
        best_trials = rank_trials(store.trials, store.metric)[:MAX_PREVIEWS] if store.space else []
        self._preview_numbers = {trial.number for trial in best_trials}
        self._earlier_corrupt_names = self._list_corrupt_files()

    @property
    def is_busy(self) -> bool:
        """Whether any trial is running or pending."""
        return bool(self.running or self.pending)

    @_stop_on_error
    def dispatch_trial(self, attempt_id: str) -> TrialSpec | None:
        """Return the trial to run as `attempt_id`, or None if no slot is free or no trial can start now."""
        while not self.stop_reason and len(self.running) < self.target_concurrency:
            trial = next(filter(self._can_start, self.pending), None)
            if not trial:
                if not self._enqueue_new_trial():
                    return None
                continue
            self.pending.remove(trial)
            try:
                config = self._get_config(trial)
            except UserError as error:  # such as a plugin that has since been removed from the space
                self._finish_trial(trial, "failed", str(error))
                continue
            worker_count = self.capacity.worker_count  # a resumed trial may have begun on another number
            trial.config = trial.config | {"runtime.workers": worker_count}
            spec = self._build_spec(trial, config.with_runtime(workers=worker_count))
            self.running[attempt_id] = RunningTrial(trial, time.monotonic(), time.monotonic())
            return spec
        return None

    @_stop_on_error
    def receive_update(self, attempt_id: str, update: TrialUpdate) -> bool:
        """Record a worker's `update`, and return whether the attempt `attempt_id` continues."""
        attempt = self.running[attempt_id]
        attempt.last_report_time = time.monotonic()
        trial = attempt.trial
        if not attempt.has_reported:  # the worker has now read its checkpoint, and its log is not displayed
            attempt.has_reported = True
            for corrupt_name in self._list_corrupt_files() - self._earlier_corrupt_names:
                self.stager.storage.report_corrupt_file(corrupt_name)
        if update.error:
            del self.running[attempt_id]
            if update.progress and update.error.is_config_error:
                trial.progress = update.progress
            self._handle_error(trial, update.error)
            return False
        assert update.progress
        trial.progress = progress = update.progress
        if progress.final:
            trial.config = trial.config | update.overrides
            trial.params |= {key: value for key, value in update.overrides.items() if key in trial.params}
        self._retries[trial.number].record_progress(progress.steps + progress.refit_steps)
        if update.preview:
            preview_path = self.store.directory.get_trial_path(self.store.stage, trial.number, ".npz")
            with suppress(OSError):
                write_bytes(preview_path, update.preview)
        update.preview = None  # Tune keeps every trial's last result in memory
        has_new_score = bool(progress.history) and progress.history[-1][0] == progress.steps
        stop_cause = None if progress.final else self.suggester.find_stop_cause(trial)
        if progress.final or stop_cause or (has_new_score and self.suggester.should_prune(trial)):
            del self.running[attempt_id]
            self._finish_trial(trial, "complete" if progress.final else "pruned", stop_cause)
            return False
        unsaved_seconds = attempt.last_report_time - attempt.last_save_time
        if has_new_score or unsaved_seconds > max(_SAVE_INTERVAL_SECONDS, self.target_concurrency):
            self.store.save_trial(trial)
            attempt.last_save_time = attempt.last_report_time
        return True

    @_stop_on_error
    def handle_lost_worker(self, attempt_id: str, error: object) -> None:
        """Treat the death of the worker of `attempt_id`, with Ray's `error`, as an infrastructure error."""
        attempt = self.running.pop(attempt_id)
        if attempt.is_stalled:
            trial_error = TrialError("machine", "the trial stalled")
        elif "low on memory" in str(error):
            trial_error = TrialError("memory", "out of memory: Ray ended its worker")
        else:
            trial_error = TrialError("machine", f"its worker was lost. {summarize_ray_error(error)}")
        self._handle_error(attempt.trial, trial_error)

    @_stop_on_error
    def poll_workers(self, has_started: Callable[[str], bool]) -> list[str]:
        """Enforce the deadline, and return the IDs of the attempts that have newly stalled.

        Tune calls this in every iteration of its loop. An attempt cannot stall until `has_started` is true for its ID.
        """
        now = time.monotonic()
        if now > self.deadline.hard:
            raise DeadlineExceededError
        if now - self._last_poll_time < _POLL_INTERVAL_SECONDS:
            return []
        self._last_poll_time = now
        self.target_concurrency = self.capacity.get_target_concurrency()
        self.on_tick()
        stalled_ids = []
        for attempt_id, attempt in self.running.items():
            if not has_started(attempt_id):
                attempt.last_report_time = now
            elif now - attempt.last_report_time > self.capacity.launch.stall_seconds and not attempt.is_stalled:
                attempt.is_stalled = True
                stalled_ids.append(attempt_id)
        return stalled_ids

    def _enqueue_new_trial(self) -> bool:
        """Record the suggester's next trial as pending. Return False if there is no room, time or suggestion."""
        if len(self.pending) >= self.target_concurrency or not self._has_time_for_trial():
            return False
        if not (request := self.suggester.ask()):
            return False
        request = request.with_default_threads(self.capacity.launch.cpus)
        trial = self.store.add_trial(**request.to_trial_fields())
        self._configs[trial.number] = request.config
        self.pending.append(trial)
        return True

    def _get_config(self, trial: Trial) -> Config:
        """Return the config of `trial`. That of a resumed trial is parsed from its record, with the current paths."""
        if trial.number not in self._configs:
            space = self.store.space
            self._configs[trial.number] = build_config(space.relocate_paths(trial.config) if space else trial.config)
        return self._configs[trial.number]

    def _list_corrupt_files(self) -> set[str]:
        try:
            return {name for name in self.stager.storage.list_names() if name.startswith(CORRUPT_PREFIX)}
        except OSError:  # the next trial's first report lists them again
            return set()

    def _handle_error(self, trial: Trial, error: TrialError) -> None:
        """Finish `trial` on a configuration error. An infrastructure error is retried and never becomes a score."""
        if error.kind == "disk":
            raise UserError(error.cause)
        if error.is_config_error:
            self._finish_trial(trial, "diverged" if error.kind == "diverged" else "failed", error.cause)
            return
        retries = self._retries[trial.number]
        retries.record_failure()
        if self.stop_reason or not retries.is_exhausted:
            logger.warning(f"Trial {trial.number} will be retried: {error.cause}")
            self._retry_times[trial.number] = time.monotonic() + retries.delay_seconds
            self.pending.insert(0, trial)
        elif error.kind == "memory" and self.store.space and self._is_too_large(trial):
            self._finish_trial(trial, "diverged", error.cause)
        else:
            self.postponed[trial.number] = error.cause
            self._check_consecutive_failures(trial)

    def _is_too_large(self, trial: Trial) -> bool:
        """Return whether other trials have fitted in memory, but none with the memory settings of `trial`."""
        fitting_settings = [get_memory_settings(other.config) for other in self.store.trials if other.progress.history]
        return bool(fitting_settings) and get_memory_settings(trial.config) not in fitting_settings

    def _has_time_for_trial(self) -> bool:
        if self.deadline.soft == math.inf:
            return True
        durations = [trial.progress.seconds for trial in self.store.trials[-100:] if trial.state == "complete"]
        return time.monotonic() + statistics.median(durations or [0]) < self.deadline.soft

    def _get_embeddings_name(self, trial: Trial) -> str | None:
        if not self.suggester.shares_training:
            return None
        return f"embeddings-{compute_training_key(trial.config, trial.split)}"

    def _can_start(self, trial: Trial) -> bool:
        """Return False during the retry delay of `trial`, or while another trial computes the embeddings it shares."""
        if time.monotonic() < self._retry_times.get(trial.number, 0):
            return False
        if not (name := self._get_embeddings_name(trial)):
            return True
        is_in_training = any(self._get_embeddings_name(attempt.trial) == name for attempt in self.running.values())
        return not is_in_training or name in self.stager.storage.list_names()

    def _is_first_on_dataset(self, trial: Trial) -> bool:
        """Return whether `trial` is the study's first on its dataset and split."""
        if self.store.space:
            return trial.number == 0
        key = trial.config["data.path"], trial.split
        return trial is next(other for other in self.store.trials if (other.config["data.path"], other.split) == key)

    def _build_spec(self, trial: Trial, config: Config) -> TrialSpec:
        space, options = self.store.space, self.suggester.get_worker_options(trial)
        checkpoint_name = self.store.get_checkpoint_name(trial)
        return TrialSpec(
            config=config,
            workload_ref=self.stager.stage_workload(config, trial.split, holder=checkpoint_name),
            storage_location=self.stager.location,
            checkpoint_name=checkpoint_name,
            checkpoint_interval_seconds=self.capacity.launch.checkpoint_seconds,
            embeddings_name=self._get_embeddings_name(trial),
            report_interval_seconds=min(15, max(1, self.target_concurrency / _TARGET_REPORTS_PER_SECOND)),
            evaluation_count=space.strategy.evaluations if space else 1,
            expected_run_count=max(1, int(min(self.suggester.total, 100) / self.target_concurrency)),
            preview_untrained=options.score_untrained and self._is_first_on_dataset(trial),
            measure_latency=bool(space and space.strategy.latency),
            options=options,
        )

    def _finish_trial(self, trial: Trial, state: TrialState, cause: str | None) -> None:
        """Record the final `state` of `trial`, tell the suggester, and release the trial's resources."""
        trial.state, trial.cause, trial.finished = state, cause, time.time()
        self.store.save_trial(trial)
        self.suggester.tell(trial)
        self._configs.pop(trial.number, None)
        checkpoint_name = self.store.get_checkpoint_name(trial)
        self.stager.release_leases(checkpoint_name)
        with suppress(OSError):  # the session removes leftover checkpoints
            self.stager.storage.remove(checkpoint_name)
        if self.store.space and state == "complete":
            self._evict_previews(trial)
        self._check_consecutive_failures(trial)

    def _evict_previews(self, new_trial: Trial) -> None:
        """Keep only the previews of trial 0 and of the `MAX_PREVIEWS` best trials."""
        store = self.store
        retained_numbers = {0, *(trial.number for trial in rank_trials(store.trials, store.metric)[:MAX_PREVIEWS])}
        for number in {new_trial.number, *self._preview_numbers} - retained_numbers:
            store.directory.get_trial_path(store.stage, number, ".npz").unlink(missing_ok=True)
        self._preview_numbers = retained_numbers

    def _check_consecutive_failures(self, trial: Trial) -> None:
        """Count the outcome of `trial`, and raise UserError after too many consecutive failures.

        Divergence is a valid result and is reported sooner than success, so it stops only a study with no score at all.
        """
        failures = [] if trial.state in ("complete", "pruned") else [*self._consecutive_failures, trial]
        self._consecutive_failures = failures
        error_count = sum(failure.state != "diverged" for failure in failures)
        if error_count >= MAX_CONSECUTIVE_FAILURES or (
            len(failures) >= 2 * MAX_CONSECUTIVE_FAILURES
            and not any(other.progress.history for other in self.store.trials)
        ):
            first = min(failures, key=lambda failure: failure.number)
            cause = first.cause or f"{self.postponed[first.number]}\nNo trial is lost: run the same command to resume."
            raise UserError(f"Stopped after {len(failures)} consecutive failures. Trial {first.number}: {cause}")
