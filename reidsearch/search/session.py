"""The resources of one command on a study: its database, Ray and MLflow logger, opened and closed together."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, get_args

from reidsearch.config.launch import SERVICES, Launch
from reidsearch.errors import UserError
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.connection import connect_ray
from reidsearch.execution.ray_internals import withhold_aws_credentials
from reidsearch.execution.staging import WorkloadStager, uses_s3
from reidsearch.execution.tuner import run_tuner
from reidsearch.execution.worker import TrialWorker
from reidsearch.search.controller import Deadline, DeadlineExceededError, TrialController
from reidsearch.search.progress import ProgressDisplay
from reidsearch.search.store import DATABASE_ERRORS, TrialStore, open_database, translate_database_errors
from reidsearch.search.suggesters import TrialSuggester
from reidsearch.study.best_trial import format_export, select_best_trial
from reidsearch.study.directory import Stage, StudyDirectory
from reidsearch.study.metadata import LocalSweep, StudyMetadata
from reidsearch.study.sharing import anonymize_study
from reidsearch.study.sweep_runs import create_run_labeller
from reidsearch.tracking.async_logger import AsyncLogger
from reidsearch.tracking.sync import list_model_directories, publish_views
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import get_logger, redact_credentials
from reidsearch.utils.files import write_text
from reidsearch.utils.threads import limit_blas_threads

logger = get_logger(__name__)

_SAVE_INTERVAL_SECONDS = 5
_SHUTDOWN_SECONDS = 3
"""The part of a time budget that is reserved for saving trials, stopping Ray and flushing MLflow."""
_OVERTIME_FRACTION = 0.05
"""The fraction of a time budget by which running trials may exceed it."""


def with_stored_services(launch: Launch, metadata: StudyMetadata) -> Launch:
    """Return `launch` with each unset service taken from its environment variable, or else from `metadata`.

    So are unset `workers`. Credentials are never stored, so raise UserError if a stored service needs them.
    """
    services: dict[str, Any] = {}
    for name in SERVICES:
        requested_uri = getattr(launch, name) or os.environ.get(f"REIDSEARCH_{name.upper()}")
        stored_uri = metadata.services.get(name)
        if not requested_uri and stored_uri and "***" in stored_uri:
            option = f"--{name.replace('_', '-')}"
            raise UserError(f"This study uses {option} {stored_uri}. Pass {option} again, with its credentials.")
        services[name] = requested_uri or stored_uri
    if services["storage"] and "://" not in services["storage"]:
        services["storage"] = str(Path(services["storage"]).expanduser().resolve())
    return replace(launch, workers=launch.workers or _get_configured_workers(metadata), **services)


def _get_configured_workers(metadata: StudyMetadata) -> int:
    """Return the `runtime.workers` of a study's space, or the largest of its sweep."""
    if metadata.sweep:
        options = (option for condition in metadata.sweep.conditions for option in condition.options)
        return max(option.config.get("runtime.workers", 1) for option in options)
    return metadata.space.base.get("runtime.workers", 1) if metadata.space else 1


def get_checkpoint_location(launch: Launch, directory: StudyDirectory, metadata: StudyMetadata) -> str:
    """Return the path or URI of a study's checkpoints: under `launch.storage` if it is set, else in `directory`."""
    return launch.join_storage(metadata.id) or str(directory.path / "checkpoints")


class Session:
    """An open study, on which trials can be run. Create one with `open_session`.

    The database connection and Ray are registered with `stack`, which closes them.
    """

    worker_class: type = TrialWorker

    def __init__(
        self,
        directory: StudyDirectory,
        metadata: StudyMetadata,
        launch: Launch,
        workloads: WorkloadFactory,
        stack: ExitStack,
    ) -> None:
        self.directory = directory
        self.metadata = metadata
        self.workloads = workloads
        self.stack = stack
        self.launch = with_stored_services(launch, metadata)
        metadata.services = {name: redact_credentials(uri) for name in SERVICES if (uri := getattr(self.launch, name))}
        self.database = open_database(directory, self.launch.database)
        stack.callback(self.database.engine.dispose)
        labeller = create_run_labeller(anonymize_study(metadata) if self.launch.tracking_uri else metadata)
        self.tracker = AsyncLogger(
            self.launch.tracking_uri,
            directory.path,
            metadata.id,
            labeller,
            metadata.metric,
            partial(publish_views, directory),
        )
        self.stores: dict[Stage, TrialStore] = {}
        self._last_save_time = time.monotonic()

    def get_store(self, stage: Stage) -> TrialStore:
        """Return the trial store of `stage`, opening it on first use."""
        if stage not in self.stores:
            self.stores[stage] = TrialStore(self.database, self.directory, self.metadata, stage, self.tracker.log_trial)
        return self.stores[stage]

    @cached_property
    def storage(self) -> CheckpointStorage:
        """The study's checkpoint storage, which is opened without starting Ray."""
        return CheckpointStorage(get_checkpoint_location(self.launch, self.directory, self.metadata))

    @cached_property
    def cluster(self) -> tuple[Capacity, WorkloadStager]:
        """The cluster's capacity and stager. Ray starts on first access, so only when there is something to run."""
        is_local = self.stack.enter_context(connect_ray(self.launch.address))
        location = get_checkpoint_location(self.launch, self.directory, self.metadata)
        if not uses_s3(location):
            self.stack.enter_context(withhold_aws_credentials())
        return Capacity(self.launch, is_local), WorkloadStager(self.workloads, location, is_remote=not is_local)

    def run_trials(
        self,
        store: TrialStore,
        suggester: TrialSuggester,
        start_time: float | None = None,
        capacity: Capacity | None = None,
    ) -> None:
        """Run trials until the suggester or the time budget is exhausted.

        Parameters
        ----------
        store
            The record of the trials. Its unfinished ones are resumed first.
        suggester
            The source of new trials.
        start_time
            When the command began, on the monotonic clock. The study's time limit applies only if this is set.
        capacity
            The resources of a trial, if not those of the launch options.

        Raises
        ------
        UserError
            If too many consecutive trials fail, or if a trial exhausts its retries on infrastructure errors.
        """
        self._last_save_time = start_time or time.monotonic()
        deadline = _compute_deadline(self._get_time_account(store), start_time)
        has_unfinished_trials = any(trial.state == "running" for trial in store.trials)
        if time.monotonic() > deadline.soft or (not has_unfinished_trials and len(store.trials) >= suggester.total):
            return
        capacity, stager = capacity or self.cluster[0], self.cluster[1]
        self.save_metadata()
        self.tracker.start()
        has_deadlines = bool(self.metadata.auto) and store.stage != "confirm"
        display = ProgressDisplay(self.metadata, store.trials, bool(store.space), has_deadlines)

        def on_tick() -> None:
            display.update_display(suggester.total, capacity.count_slots(), deadline.soft - time.monotonic())
            if time.monotonic() - self._last_save_time > _SAVE_INTERVAL_SECONDS * (1 + len(store.trials) / 500):
                self._save_progress(store)

        controller = TrialController(store, suggester, stager, capacity, deadline, on_tick)
        logger.info(f"Running up to {capacity.count_slots()} at once, each on {capacity.describe_request()}.")
        if store.stage != "refit":
            logger.info(self._describe_tracking())
        with display.start_display():
            run_tuner(controller, self.worker_class, capacity.request)
            display.update_display(suggester.total, capacity.count_slots(), 0)
        with suppress(OSError):
            self._save_progress(store)
        if controller.stop_reason and not isinstance(controller.stop_reason, DeadlineExceededError):
            raise controller.stop_reason
        _remove_stale_checkpoints(store, stager.storage)
        if controller.postponed:
            heading = "These trials could not run. Run the same command to retry them:"
            causes = (f"trial {number}: {cause}" for number, cause in controller.postponed.items())
            raise UserError("\n  ".join([heading, *causes]))

    def save_metadata(self) -> None:
        """Write the study's metadata, with the trial count of each open stage, to the database and the directory."""
        self.metadata.recorded |= {stage: len(store.trials) for stage, store in self.stores.items()}
        self.get_store("trials").save_metadata(self.metadata)

    def close(self, status: str) -> None:
        """Write the trials table and best.yaml where possible, and end the MLflow parent run with `status`."""
        if not self.directory.exists:  # the command failed before its first trial
            return
        artifacts = list_model_directories(self.directory)
        tags = {"data": ", ".join(data.name for data in self.metadata.data)}
        with suppress(OSError, UserError, *DATABASE_ERRORS):
            trials = self.get_store("trials").trials
            self.save_metadata()
            self.directory.write_table(trials, self.metadata)
            for stage in get_args(Stage):  # the tracking server may be new to the study
                for trial in [] if stage in self.stores else self.directory.load_trials(stage):
                    self.tracker.log_trial(stage, trial)
            best_trial, description = select_best_trial(self.metadata, trials)
            export_path = self.directory.path / "best.yaml"
            write_text(export_path, format_export(self.metadata, best_trial, description))
            artifacts.append(export_path)
            tags["best_trial"] = str(best_trial.number)
        self.tracker.close(status, tags, artifacts)

    def _get_time_account(self, store: TrialStore) -> StudyMetadata | LocalSweep:
        """Return the record with the `time_limit` and the elapsed `seconds` that apply to the stage of `store`."""
        return self.metadata.around if store.stage == "around" and self.metadata.around else self.metadata

    def _describe_tracking(self) -> str:
        if uri := self.launch.tracking_uri:
            return f"Tracking on the MLflow server {uri}."
        ignored_note = ", not at MLFLOW_TRACKING_URI" if os.environ.get("MLFLOW_TRACKING_URI") else ""
        return f"Tracking in the study's local MLflow store{ignored_note}. Use --tracking-uri for a server."

    def _save_progress(self, store: TrialStore) -> None:
        """Save the study's elapsed time, to which confirmation runs do not count, and its trials table."""
        now = time.monotonic()
        if store.stage != "confirm":
            self._get_time_account(store).seconds += now - self._last_save_time
            self.save_metadata()
        if store.stage == "trials":
            self.directory.write_table(store.trials, self.metadata)
        self._last_save_time = now


def _compute_deadline(account: StudyMetadata | LocalSweep, start_time: float | None) -> Deadline:
    if not (start_time and (time_limit := account.time_limit)):
        return Deadline()
    soft_deadline = start_time + time_limit - account.seconds - _SHUTDOWN_SECONDS
    return Deadline(soft_deadline, soft_deadline + _OVERTIME_FRACTION * time_limit)


def _remove_stale_checkpoints(store: TrialStore, storage: CheckpointStorage) -> None:
    """Remove the checkpoints of finished trials. The worker of a pruned trial may have saved one as it stopped."""
    required_names = {store.get_checkpoint_name(trial) for trial in store.trials if trial.state == "running"}
    for name in set(storage.list_names()) - required_names:
        if name.startswith(f"{store.stage}-"):
            storage.remove(name)


@contextmanager
def open_session(
    directory: StudyDirectory, metadata: StudyMetadata, launch: Launch, workloads: WorkloadFactory
) -> Iterator[Session]:
    """Open the study in `directory`, whose lock the caller holds, and close it with the block's outcome as its status.

    `metadata` is updated and saved as trials run. `launch` selects the cluster and the services, and `workloads`
    prepares the trials' data. A database error in the block is raised as UserError.
    """
    session, status = None, "FAILED"
    database_url = launch.database or metadata.services.get("database")
    try:
        with translate_database_errors(directory, database_url), ExitStack() as stack:
            stack.enter_context(limit_blas_threads())
            yield (session := Session(directory, metadata, launch, workloads, stack))
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        if session:
            session.close(status)
