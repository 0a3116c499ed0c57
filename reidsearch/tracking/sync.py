"""Synchronizing MLflow with a study directory, outside a running search."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, get_args
from urllib.parse import urlsplit

from reidsearch.errors import UserError
from reidsearch.study.automl_record import MODEL_DIRECTORY
from reidsearch.study.best_trial import select_best_trial
from reidsearch.study.directory import Stage, StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from reidsearch.study.sweep_runs import create_run_labeller
from reidsearch.tracking import REPORT_PATH
from reidsearch.tracking.async_logger import AsyncLogger
from reidsearch.utils.console import get_logger
from reidsearch.utils.files import write_text

if TYPE_CHECKING:
    from reidsearch.tracking.runs import RunWriter

logger = get_logger(__name__)


def sync_local_store(directory: StudyDirectory) -> dict[str, str]:
    """Write the runs, artifacts and views that the local store in `directory` lacks.

    Returns the URLs of the pages to open, relative to the server, by title.
    """
    from reidsearch.tracking.runs import RunWriter
    from reidsearch.tracking.views import save_views

    metadata, is_running = directory.load_metadata(), directory.is_running
    writer = RunWriter(None, directory.path, metadata.id, create_run_labeller(metadata), metadata.metric)
    if not is_running or "tracking_uri" in metadata.services:  # otherwise the study's driver is the only writer
        trials = [(stage, trial) for stage in get_args(Stage) for trial in directory.load_trials(stage)]
        for stage, trial in trials:
            writer.write_trial(stage, trial, paused=not is_running)
        files = [file for file in (directory.path / "best.yaml", directory.path / REPORT_PATH) if file.is_file()]
        tags = {}
        with suppress(UserError):  # a sweep or an unfinished search has no best trial
            best_trial, _ = select_best_trial(metadata, [trial for stage, trial in trials if stage == "trials"])
            tags["best_trial"] = best_trial.number
        status = "FINISHED" if all(trial.finished for _, trial in trials) else "KILLED"
        writer.write_study(status, tags, [*files, *list_model_directories(directory)])
    return save_views(writer, directory)


def publish_views(directory: StudyDirectory, writer: "RunWriter") -> None:
    """If `writer` is for a tracking server, save the views of the study in `directory` there, and log their URLs."""
    from reidsearch.tracking.views import save_views

    if writer.is_remote:
        pages, server = save_views(writer, directory), urlsplit(writer.client.tracking_uri)
        if server.scheme in ("http", "https"):
            address = f"{server.scheme}://{server.netloc.rpartition('@')[2]}{server.path.rstrip('/')}"
            lines = [f"{title}: {address}{page}" for title, page in pages.items()]
            lines.append('To keep a view after a reload, click "Override saved view".')
            logger.info("\n  ".join(["On the MLflow server:", *lines]))


def upload_artifacts(directory: StudyDirectory, metadata: StudyMetadata, files: list[Path]) -> None:
    """Upload `files`, and the model in `directory` if there is one, to the parent run of the study in `metadata`.

    An untracked study is skipped. An MLflow error is logged as a warning, and not raised.
    """
    if _is_tracked(directory, metadata):
        artifacts = [*files, *list_model_directories(directory)]
        AsyncLogger(_get_remote_uri(metadata), directory.path, metadata.id).close(None, {}, artifacts)


def upload_report(directory: StudyDirectory, render_page: Callable[[bool], str]) -> None:
    """Upload a report as `index.html` to the parent run of the study in `directory`, as `upload_artifacts` does.

    `render_page(anonymize)` returns the HTML. It is called only for a tracked study, with True for a tracking server.
    """
    metadata = directory.load_metadata()
    if _is_tracked(directory, metadata):
        with _stage_report(render_page(bool(_get_remote_uri(metadata)))) as page_file:
            upload_artifacts(directory, metadata, [page_file])


def upload_missing_report(directory: StudyDirectory, uri: str | None, render_public_page: Callable[[], str]) -> None:
    """Upload the HTML from `render_public_page`, if the study in `directory` has a report that its server lacks.

    `uri` overrides the study's stored tracking URI, which has no credentials.
    """
    if not (directory.path / REPORT_PATH).is_file():
        return

    def upload_page(writer: "RunWriter") -> None:
        if REPORT_PATH.name not in writer.list_artifacts():
            with _stage_report(render_public_page()) as page_file:
                writer.write_study(None, {}, [page_file, *list_model_directories(directory)])

    metadata = directory.load_metadata()
    if (uri := uri or _get_remote_uri(metadata)) and "***" not in uri:
        AsyncLogger(uri, directory.path, metadata.id, on_study_written=upload_page).close(None, {}, [])


@contextmanager
def _stage_report(page: str) -> Iterator[Path]:
    """Yield a temporary file with the HTML in `page`, named as the report's artifact."""
    with tempfile.TemporaryDirectory() as staging_directory:
        write_text(page_file := Path(staging_directory, REPORT_PATH.name), page)
        yield page_file


def _get_remote_uri(metadata: StudyMetadata) -> str | None:
    return os.environ.get("REIDSEARCH_TRACKING_URI") or metadata.services.get("tracking_uri")


def _is_tracked(directory: StudyDirectory, metadata: StudyMetadata) -> bool:
    """Return whether the study has a store to write to. A stored URI whose credentials were redacted is unusable."""
    return "***" not in uri if (uri := _get_remote_uri(metadata)) else (directory.path / "mlflow.db").is_file()


def list_model_directories(directory: StudyDirectory) -> list[Path]:
    """Return the study's model directory, or nothing unless it holds a finished model."""
    model_directory = directory.path / MODEL_DIRECTORY
    return [model_directory] if (model_directory / "metrics.json").is_file() else []
