"""Idempotent writes of a study to MLflow: a parent run for the study, and a child run for each trial."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import mlflow
from mlflow.entities import Metric, Param, RunTag, ViewType
from mlflow.exceptions import MlflowException

from reidsearch.config.keys import FlatConfig
from reidsearch.migrations.formats import FORMAT
from reidsearch.records import Trial
from reidsearch.records.anonymization import anonymize_trial
from reidsearch.tracking import REPORT_PATH
from reidsearch.tracking.local_store import open_local_store
from reidsearch.tracking.run_fields import (
    MetricPoint,
    format_param_value,
    format_run_name,
    list_metric_points,
    list_result_points,
)
from reidsearch.tracking.uploads import upload_public_file
from reidsearch.utils.console import warn_once
from reidsearch.utils.files import compute_content_key

RunLabeller = Callable[[Trial], dict[str, str]]
"""A function that returns additional tags for a trial's run."""

WORKFLOW_QUERY = "workflowType=machine_learning"
"""A URL query parameter. Without it, MLflow shows its pages for language models."""

_PARENT_KEY = "study"
_RUN_STATUSES = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "pruned": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_METRIC_BATCH_SIZE = 800
_ARTIFACT_TITLES = {REPORT_PATH.name: "The report", "best.yaml": "The best config", "model": "The trained model"}
_MODEL_FILE_PATTERNS = (
    "model.safetensors",
    "config.yaml",
    "code/*.py",
    "preprocessing.json",
    "threshold.json",
    "trained_on.json",
    "metrics.json",
    "MLmodel",
)
"""An allowlist, which omits the list of the data set's files."""

logging.getLogger("mlflow").setLevel(logging.CRITICAL)  # it logs a traceback with each error that it raises


@dataclass
class RunState:
    """What MLflow already holds of one run."""

    run_id: str
    status: str
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    """Params are logged only once: they are immutable in MLflow, and a path among them may have changed."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The latest value of each metric."""
    logged_points: set[tuple[str, int]] = field(default_factory=set)

    def has_result(self, result_points: list[MetricPoint]) -> bool:
        """Return whether the run has ended with `result_points`. Earlier releases logged other metrics."""
        return self.status not in ("RUNNING", "SCHEDULED") and all(
            name in self.metrics and math.isnan(self.metrics[name]) == math.isnan(value)
            for name, _, value in result_points
        )


class RunWriter:
    """A synchronous writer of one study's MLflow runs. It raises `MlflowException` if a request fails.

    Parameters
    ----------
    uri
        The tracking server, for which runs and files are anonymized. None selects the study's local store.
    study_path
        The study directory. On a server, its name is that of a new experiment.
    study_id
        The value of the `study` tag, which identifies the study's runs.
    get_trial_tags
        Returns additional tags for a trial's run.
    study_metric
        The metric that the study's trials are ranked by.
    """

    def __init__(
        self, uri: str | None, study_path: Path, study_id: str, get_trial_tags: RunLabeller, study_metric: str = "mAP"
    ) -> None:
        self.client = mlflow.MlflowClient(uri or open_local_store(study_path))
        self._study_id = study_id
        self._study_metric = study_metric
        self._get_trial_tags = get_trial_tags
        self.is_remote = bool(uri)
        try:
            name = (self._find_experiment_name() or study_path.name) if uri else "reidsearch"
            self._open_experiment(name, study_path)
        except MlflowException as error:
            if error.error_code != "PERMISSION_DENIED":
                raise
            unique_name = f"{study_path.name}-{study_id[:8]}"  # with logins, another user's experiment is read-only
            self._open_experiment(unique_name, study_path)
            warn_once(
                f"The MLflow experiment {study_path.name} is not writable ({error.error_code}). Using {unique_name}."
            )

    def _find_experiment_name(self) -> str | None:
        """Return the name of the experiment that has the study's parent run. The directory may have been renamed."""
        query = f"tags.study = '{self._study_id}' and tags.run = '{_PARENT_KEY}'"
        page = None
        while page is None or page.token:
            page = self.client.search_experiments(page_token=page and page.token)
            names = {experiment.experiment_id: experiment.name for experiment in page}
            if names and (runs := self.client.search_runs(list(names), query, ViewType.ALL)):
                return names[runs[0].info.experiment_id]
        return None

    def _open_experiment(self, name: str, study_path: Path) -> None:
        """Find or create the experiment `name` and the study's parent run, and list the runs that exist."""
        experiment = self.client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":  # its name cannot be used again
            self.client.restore_experiment(experiment.experiment_id)
        self.experiment_id = (
            experiment.experiment_id
            if experiment
            else self.client.create_experiment(
                name,
                None if self.is_remote else (study_path / "mlartifacts").as_uri(),
                {"mlflow.experimentKind": "custom_model_development"},
            )
        )
        self._runs: dict[str, RunState] = {}
        self._deleted_keys: set[str] = set()
        page = None
        while page is None or page.token:
            query = f"tags.study = '{self._study_id}'"
            page = self.client.search_runs([self.experiment_id], query, ViewType.ALL, page_token=page and page.token)
            for run in page:
                key, data = run.data.tags["run"], run.data
                self._runs[key] = RunState(run.info.run_id, run.info.status, data.tags, data.params, data.metrics)
                if run.info.lifecycle_stage == "deleted":
                    self._deleted_keys.add(key)
        self._parent = self._get_or_create_run(_PARENT_KEY, study_path.name, time.time(), {})
        self.parent_run_id = self._parent.run_id

    def write_trial(self, stage: str, trial: Trial, paused: bool) -> None:
        """Create or update the child run of `trial` of `stage`, unless the user has deleted that run.

        With `paused`, an unfinished trial gets the status SCHEDULED until the search resumes.
        """
        trial = anonymize_trial(trial) if self.is_remote else trial
        key, run_name = f"{stage} {trial.number}", format_run_name(stage, trial)
        run = self._get_or_create_run(key, run_name, trial.started, {"mlflow.parentRunId": self.parent_run_id})
        if key in self._deleted_keys:
            return
        self._update_tags(run, self._get_trial_tags(trial))
        if run.has_result(list_result_points(trial, self._study_metric)):
            return
        # The timestamp is a function of the step, so MLflow deduplicates a point that a resumed driver sends again.
        new_points = [
            point for point in list_metric_points(trial, self._study_metric) if point[:2] not in run.logged_points
        ]
        metrics = [Metric(name, value, int(trial.started * 1000) + step, step) for name, step, value in new_points]
        tags = {"state": trial.state, "split": trial.split} | ({"cause": trial.cause[:2000]} if trial.cause else {})
        tags["mlflow.runName"] = run_name
        if final := trial.progress.final:
            tags |= {"protocol": final.protocol, "ap": final.ap}
        new_params = {} if run.params else {name: format_param_value(value) for name, value in trial.config.items()}
        params = [Param(*param) for param in new_params.items()]
        self.client.log_batch(run.run_id, metrics[:_METRIC_BATCH_SIZE], params, [RunTag(*tag) for tag in tags.items()])
        for start in range(_METRIC_BATCH_SIZE, len(metrics), _METRIC_BATCH_SIZE):
            self.client.log_batch(run.run_id, metrics[start : start + _METRIC_BATCH_SIZE])
        run.params |= new_params
        run.metrics |= {name: value for name, _, value in new_points}
        run.logged_points.update((name, step) for name, step, _ in new_points)
        status = "SCHEDULED" if paused and trial.state == "running" else _RUN_STATUSES[trial.state]
        if trial.finished:
            self.client.set_terminated(run.run_id, status, int(trial.finished * 1000))
            run.logged_points.clear()
        elif status != run.status:
            self.client.update_run(run.run_id, status)
        run.status = status

    def write_trial_tags(self, stage: str, number: int, tags: dict[str, str]) -> None:
        """Set `tags` on the run of trial `number` of `stage`, if that run exists and the user has not deleted it."""
        if (key := f"{stage} {number}") in self._runs and key not in self._deleted_keys:
            self._update_tags(self._runs[key], tags)

    def list_runs(self) -> list[RunState]:
        """Return the state of each of the study's runs."""
        return list(self._runs.values())

    def list_artifacts(self) -> set[str]:
        """Return the names of the parent run's top-level artifacts."""
        return {artifact.path for artifact in self.client.list_artifacts(self.parent_run_id)}

    def write_study(self, status: str | None, tags: FlatConfig, files: list[Path]) -> None:
        """Update the study's parent run, unless the user has deleted it.

        Parameters
        ----------
        status
            An MLflow run status, or None to keep the current one.
        tags
            The tags to set.
        files
            The artifacts to upload. A directory is uploaded as the study's model.
        """
        if _PARENT_KEY in self._deleted_keys:
            return
        for file in files:
            if file.is_dir():
                self._log_model(file)
            else:
                self._log_file(file, None)
        self._update_tags(self._parent, tags)
        if files:
            self._update_tags(self._parent, {"mlflow.note.content": self._format_description()})
        if status == "RUNNING":
            self.client.update_run(self.parent_run_id, status)
        elif status and status != self._parent.status:
            self.client.set_terminated(self.parent_run_id, status)
        self._parent.status = status or self._parent.status

    def _update_tags(self, run: RunState, tags: FlatConfig) -> None:
        if changed_tags := {key: str(value) for key, value in tags.items() if run.tags.get(key) != str(value)}:
            self.client.log_batch(run.run_id, tags=[RunTag(*tag) for tag in changed_tags.items()])
            run.tags |= changed_tags

    def _log_file(self, file: Path, artifact_path: str | None) -> None:
        if self.is_remote:
            upload_public_file(self.client, self.parent_run_id, file, artifact_path)
        else:
            self.client.log_artifact(self.parent_run_id, str(file), artifact_path)

    def _log_model(self, model_directory: Path) -> None:
        """Upload the model in `model_directory`, unless its files are unchanged since the last upload."""
        files = [file for pattern in _MODEL_FILE_PATTERNS for file in sorted(model_directory.glob(pattern))]
        # FORMAT is in the fingerprint so that an upload by an older release, which may not be anonymized, is replaced.
        fingerprint = compute_content_key([FORMAT, *((file.stat().st_size, file.stat().st_mtime_ns) for file in files)])
        if self._parent.tags.get("model") != fingerprint:
            for file in files:
                self._log_file(file, str("model" / file.parent.relative_to(model_directory)))
            self._update_tags(self._parent, {"model": fingerprint})

    def _format_description(self) -> str:
        """Return the parent run's description in Markdown, with links to its artifacts and to the best trial."""
        runs_url = f"#/experiments/{self.experiment_id}/runs"
        artifacts = self.list_artifacts()
        links = {
            title: f"{runs_url}/{self.parent_run_id}/artifacts/{name}"
            for name, title in _ARTIFACT_TITLES.items()
            if name in artifacts
        }
        if best_run := self._runs.get(f"trials {self._parent.tags.get('best_trial')}"):
            links["The best trial"] = f"{runs_url}/{best_run.run_id}"
        description = " · ".join(f"[{title}]({url}?{WORKFLOW_QUERY})" for title, url in links.items())
        if "model" in artifacts:
            code = f'mlflow.pyfunc.load_model("runs:/{self.parent_run_id}/model")'
            if self.is_remote:  # no service's address is uploaded
                description += f"\n\nWith this server as `MLFLOW_TRACKING_URI`: `{code}`"
            else:
                description += f"\n\n```\nmlflow.set_tracking_uri({self.client.tracking_uri!r})\n{code}\n```"
        return description

    def _get_or_create_run(self, key: str, run_name: str, start_time: float, tags: dict[str, str]) -> RunState:
        """Return the run whose `run` tag is `key`. `start_time` is in seconds since the epoch."""
        if key not in self._runs:
            tags |= {"study": self._study_id, "run": key}
            run = self.client.create_run(self.experiment_id, int(start_time * 1000), tags, run_name)
            self._runs[key] = RunState(run.info.run_id, run.info.status)
        return self._runs[key]
