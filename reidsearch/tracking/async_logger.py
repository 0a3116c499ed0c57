"""Logging to MLflow from a background thread, so that a slow or failing server cannot stop a search."""

import textwrap
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from reidsearch.config.keys import FlatConfig
from reidsearch.records import Trial
from reidsearch.utils.console import get_logger, redact_credentials

if TYPE_CHECKING:
    from reidsearch.tracking.runs import RunLabeller, RunWriter

logger = get_logger(__name__)

_FLUSH_INTERVAL_SECONDS = 2
_START_DELAY_SECONDS = 3
"""Importing MLflow holds the GIL, which the driver needs to launch the first trials."""
_MAX_DETAIL_LENGTH = 300
_REMEDIES = {
    "UNAUTHENTICATED": "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN.",
    "PERMISSION_DENIED": "Ask for EDIT permission on the experiment, and check that the server's "
    "MLFLOW_SERVER_ALLOWED_HOSTS has the host name in --tracking-uri.",
}


class AsyncLogger:
    """A queue of trial updates that a background thread writes to MLflow.

    An error is logged as a warning and never raised, and the next flush retries. The parameters are `RunWriter`'s,
    except for `on_study_written`, which is called with the writer after each update of the parent run.
    """

    def __init__(
        self,
        uri: str | None,
        study_path: Path,
        study_id: str,
        get_trial_tags: "RunLabeller" = lambda trial: {},
        study_metric: str = "mAP",
        on_study_written: "Callable[[RunWriter], None]" = lambda writer: None,
    ) -> None:
        self._on_study_written = on_study_written
        self._writer_arguments = uri, study_path, study_id, get_trial_tags, study_metric
        self._writer: RunWriter | None = None
        self._pending_trials: dict[tuple[str, int], Trial] = {}
        self._unfinished_trials: dict[tuple[str, int], Trial] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._last_error_code: str | None = None
        self._thread = threading.Thread(target=self._flush_periodically, daemon=True)

    def start(self) -> None:
        """Start the background thread, unless it is running."""
        if not self._thread.is_alive():
            self._thread.start()

    def log_trial(self, stage: str, trial: Trial) -> None:
        """Queue the current state of `trial` of `stage`. It replaces any state that has not been written yet."""
        key = stage, trial.number
        with self._lock:
            self._pending_trials[key] = self._unfinished_trials[key] = trial.model_copy()
            if trial.finished:
                del self._unfinished_trials[key]

    def close(self, status: str | None, tags: FlatConfig, files: list[Path]) -> None:
        """Stop the thread, write the queued trials, and update the study's parent run.

        The parameters are those of `RunWriter.write_study`. A terminal `status` also marks unfinished trials as paused.
        """
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        self._pending_trials |= self._unfinished_trials
        if not self._flush_queue(status, tags, files):
            logger.warning("MLflow lacks the study's latest results. Run the same command again to write them.")

    def _flush_periodically(self) -> None:
        self._closing.wait(_START_DELAY_SECONDS)
        while not self._closing.is_set():
            if self._pending_trials or not self._writer:
                self._flush_queue("RUNNING", {}, [])
            self._closing.wait(_FLUSH_INTERVAL_SECONDS)

    def _flush_queue(self, status: str | None, tags: FlatConfig, files: list[Path]) -> bool:
        """Write the queued trials, and the parent run on connecting or closing. Returns whether that succeeded."""
        try:
            from reidsearch.tracking.runs import RunWriter  # importing MLflow takes seconds

            is_final_flush = self._closing.is_set() and status != "RUNNING"
            is_new_connection = not self._writer
            self._writer = self._writer or RunWriter(*self._writer_arguments)
            with self._lock:
                pending_trials = dict(self._pending_trials)
            for (stage, number), trial in pending_trials.items():
                self._writer.write_trial(stage, trial, paused=is_final_flush and bool(status))
                with self._lock:
                    if self._pending_trials[stage, number] is trial:
                        del self._pending_trials[stage, number]
            if is_final_flush or is_new_connection:
                self._writer.write_study(status, tags, files)
                self._on_study_written(self._writer)
        except Exception as error:  # no MLflow error may stop a search
            self._writer = None  # a call may have partly succeeded, so a new writer lists the runs again
            self._report_error(error)
            return False
        self._last_error_code = None
        return True

    def _report_error(self, error: Exception) -> None:
        """Log `error` with its remedy, unless the previous flush failed with the same error code."""
        error_code = getattr(error, "error_code", type(error).__name__)
        if error_code != self._last_error_code:
            detail = _REMEDIES.get(error_code) or textwrap.shorten(redact_credentials(str(error)), _MAX_DETAIL_LENGTH)
            logger.warning(f"Cannot write to MLflow ({error_code}). The study is unaffected, and logging is retried.")
            logger.warning(f"  {detail}")
        self._last_error_code = error_code
