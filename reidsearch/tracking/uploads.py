"""Uploading files to an MLflow server: anonymized, and with a timeout that grows with their size."""

import json
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlflow
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT

from reidsearch.config.yaml_files import dump_yaml, read_yaml
from reidsearch.records.anonymization import anonymize_paths
from reidsearch.utils.files import write_text

_MIN_BYTES_PER_SECOND = 500_000


def upload_public_file(client: mlflow.MlflowClient, run_id: str, file: Path, artifact_path: str | None) -> None:
    """Upload an anonymized copy of `file` into the artifact directory `artifact_path` of the run `run_id`."""
    with tempfile.TemporaryDirectory() as staging_directory:
        public_file = _make_public_file(file, Path(staging_directory, file.name))
        with _extend_timeout(public_file.stat().st_size / _MIN_BYTES_PER_SECOND):
            client.log_artifact(run_id, str(public_file), artifact_path)


def _make_public_file(file: Path, staged_file: Path) -> Path:
    """Return `staged_file` with the anonymized content, or `file` itself if it is not a config or a record."""
    from reidsearch.data.training_history import HISTORY_FILE, read_history_file, write_history_file  # imports Arrow

    if file.name == HISTORY_FILE:
        write_history_file(staged_file, read_history_file(file))
    elif file.suffix == ".json":
        write_text(staged_file, json.dumps(anonymize_paths(json.loads(file.read_bytes())), indent=1))
    elif file.suffix == ".yaml":
        first_line = file.read_text(encoding="utf-8").partition("\n")[0]
        heading = f"{first_line}\n" if first_line.startswith("# Trial ") else ""
        write_text(staged_file, heading + dump_yaml(anonymize_paths(read_yaml(file))))
    else:
        return file
    return staged_file


@contextmanager
def _extend_timeout(extra_seconds: float) -> Iterator[None]:
    """Add `extra_seconds` to MLflow's request timeout within the context.

    MLflow has one timeout for all requests, and a server copies an upload to its own storage before it responds.
    """
    timeout = MLFLOW_HTTP_REQUEST_TIMEOUT.get()
    MLFLOW_HTTP_REQUEST_TIMEOUT.set(timeout + math.ceil(extra_seconds))
    try:
        yield
    finally:
        MLFLOW_HTTP_REQUEST_TIMEOUT.set(timeout)
