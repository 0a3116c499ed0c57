"""Building a model of `auto` and moving it into the study's `model/`, without losing or worsening the model there.

A model is written to `models/run-N`, recorded and then swapped in. Every step can be repeated after a kill.
"""

import itertools
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch

from reidsearch.automl import stored_runs
from reidsearch.config.ensemble import join_members
from reidsearch.config.keys import build_config
from reidsearch.data.prepared_splits import compute_fingerprint
from reidsearch.errors import UserError
from reidsearch.records import Trial
from reidsearch.records.model_files import METRICS_FILE, WEIGHTS_FILE, read_calibration_source, read_threshold
from reidsearch.search.session import Session
from reidsearch.search.suggesters import TrialRequest
from reidsearch.study.automl_record import ARCHIVE_DIRECTORY, MODEL_DIRECTORY, ModelRecord, Selection
from reidsearch.study.delivered_model import find_model_record
from reidsearch.study.directory import Stage
from reidsearch.training.devices import preserve_rng_and_threads
from reidsearch.training.directory_swap import replace_directory
from reidsearch.training.ensemble_run import create_embedder
from reidsearch.training.model_directory import read_weights
from reidsearch.training.preview import build_preview
from reidsearch.training.run_output import calibrate_output, merge_outputs
from reidsearch.training.train_command import save_trained_model, train_model
from reidsearch.utils.console import get_logger
from reidsearch.utils.files import write_bytes

logger = get_logger(__name__)

Recalibrate = Callable[[Path, Path], object]
"""Sets the threshold of the model in a directory on the data at a path, or raises UserError."""


def deliver_model(
    session: Session, selection: Selection, refit_runs: list[Trial] | None, recalibrate: Recalibrate
) -> None:
    """Build the model of `selection`, and move it into `model/` unless the model there is better.

    It has the weights of its members' `refit_runs`. Without them it is an interim model, with those of their trials.
    """
    auto, space, model_directory = (
        session.metadata.auto,
        session.metadata.space,
        session.directory.path / MODEL_DIRECTORY,
    )
    assert auto and space
    members = refit_runs or [session.get_store("trials").trials[number] for number in selection.trials]
    values = join_members([space.relocate_paths(member.config) for member in members], selection.weights)
    request = TrialRequest.from_values({"trials": selection.trials}, values, members[0].split)
    run = _build_model(session, request, "refit" if refit_runs else "trials", members)
    if auto.get_model(run.number):
        return
    record = ModelRecord(run=run.number, config=values, selection=selection, is_interim=not refit_runs)
    if refit_runs:
        record.test_fingerprint = compute_fingerprint(session.workloads.get_dataset(request.config.data), "test")
    incumbent = find_model_record(auto, model_directory)
    if incumbent and read_weights(model_directory):
        record.incumbent_run = incumbent.run
        record.accepted = incumbent.is_interim or selection.score >= incumbent.selection.score
    elif not incumbent and _is_complete(model_directory):  # the user's own
        record.accepted = False
    if not record.accepted:
        record.archive_directory = f"{ARCHIVE_DIRECTORY}/run-{run.number}"
    elif model_directory.exists():
        name = f"run-{incumbent.run}" if incumbent else "incomplete"
        record.archive_directory = _find_unused_path(session.directory.path, f"{ARCHIVE_DIRECTORY}/{name}")
    record.pending = record.accepted
    auto.models.append(record)
    session.save_metadata()
    install_pending_model(session, recalibrate)


@preserve_rng_and_threads()
def _build_model(session: Session, request: TrialRequest, stage: Stage, members: list[Trial]) -> Trial:
    """Write the model of `request` from the outputs of its `members` in `stage`, and return its run in `final`."""
    assert session.metadata.auto
    store, config = session.get_store("final"), request.config
    run = next((run for run in store.trials if run.key == request.key and run.state == "complete"), None)
    directory = _get_candidate_directory(session, run.number if run else len(store.trials))
    if run and (session.metadata.auto.get_model(run.number) or (directory / WEIGHTS_FILE).is_file()):
        return run
    outputs = [output for member in members if (output := stored_runs.load_output(session.storage, stage, member))]
    if len(outputs) < len(members):
        raise UserError("The checkpoints of the selected runs are missing. Raise --time to train them again.")
    workload = session.workloads.prepare_workload(config, request.split)
    output = merge_outputs(outputs, config, workload.splits)
    output.progress.calibration = calibrate_output(output, workload.splits)
    run = run or store.add_trial(
        **request.to_trial_fields(), state="complete", progress=output.progress, finished=time.time()
    )
    if stage == "refit":
        with suppress(Exception):  # the model is valid without a preview
            embedder = create_embedder(output, config, workload, torch.device("cpu"))
            if preview := build_preview(workload.splits, embedder, output.scored, None):
                write_bytes(session.directory.get_trial_path("final", run.number, ".npz"), preview)
    save_trained_model(config, session.workloads, directory, output, request.split)
    return run


def install_pending_model(session: Session, recalibrate: Recalibrate) -> None:
    """Move an accepted model into `model/`, if one is waiting, with the user's calibration repeated for it."""
    auto, study_directory = session.metadata.auto, session.directory.path
    assert auto
    if not (record := next((record for record in auto.models if record.pending), None)):
        return
    model_directory, source = study_directory / MODEL_DIRECTORY, _get_candidate_directory(session, record.run)
    if find_model_record(auto, model_directory) is not record:
        if model_directory.exists() and not record.archive_directory:  # it has appeared since the record was made
            record.archive_directory = _find_unused_path(study_directory, f"{ARCHIVE_DIRECTORY}/previous")
        backup = study_directory / (record.archive_directory or ARCHIVE_DIRECTORY)
        if find_model_record(auto, backup) is record:  # killed halfway through replace_directory
            backup.rename(source)
        _retrain_if_incomplete(session, record.run, source)
        if model_directory.exists():
            _repeat_user_calibration(session, record, source, recalibrate)
            session.save_metadata()
        replace_directory(source, model_directory, backup)
    incumbent = auto.get_model(record.incumbent_run)
    if incumbent and incumbent.is_interim and record.archive_directory and not record.user_calibration:
        shutil.rmtree(study_directory / record.archive_directory, ignore_errors=True)  # its run lives on in this model
        record.archive_directory = None
    record.pending, auto.delivered_run = False, record.run
    session.save_metadata()
    if source.parent.is_dir() and not any(source.parent.iterdir()):
        source.parent.rmdir()


def restore_delivered_model(session: Session) -> None:
    """Train or score the delivered model again if its files are missing or damaged."""
    if (auto := session.metadata.auto) and auto.delivered:
        _retrain_if_incomplete(session, auto.delivered.run, session.directory.path / MODEL_DIRECTORY)


def _is_complete(model_directory: Path) -> bool:
    return (model_directory / METRICS_FILE).is_file() and bool(read_weights(model_directory))


def _get_candidate_directory(session: Session, run_number: int) -> Path:
    return session.directory.path / ARCHIVE_DIRECTORY / f"run-{run_number}"


def _find_unused_path(parent: Path, relative_path: str) -> str:
    paths = itertools.chain([relative_path], (f"{relative_path}-{number}" for number in itertools.count(2)))
    return next(path for path in paths if not (parent / path).exists())


def _retrain_if_incomplete(session: Session, run_number: int, directory: Path) -> None:
    assert session.metadata.space
    if not _is_complete(directory):
        logger.info(f"{directory} is incomplete, so it is restored.")
        run = session.get_store("final").trials[run_number]
        train_model(build_config(session.metadata.space.relocate_paths(run.config)), directory, run.split)


def _repeat_user_calibration(session: Session, record: ModelRecord, directory: Path, recalibrate: Recalibrate) -> None:
    """Calibrate the model in `directory` on the data that the user calibrated the delivered model on, if any."""
    assert session.metadata.auto
    model_directory = session.directory.path / MODEL_DIRECTORY
    if data_path := read_calibration_source(model_directory):
        try:
            recalibrate(directory, data_path)
            record.user_calibration = "repeated"
        except UserError as error:
            logger.info(f"Cannot repeat the calibration on {data_path}: {error}")
            record.user_calibration = "not repeated"
    elif incumbent := find_model_record(session.metadata.auto, model_directory):  # the data is not recorded
        trained_threshold = session.get_store("final").trials[incumbent.run].progress.calibration
        with suppress(UserError):
            if read_threshold(model_directory) not in (None, trained_threshold):
                record.user_calibration = "not repeated"
