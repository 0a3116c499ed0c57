"""The `train` command: one resumable run that writes a model directory."""

import json
import threading
import time
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from reidsearch.config.keys import FlatConfig, diff_configs, drop_prefixes, get_effective_values
from reidsearch.config.schema import Config
from reidsearch.data.dataset import TRAINING_SPLITS
from reidsearch.data.leakage import save_history
from reidsearch.data.overview import save_split
from reidsearch.data.prepared_splits import PreparedSplits, Split, compute_fingerprint, select_refit_rows
from reidsearch.errors import UserError
from reidsearch.migrations.formats import FORMAT
from reidsearch.records import Progress, read_run_record
from reidsearch.records.model_files import (
    METRICS_FILE,
    THRESHOLD_FILE,
    WEIGHTS_FILE,
    read_optional_bytes,
    save_threshold,
)
from reidsearch.training.devices import preserve_rng_and_threads
from reidsearch.training.error_classification import classify_error, get_error_location
from reidsearch.training.model_directory import read_weights, save_model, stage_model_files
from reidsearch.training.resumable_run import ResumableRun
from reidsearch.training.retry import RetryCounter
from reidsearch.training.run_factory import RunFactory
from reidsearch.training.run_output import RunOutput, calibrate_output
from reidsearch.training.storage import CheckpointStorage
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import get_logger, track_progress
from reidsearch.utils.files import write_text
from reidsearch.utils.interrupts import defer_interrupts
from reidsearch.utils.recovery import back_up_damaged_file

logger = get_logger(__name__)

_CHECKPOINT_NAME = "checkpoint"
_PREVIOUS_THRESHOLD_FILE = "previous-threshold.json"
_RESOURCE_KEYS = ("runtime.threads", "runtime.workers")
"""A run may resume with other values of these keys, which change only the rounding."""
_RESUME_HINT = "Run the same command to resume from the last checkpoint."
_REMEDIES = {
    "memory": f"Free memory, or lower train.identities, train.images or input.size. {_RESUME_HINT}",
    "machine": _RESUME_HINT,
}


@preserve_rng_and_threads()
def train_model(config: Config, directory: Path, split: Split, run_factory: RunFactory | None = None) -> FlatConfig:
    """Train and score one model, and return the content of its metrics.json.

    A repeated call resumes an interrupted run, or returns the metrics of a finished one.

    Parameters
    ----------
    config
        The configuration to train.
    directory
        The model directory to write. It also holds the checkpoint.
    split
        The split to score. With "validation", the run uses a trial's thread count, and so reproduces the trial.
    run_factory
        Where the run executes. By default it is in this process, whatever `runtime.workers` is.

    Raises
    ------
    UserError
        If `directory` is locked or holds a different run, if training diverges, or if it fails repeatedly.
    """
    if split == "validation":
        config = config.with_trial_threads()
    workloads = WorkloadFactory()
    dataset = workloads.get_dataset(config.data)
    logger.info(dataset.describe_data())
    run_record = _build_run_record(config, workloads, split)
    workloads.check_network(config)  # before any file is written
    try:
        with FileLock(directory / "train.lock", timeout=0):
            _check_or_write_run_record(directory, run_record)
            if metrics := _load_finished_metrics(directory):
                logger.info(f"{directory} already holds this run.")
                return metrics
            if dataset.split_made:
                save_split(dataset, config.data, directory / "split.csv")
            run_factory = run_factory or RunFactory()
            storage = run_factory.open_storage(workloads, directory, drop_prefixes(run_record, *_RESOURCE_KEYS))
            with defer_interrupts() as interrupted:
                _train_with_retries(config, workloads, split, directory, interrupted, run_factory, storage)
    except Timeout:
        raise UserError(f"{directory} is locked by another `reidsearch train` process. Use another --out.") from None
    return json.loads((directory / METRICS_FILE).read_bytes())


def save_trained_model(
    config: Config, workloads: WorkloadFactory, directory: Path, output: RunOutput, split: Split
) -> None:
    """Write the model directory of a run that workers trained.

    Parameters
    ----------
    config
        The run's configuration.
    workloads
        The source of the run's data set and splits.
    directory
        The output directory. It must have no weights file.
    output
        The finished run's weights, scores, curves and threshold.
    split
        The split that was scored.
    """
    write_text(directory / "run.json", json.dumps(_build_run_record(config, workloads, split), indent=1))
    if (dataset := workloads.get_dataset(config.data)).split_made:
        save_split(dataset, config.data, directory / "split.csv")
    _publish_model(directory, output, config, workloads.prepare_workload(config, split).splits, workloads)


def _build_run_record(config: Config, workloads: WorkloadFactory, split: Split) -> FlatConfig:
    """Return the content of run.json: every input that determines the run's result."""
    workload = workloads.prepare_workload(config, split)
    return get_effective_values(config) | {
        "format": FORMAT,
        "split": split,
        "the data's images and labels": compute_fingerprint(workloads.get_dataset(config.data), split),
        "the content of plugins and weights": [*workload.source_entries.values(), workload.weights],
    }


def _check_or_write_run_record(directory: Path, run_record: FlatConfig) -> None:
    """Write run.json, or raise UserError if training would overwrite another run's output or a user's file."""
    output_names = (METRICS_FILE, WEIGHTS_FILE, "config.yaml", _CHECKPOINT_NAME)
    existing_names = [name for name in output_names if (directory / name).exists()]
    if not existing_names:
        write_text(directory / "run.json", json.dumps(run_record, indent=1))
        return
    if not (stored_record := read_run_record(directory)):
        raise UserError(
            f"{directory} has a {existing_names[0]} that training would replace, and no valid run.json. "
            "Use another --out."
        )
    records = (drop_prefixes(record, *_RESOURCE_KEYS, "format") for record in (stored_record, run_record))
    if differences := diff_configs(*records):
        heading = f"{directory} holds a different run. Use another --out, or revert these changes:"
        raise UserError("\n  ".join([heading, *differences]))


def _load_finished_metrics(directory: Path) -> FlatConfig | None:
    """Return the stored metrics, or None unless both they and the weights are valid."""
    try:
        return json.loads((directory / METRICS_FILE).read_bytes()) if read_weights(directory) else None
    except (FileNotFoundError, ValueError):
        _move_damaged_file(directory / METRICS_FILE, "The scores are measured again.")
        return None


def _train_with_retries(
    config: Config,
    workloads: WorkloadFactory,
    split: Split,
    directory: Path,
    interrupted: threading.Event,
    run_factory: RunFactory,
    storage: CheckpointStorage,
) -> None:
    """Train and write the missing model files. After an infrastructure error, resume from a checkpoint."""
    retries = RetryCounter()
    while True:
        started_run = None  # a run that failed while loading must not overwrite the checkpoint
        try:
            run = run_factory.create_run(config, workloads, split)
            stored_weights = read_weights(directory)
            if not stored_weights:
                _move_damaged_file(directory / WEIGHTS_FILE, "The model is trained again.")
            _start_run(run, storage, stored_weights)
            started_run = run
            _train_to_completion(run, storage, interrupted, run_factory.launch.checkpoint_seconds)
            if stored_weights:  # they are not replaced, nor is a threshold that the user calibrated for them
                _save_metrics(directory, run.progress, run.splits)
            else:
                output = run.build_output()
                output.progress.calibration = calibrate_output(output, run.splits)
                _publish_model(directory, output, config, run.splits, workloads)
            storage.remove(_CHECKPOINT_NAME)
            return
        except UserError:
            raise
        except Exception as error:
            failure, location = classify_error(error), get_error_location(error)
        if failure.kind == "diverged":
            raise UserError(f"Training diverged: {failure.cause}. Lower train.lr, which is {config.train.lr:g}.")
        if failure.kind == "error":
            raise UserError(f"Training failed in {location}: {failure.cause}")
        if started_run:
            started_run.save_emergency_checkpoint(storage, _CHECKPOINT_NAME)
            retries.record_progress(started_run.progress.steps + started_run.progress.refit_steps)
        if failure.kind == "disk":
            raise UserError(failure.cause)
        retries.record_failure()
        if retries.is_exhausted:
            raise UserError(
                f"Training failed {retries.failure_count} times without progress: {failure.cause}\n"
                f"{_REMEDIES[failure.kind]}"
            )
        logger.warning(f"Retrying in {retries.delay_seconds:g} s after {failure.cause}")
        time.sleep(retries.delay_seconds)


def _start_run(run: ResumableRun, storage: CheckpointStorage, stored_weights: dict[str, torch.Tensor] | None) -> None:
    """Resume from the checkpoint, or else load `stored_weights` if only their scores are missing."""
    if run.start(storage, _CHECKPOINT_NAME):
        logger.info(f"Resuming at step {run.progress.steps}.")
    elif stored_weights and run.load_trained_weights(stored_weights):
        logger.info(f"{METRICS_FILE} is missing or corrupt, so the saved model is scored again.")
    elif stored_weights:
        logger.info(f"{METRICS_FILE} is missing or corrupt, so the run is repeated to restore it.")


def _train_to_completion(
    run: ResumableRun, storage: CheckpointStorage, interrupted: threading.Event, checkpoint_seconds: float
) -> None:
    """Train with a progress bar. If `interrupted` is set, save and raise KeyboardInterrupt."""
    percentages = range(101)
    for percentage in track_progress(percentages, f"Training on {run.progress.device}", len(percentages)):
        while not run.progress.final:
            if 100 * (run.progress.steps + run.progress.refit_steps) > percentage * run.total_steps:
                break
            if interrupted.is_set():
                run.save_emergency_checkpoint(storage, _CHECKPOINT_NAME)
                raise KeyboardInterrupt
            run.advance_training()
            run.save_checkpoint_if_due(storage, _CHECKPOINT_NAME, checkpoint_seconds)


def _move_damaged_file(file: Path, recovery_message: str) -> None:
    """Move an unreadable `file` to a backup name, if it exists, and log `recovery_message`."""
    if file.is_file():
        back_up_damaged_file(file, recovery_message)
        file.unlink()


def _publish_model(
    directory: Path, output: RunOutput, config: Config, splits: PreparedSplits, workloads: WorkloadFactory
) -> None:
    """Write all model files atomically into `directory`, which has no weights file."""
    dataset, progress = workloads.get_dataset(config.data), output.progress
    table, rows = (
        select_refit_rows(dataset)
        if progress.refit_steps
        else (dataset.select_rows(*TRAINING_SPLITS), splits.train.rows)
    )
    trained_images = table.select(["identity", "digest"]).take(rows)
    with stage_model_files(directory) as staging_directory:
        save_history(staging_directory, trained_images, config.data, config.train.steps)
        save_threshold(staging_directory, progress.calibration)
        save_model(staging_directory, output.weights, config)
        _save_metrics(staging_directory, progress, splits)
        old_threshold = read_optional_bytes(directory / THRESHOLD_FILE)
        if old_threshold not in (None, read_optional_bytes(staging_directory / THRESHOLD_FILE)):
            backup_file = (directory / THRESHOLD_FILE).replace(directory / _PREVIOUS_THRESHOLD_FILE)
            logger.info(f"Moved the threshold of the previous weights to {backup_file}.")


def _save_metrics(directory: Path, progress: Progress, splits: PreparedSplits) -> None:
    assert progress.final
    metrics = progress.final.to_summary() | {"data": splits.name, "split": splits.split}
    fields = {"steps", "skipped_steps", "refit_steps", "seconds", "device", "curves", "untrained"}
    write_text(directory / METRICS_FILE, json.dumps(metrics | progress.model_dump(include=fields)))
