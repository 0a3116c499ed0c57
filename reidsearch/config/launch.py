"""Options for where a study runs and is stored. They are not part of its config."""

from dataclasses import dataclass
from pathlib import Path

from reidsearch.config.durations import parse_duration
from reidsearch.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Cluster, resources and services.

    Parameters
    ----------
    address
        A running Ray cluster: HOST:PORT or auto to join it, or http://HOST:8265 to submit a job to it.
    workers
        Number of processes that train each trial together. Defaults to runtime.workers, which is 1.
    cpus
        CPU cores for each worker of a trial.
    gpus
        Fraction of a GPU and of its memory for each worker of a trial, from 0 to 1. Defaults to 1 if there is a GPU.
    parallel
        Maximum number of concurrent trials. Defaults to as many as the resources allow.
    storage
        A shared directory or s3:// URI for checkpoints. Defaults to the study directory.
    tracking_uri
        URI of an MLflow server. Defaults to DIR/mlflow.db.
    database
        Database URL for the Optuna study. Defaults to DIR/study.db.
    checkpoint_every
        Interval between a trial's checkpoints, such as 60s.
    stall_after
        Timeout after which a trial that reports no progress is restarted from its checkpoint.
    """

    address: str | None = None
    workers: int | None = None
    cpus: int = 1
    gpus: float | None = None
    parallel: int | None = None
    storage: str | None = None
    tracking_uri: str | None = None
    database: str | None = None
    checkpoint_every: str = "60s"
    stall_after: str = "20m"

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise UserError(f"--workers must be at least 1, got {self.workers}.")
        if self.cpus < 1:
            raise UserError(f"--cpus must be at least 1, got {self.cpus}.")
        if self.parallel is not None and self.parallel < 1:
            raise UserError(f"--parallel must be at least 1, got {self.parallel}.")
        if self.gpus is not None and not 0 <= self.gpus <= 1:
            raise UserError(f"--gpus must be from 0 to 1, got {self.gpus:g}: for several GPUs, use --workers.")
        if (self.workers or 1) > 1 and self.gpus not in (None, 0, 1):
            raise UserError(f"--gpus must be 0 or 1 with --workers, got {self.gpus:g}: NCCL ranks cannot share a GPU.")
        parse_duration(self.checkpoint_every)
        if not self.stall_seconds:
            raise UserError(f"--stall-after must be above 0, got {self.stall_after}.")

    def join_storage(self, name: str) -> str | None:
        """Return the path or URI of the subdirectory `name` of `storage`, or None if `storage` is not set."""
        if not self.storage:
            return None
        if "://" not in self.storage:
            return str(Path(self.storage).expanduser().resolve() / name)
        root, separator, query = self.storage.partition("?")
        return f"{root.rstrip('/')}/{name}{separator}{query}"

    @property
    def checkpoint_seconds(self) -> float:
        return parse_duration(self.checkpoint_every)

    @property
    def stall_seconds(self) -> float:
        return parse_duration(self.stall_after)


DEFAULT_LAUNCH = Launch()
SERVICES = ("storage", "tracking_uri", "database")
"""The options that may contain credentials. Each also has an environment variable, such as REIDSEARCH_DATABASE."""
