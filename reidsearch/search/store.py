"""The Optuna study, which is the record of every trial. The directory's JSON files and MLflow are copies of it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

import optuna
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import DBAPIError

from reidsearch.config.keys import get_neutral_values
from reidsearch.config.space import SearchSpace, Strategy
from reidsearch.errors import CorruptFileError, UserError
from reidsearch.records import Trial
from reidsearch.search.samplers.distributions import to_distribution, to_optuna
from reidsearch.search.samplers.optuna_adapter import get_directions, get_params_in_space, to_optuna_result
from reidsearch.study.directory import Stage, StudyDirectory, report_rebuild
from reidsearch.study.metadata import StudyMetadata
from reidsearch.utils.files import to_sqlite_url, write_atomically

DATABASE_ERRORS = (DBAPIError, StorageInternalError)
_RECORD_ATTRIBUTE = "reidsearch"


def open_database(directory: StudyDirectory, url: str | None) -> RDBStorage:
    """Open the database at `url`, or the study.db of `directory` if `url` is None, creating that file if needed.

    Raise UserError if `url` cannot be opened.
    """

    def open_sqlite(file: Path) -> RDBStorage:
        return RDBStorage(to_sqlite_url(file), {"connect_args": {"timeout": 60}})

    if url:
        try:
            return RDBStorage(url, {"pool_pre_ping": True})
        except Exception as error:  # each driver has its own errors, and some repeat the URL
            remedy = "install its driver" if isinstance(error, ImportError) else "check the URL and the password"
            raise UserError(f"Cannot open the database {url} ({type(error).__name__}): {remedy}.") from None
    if not (directory.path / "study.db").exists():
        with write_atomically(directory.path / "study.db") as temporary_path:
            open_sqlite(temporary_path).engine.dispose()
    return open_sqlite(directory.path / "study.db")


@contextmanager
def translate_database_errors(directory: StudyDirectory, url: str | None) -> Iterator[None]:
    """Convert the block's database errors to a UserError that names `url`, or the study.db of `directory`."""
    try:
        yield
    except DATABASE_ERRORS as error:
        reason = getattr(error, "orig", None) or getattr(error.__cause__, "orig", error)
        location = url or directory.path / "study.db"
        raise UserError(
            f"The study's database, {location}, failed: {reason}. Fix it, then run the same command."
        ) from None


def restore_study_files(directory: StudyDirectory, url: str | None) -> None:
    """Rewrite the missing and corrupt files of `directory` from the database at `url`, or from its study.db."""
    with translate_database_errors(directory, url):
        database = open_database(directory, url)
        try:
            attributes_by_study = {summary.study_name: summary.user_attrs for summary in database.get_all_studies()}
            try:
                metadata = directory.load_metadata()
            except CorruptFileError:
                copies = [
                    attributes[_RECORD_ATTRIBUTE]
                    for attributes in attributes_by_study.values()
                    if _RECORD_ATTRIBUTE in attributes
                ]
                if url or len(copies) != 1:
                    raise
                report_rebuild(directory.path / "study.json")
                directory.save_metadata(metadata := directory.parse_metadata(copies[0]))
            for stage in get_args(Stage):
                if (name := f"{metadata.id}-{stage}") in attributes_by_study:
                    frozen_trials = database.get_all_trials(database.get_study_id_from_name(name), deepcopy=False)
                    directory.repair_trial_files(
                        stage, _parse_trials(frozen_trials, metadata.space if stage == "trials" else None)
                    )
        finally:
            database.engine.dispose()


def create_database(
    directory: StudyDirectory, metadata: StudyMetadata, trials_by_stage: dict[Stage, list[Trial]]
) -> None:
    """Record `metadata` and `trials_by_stage` in a new study.db. `directory` must hold no trials yet."""
    database = open_database(directory, None)
    try:
        for stage, trials in trials_by_stage.items():
            store = TrialStore(database, directory, metadata, stage, lambda stage, trial: None)
            if stage == "trials":
                store.save_metadata(metadata)
            for trial in trials:
                store.append_trial(trial)
    finally:
        database.engine.dispose()


def _parse_trials(frozen_trials: list[FrozenTrial], space: SearchSpace | None) -> list[Trial]:
    """Return the recorded trials, adding to their params the keys that `space` has gained since they ran."""
    trials = [
        Trial.from_stored(frozen_trial.user_attrs[_RECORD_ATTRIBUTE])
        for frozen_trial in frozen_trials
        if _RECORD_ATTRIBUTE in frozen_trial.user_attrs
    ]
    if space and trials:
        neutral_values = get_neutral_values(space.base)
        for trial in trials:
            values = neutral_values | trial.config
            trial.params |= {key: values[key] for key in space.search if key in values}
    return trials


class TrialStore:
    """The trials of one stage of a study. Each change is written to the database and then to the study directory.

    Opening a store repairs whatever an interrupted write left incomplete.

    Parameters
    ----------
    database
        The Optuna storage, which holds one Optuna study for each stage.
    directory
        The study directory.
    metadata
        It provides the study's ID, metric and space.
    stage
        The stage to open.
    on_change
        Called with the stage and the trial, for every trial that is loaded or saved.

    Raises
    ------
    UserError
        If the directory has trials that the database lacks.
    """

    def __init__(
        self,
        database: RDBStorage,
        directory: StudyDirectory,
        metadata: StudyMetadata,
        stage: Stage,
        on_change: Callable[[str, Trial], None],
    ) -> None:
        self.database = database
        self.directory = directory
        self.stage = stage
        self.on_change = on_change
        self.metric = metadata.metric
        self.space = metadata.space if stage == "trials" else None
        directions = get_directions(self.space.strategy if self.space else Strategy())
        name = f"{metadata.id}-{stage}"
        self.study = optuna.create_study(storage=database, study_name=name, directions=directions, load_if_exists=True)
        self._study_id = database.get_study_id_from_name(name)
        frozen_trials = self.study.get_trials(deepcopy=False)
        self._optuna_trial_count = len(frozen_trials)
        """`len(trials) + 1` if a driver was killed between creating an Optuna trial and writing its record."""
        self.trials = _parse_trials(frozen_trials, self.space)
        if max(directory.list_trial_numbers(stage), default=-1) >= len(frozen_trials):
            raise UserError(f"The database of {directory.path} lacks trials that the directory has. Restore it first.")
        for trial, frozen_trial in zip(self.trials, frozen_trials, strict=False):
            if not frozen_trial.state.is_finished():
                self._write_optuna_result(trial)
            on_change(stage, trial)
        directory.repair_trial_files(stage, self.trials)

    def save_metadata(self, metadata: StudyMetadata) -> None:
        """Write `metadata` to the database and to study.json."""
        self.study.set_user_attr(_RECORD_ATTRIBUTE, metadata.model_dump(mode="json"))
        self.directory.save_metadata(metadata)

    def add_trial(self, **fields: Any) -> Trial:
        """Record and return a trial that starts now, with the next number and the other `fields` of `Trial`."""
        return self.append_trial(Trial(number=len(self.trials), started=time.time(), **fields))

    def append_trial(self, trial: Trial) -> Trial:
        """Record and return `trial`, whose number must be the next one."""
        if self._optuna_trial_count == len(self.trials):
            self.database.create_new_trial(self._study_id)
            self._optuna_trial_count += 1
        self.trials.append(trial)
        self.save_trial(trial)
        return trial

    def save_trial(self, trial: Trial) -> None:
        """Write the current state of `trial` to the database and the directory, and call `on_change`."""
        self.database.set_trial_user_attr(self._get_trial_id(trial), _RECORD_ATTRIBUTE, trial.model_dump(mode="json"))
        self._write_optuna_result(trial)
        self.directory.save_trial(self.stage, trial)
        self.on_change(self.stage, trial)

    def get_checkpoint_name(self, trial: Trial) -> str:
        """Return the name of the checkpoint of `trial` in the checkpoint storage."""
        return f"{self.stage}-{trial.number}"

    def _get_trial_id(self, trial: Trial) -> int:
        return self.database.get_trial_id_from_study_id_trial_number(self._study_id, trial.number)

    def _write_optuna_result(self, trial: Trial) -> None:
        """Set the Optuna state, values and params of a finished `trial`, so that Optuna's tools can read it."""
        if trial.state == "running":
            return
        trial_id, space = self._get_trial_id(trial), self.space
        if not space:
            values = None if trial.state == "failed" else [trial.get_score(trial.resolve_metric(self.metric))]
            self.study.tell(trial.number, values, None if values else TrialState.FAIL)
        elif (params := get_params_in_space(space, trial)) is None:
            self.study.tell(trial.number, state=TrialState.FAIL)
        else:
            for key, value in params.items():
                distribution = to_distribution(space.search[key])
                # Optuna keeps one list of choices for a key, and the space's may have changed.
                with suppress(ValueError):
                    internal_value = distribution.to_internal_repr(to_optuna(value))
                    self.database.set_trial_param(trial_id, key, internal_value, distribution)
            self.study.tell(trial.number, **to_optuna_result(space.strategy, trial))
