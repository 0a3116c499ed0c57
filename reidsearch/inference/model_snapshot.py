"""Reading the files of one model from a directory that `auto` may replace at any time."""

from pathlib import Path

from reidsearch.config.recipes import load_config
from reidsearch.errors import UserError
from reidsearch.records.calibration import Calibration
from reidsearch.records.model_files import (
    THRESHOLD_FILE,
    WEIGHTS_FILE,
    parse_threshold,
    read_optional_bytes,
    save_calibration_source,
)
from reidsearch.utils.files import write_atomically


class ModelSnapshot:
    """The config and the threshold that belong to the weights that `read_snapshot` returned with it."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._weights_version = _get_weights_version(directory)
        if not self._weights_version:
            raise UserError(f"{directory} has no {WEIGHTS_FILE}. Pass the --out directory of `reidsearch train`.")
        self.config = load_config(directory / "config.yaml", {"runtime.threads": None})
        self._threshold_json = read_optional_bytes(directory / THRESHOLD_FILE)

    def is_current(self) -> bool:
        """Return whether the directory still holds the same weights file."""
        return _get_weights_version(self.directory) == self._weights_version

    def read_calibration(self) -> Calibration | None:
        """Return the latest threshold of these weights, which is the last one read if the model has been replaced."""
        threshold_json = read_optional_bytes(self.directory / THRESHOLD_FILE)
        if self.is_current():
            self._threshold_json = threshold_json
        return parse_threshold(self._threshold_json, self.directory)

    def save_calibration(self, calibration: Calibration, data_path: Path) -> None:
        """Store a threshold that the user set on `data_path`. Raise UserError if the model has been replaced."""
        # The temporary file moves with a directory that is replaced after the check, so its rename fails.
        with write_atomically(self.directory / THRESHOLD_FILE) as temporary_path:
            temporary_path.write_text(calibration.model_dump_json(indent=1), encoding="utf-8")
            if not self.is_current():
                raise UserError(f"The model in {self.directory} was replaced during calibration. Run calibrate again.")
            save_calibration_source(self.directory, data_path)


def read_snapshot(directory: Path) -> tuple[ModelSnapshot, bytes]:
    """Return the snapshot of the model in `directory`, and the content of its model.safetensors."""
    while True:
        snapshot, weights = ModelSnapshot(directory), (directory / WEIGHTS_FILE).read_bytes()
        if snapshot.is_current():
            return snapshot, weights


def _get_weights_version(directory: Path) -> tuple[int, int] | None:
    """Return the inode and modification time of the weights file, or None if it does not exist."""
    try:
        status = (directory / WEIGHTS_FILE).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns
