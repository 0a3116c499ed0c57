"""The files of a study directory. Reading them needs neither Ray nor Optuna."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from filelock import FileLock, Timeout

from reidsearch.errors import CorruptFileError, UserError
from reidsearch.migrations.formats import StoredRecord
from reidsearch.migrations.studies import drop_invalid_confirmation, upgrade_auto, upgrade_study
from reidsearch.records import Trial, read_run_record
from reidsearch.study.automl_record import MODEL_DIRECTORY
from reidsearch.study.compatibility import compare_studies
from reidsearch.study.delivered_model import is_same_run, resolve_delivered_run
from reidsearch.study.metadata import StudyMetadata
from reidsearch.utils.console import get_logger
from reidsearch.utils.files import write_atomically, write_text
from reidsearch.utils.recovery import back_up_damaged_file

if TYPE_CHECKING:
    import pyarrow as pa

logger = get_logger(__name__)

Stage = Literal["trials", "confirm", "refit", "final", "around"]

_OUTPUT_NAMES = ("mlflow.db", "best.yaml", "trials.parquet", "trials")
"""Names that a new study would overwrite in its directory."""


class StudyDirectory:
    """The directory of a study: study.json, and a subdirectory of trial files for each stage."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()

    @property
    def exists(self) -> bool:
        """Whether the directory has a study.json."""
        return (self.path / "study.json").is_file()

    def load_metadata(self) -> StudyMetadata:
        """Read and upgrade study.json.

        Raise CorruptFileError if it is damaged, or missing although there are trials. Raise UserError if the directory
        is not a study, or a later release wrote it.
        """
        if not self.exists and not self.list_trial_numbers("trials"):
            raise UserError(
                f"{self.path} is not a study directory: it has no study.json. Pass the --out directory of a search."
            )
        try:
            return self.parse_metadata(json.loads((self.path / "study.json").read_bytes()))
        except (FileNotFoundError, ValueError, LookupError, AttributeError, TypeError):
            raise CorruptFileError(
                f"{self.path / 'study.json'} is missing or damaged. Restore it from a backup."
            ) from None

    def parse_metadata(self, stored: StoredRecord) -> StudyMetadata:
        """Upgrade and validate `stored`, the content of this study's study.json or its copy in the database."""
        stored = upgrade_study(stored, self.path)
        drop_invalid_confirmation(stored, self._iter_trial_records("confirm"))
        upgrade_auto(
            stored,
            self._iter_trial_records("trials"),
            self._iter_trial_records("final"),
            self.path / MODEL_DIRECTORY,
            read_run_record=read_run_record,
            is_same_run=is_same_run,
        )
        metadata = StudyMetadata.validate_stored(stored, self.path / "study.json")
        if metadata.auto:
            resolve_delivered_run(metadata.auto, self.path)
        return metadata

    def save_metadata(self, metadata: StudyMetadata) -> None:
        """Write study.json atomically."""
        write_text(self.path / "study.json", metadata.model_dump_json(indent=1))

    def merge_metadata(self, new: StudyMetadata) -> StudyMetadata:
        """Return the `new` metadata merged with the state of the stored study, if there is one. Nothing is written.

        Raise UserError if their scores would not be comparable, or if a new study would overwrite other files.
        """
        if not self.exists:
            if existing_names := [name for name in _OUTPUT_NAMES if (self.path / name).exists()]:
                raise UserError(
                    f"{self.path} is not a study, and contains {existing_names[0]}, which would be replaced. "
                    "Use another --out."
                )
            return new
        old, trials = self.load_metadata(), self.load_trials()
        comparable, incomparable = compare_studies(old, new, trials)
        if incomparable:
            lines = [
                f"{self.path} holds a study with other settings, so the scores would not be comparable:",
                *incomparable,
            ]
            remedy = "Revert these changes to resume, or use another --out."
            if old.space and new.space:
                remedy += f" There, --from {shlex.quote(str(self.path))} starts from this study's best trials."
            if comparable:
                remedy += f"\nThese other changes are allowed: {'; '.join(comparable)}"
            raise UserError("\n  ".join(lines) + f"\n{remedy}")
        if comparable:
            logger.info(
                "\n  ".join([f"Resuming after {len(trials)} recorded trials, with these changes:", *comparable])
            )
        preserved_fields = ("id", "began_in_format", "seconds", "recorded", "services", "confirmation", "around")
        return new.model_copy(
            update={name: getattr(old, name) for name in preserved_fields}
            | {
                "seeds": max(old.seeds, new.seeds),
                "starts": new.starts or old.starts,
                "files": {name: sorted({*old.files.get(name, ()), *keys}) for name, keys in new.files.items()},
            }
        )

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the study's file lock, which a killed driver releases too. Raise UserError if it is in use."""
        lock = FileLock(self.path / "driver.lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=1)
        except Timeout:
            raise UserError(f"Another reidsearch is running in {self.path}. Stop it, or use another --out.") from None
        try:
            yield
        finally:
            lock.release()

    @property
    def is_running(self) -> bool:
        """Whether a driver holds the study's lock."""
        try:
            with FileLock(self.path / "driver.lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    def list_trial_numbers(self, stage: Stage) -> list[int]:
        """Return the sorted numbers of the trial files of `stage`."""
        return sorted(int(file.stem) for file in (self.path / stage).glob("*.json") if file.stem.isdecimal())

    def load_trials(self, stage: Stage = "trials") -> list[Trial]:
        """Return the trials of `stage` in order of number. Raise CorruptFileError if a file is missing or damaged."""
        recorded_counts = self.load_metadata().recorded if self.exists else {}
        trial_count = max(recorded_counts.get(stage, 0), 1 + max(self.list_trial_numbers(stage), default=-1))
        trials = []
        for number in range(trial_count):
            if not (trial := self._read_trial(stage, number)):
                raise CorruptFileError(
                    f"{self.get_trial_path(stage, number)} is missing or damaged. Restore it from a backup."
                )
            trials.append(trial)
        return trials

    def save_trial(self, stage: Stage, trial: Trial) -> None:
        """Write the file of `trial` in `stage` atomically."""
        write_text(self.get_trial_path(stage, trial.number), trial.model_dump_json())

    def repair_trial_files(self, stage: Stage, trials: list[Trial]) -> None:
        """Rewrite each file of `stage` that is missing, damaged or different from its trial in `trials`."""
        for trial in trials:
            stored_trial, file = self._read_trial(stage, trial.number), self.get_trial_path(stage, trial.number)
            if stored_trial is None:
                report_rebuild(file)
            if stored_trial != trial:
                self.save_trial(stage, trial)

    def _read_trial(self, stage: Stage, number: int) -> Trial | None:
        """Return the trial, or None if its file is missing or damaged."""
        file = self.get_trial_path(stage, number)
        try:
            return Trial.from_stored(json.loads(file.read_bytes()), file)
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return None

    def _iter_trial_records(self, stage: Stage) -> Iterator[StoredRecord]:
        """Yield each readable trial of `stage` as a dict, reading its file only on demand."""
        for number in self.list_trial_numbers(stage):
            if trial := self._read_trial(stage, number):
                yield trial.model_dump()

    def get_trial_path(self, stage: Stage, number: int, suffix: str = ".json") -> Path:
        """Return the path of the file with `suffix` of trial `number` in `stage`."""
        return self.path / stage / f"{number}{suffix}"

    def write_table(self, trials: list[Trial], metadata: StudyMetadata) -> None:
        """Write the finished `trials` to trials.parquet."""
        import pyarrow.parquet

        with write_atomically(self.path / "trials.parquet") as partial_path:
            pyarrow.parquet.write_table(build_trials_table(trials, metadata), partial_path)


def report_rebuild(file: Path) -> None:
    """Report that `file` is about to be rebuilt from the study's database, and back it up if it exists."""
    recovery = "It is rebuilt from the study's database."
    if file.exists():
        back_up_damaged_file(file, recovery)
    else:
        logger.warning(f"{file} is missing. {recovery}")


def build_trials_table(trials: list[Trial], metadata: StudyMetadata) -> "pa.Table":
    """Return a table with a row for each finished trial, and a `params.KEY` column for each varied key."""
    import pyarrow as pa

    def build_column(values: list[Any]) -> pa.Array:
        value_types = {type(value) for value in values} - {type(None)}
        if value_types <= {int, float} or value_types in ({str}, {bool}):
            return pa.array(values, None if value_types else pa.float64())
        return pa.array([None if value is None else json.dumps(value) for value in values])

    finished_trials = [trial for trial in trials if trial.state != "running"]
    keys = list(
        metadata.space.search
        if metadata.space
        else dict.fromkeys(key for trial in finished_trials for key in trial.params)
    )
    return pa.table(
        {
            "number": pa.array([trial.number for trial in finished_trials], pa.int64()),
            "state": pa.array([trial.state for trial in finished_trials], pa.string()),
            "value": pa.array([trial.get_value(metadata.metric) for trial in finished_trials], pa.float64()),
            "steps": pa.array([trial.progress.steps for trial in finished_trials], pa.int64()),
            "seconds": pa.array([trial.progress.seconds for trial in finished_trials], pa.float64()),
            "split": pa.array([trial.split for trial in finished_trials], pa.string()),
            "latency_ms": pa.array([trial.progress.latency for trial in finished_trials], pa.float64()),
            **{f"params.{key}": build_column([trial.params.get(key) for trial in finished_trials]) for key in keys},
        }
    )
