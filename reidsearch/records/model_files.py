"""The file names of a model directory, and its small files. Reading those needs no torch."""

import json
from pathlib import Path

from reidsearch.errors import UserError
from reidsearch.records.calibration import Calibration
from reidsearch.utils.files import write_text

WEIGHTS_FILE = "model.safetensors"
METRICS_FILE = "metrics.json"
THRESHOLD_FILE = "threshold.json"
CALIBRATION_SOURCE_FILE = "calibration_source.json"


def save_threshold(directory: Path, calibration: Calibration | None) -> None:
    """Write the threshold file of a new model, unless it has no `calibration`."""
    if calibration:
        write_text(directory / THRESHOLD_FILE, calibration.model_dump_json(indent=1))


def read_threshold(directory: Path) -> Calibration | None:
    """Return the threshold of the model in `directory`, or None if it has none. Raise UserError if it is damaged."""
    return parse_threshold(read_optional_bytes(directory / THRESHOLD_FILE), directory)


def parse_threshold(content: bytes | None, directory: Path) -> Calibration | None:
    """Parse the `content` of the threshold file in `directory`. None stands for a missing file."""
    try:
        return None if content is None else Calibration.validate_stored(json.loads(content), directory / THRESHOLD_FILE)
    except ValueError:
        raise UserError(f"{directory / THRESHOLD_FILE} is damaged. `reidsearch calibrate` writes it again.") from None


def save_calibration_source(directory: Path, data_path: Path) -> None:
    """Record that the user calibrated the model in `directory` on `data_path`."""
    write_text(directory / CALIBRATION_SOURCE_FILE, json.dumps({"path": str(data_path.absolute())}))


def read_calibration_source(directory: Path) -> Path | None:
    """Return the data that the user calibrated the model in `directory` on, or None if there is no valid record."""
    try:
        return Path(json.loads((directory / CALIBRATION_SOURCE_FILE).read_bytes())["path"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def read_optional_bytes(path: Path) -> bytes | None:
    """Return the file's content, or None if it does not exist."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def describe_refit(step_count: int, refit_step_count: int) -> str:
    """Return the sentences that say which model the test scores of a refitted run belong to."""
    return (
        f"The scores are of the model after {step_count:,} steps without the test images. The saved model then took "
        f"{refit_step_count:,} more steps on all images, so it can be evaluated only on new images."
    )
