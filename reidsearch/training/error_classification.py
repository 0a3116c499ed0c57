"""Classification of a run's exceptions into configuration errors and infrastructure errors."""

import errno
import traceback
from pathlib import Path
from typing import Literal, NamedTuple, Self

import torch

from reidsearch.config.keys import FlatConfig
from reidsearch.errors import DivergenceError, UserError
from reidsearch.training.gpu_memory import is_caused_by_other_process
from reidsearch.utils.console import redact_credentials

_OUT_OF_MEMORY_PATTERNS = ("allocate memory", "out of memory", "alloc_failed", "bad_alloc")
_DISK_FULL_PATTERNS = ("no space left", "quota exceeded")
_GLOO_TRANSPORT_PATTERN = "gloo/transport/"
"""gloo raises a plain RuntimeError, which starts with its source file."""
_MAX_MESSAGE_LENGTH = 1000


class TrialError(NamedTuple):
    """The category of a run's failure, and a message without credentials."""

    kind: Literal["diverged", "error", "memory", "disk", "machine"]
    """The first two are caused by the configuration. `memory` may be caused by another process."""
    cause: str

    @property
    def is_config_error(self) -> bool:
        """Whether the failure is a result of the configuration, so that a retry would repeat it."""
        return self.kind in ("diverged", "error")


class WorkerError(Exception):
    """An exception in another process, as its classification `failure` and the source `location` that raised it."""

    def __init__(self, failure: TrialError, location: str = "a worker") -> None:
        super().__init__(failure, location)
        self.failure, self.location = failure, location

    @classmethod
    def from_exception(cls, error: Exception) -> Self:
        """Classify `error` in the process that raised it, which has its type and traceback."""
        return cls(classify_error(error), get_error_location(error))


def classify_error(error: Exception) -> TrialError:
    """Return the category and message of `error`. An unrecognised exception counts as a configuration error."""
    if isinstance(error, WorkerError):
        return error.failure
    message = redact_credentials(str(error))[:_MAX_MESSAGE_LENGTH]
    message_with_type = f"{type(error).__name__}: {message}"
    if isinstance(error, DivergenceError):
        return TrialError("diverged", message)
    if is_caused_by_other_process(message):
        return TrialError("machine", f"another process may hold this run's GPU memory: {message}")
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or _contains_any(message, _OUT_OF_MEMORY_PATTERNS):
        return TrialError("memory", f"out of memory: {message}")
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or _contains_any(message, _DISK_FULL_PATTERNS):
            return TrialError("disk", f"The disk is full ({message}). Free some space, then run the same command.")
        return TrialError("machine", message_with_type)
    if isinstance(error, torch.AcceleratorError):
        return TrialError("machine", message_with_type)
    if isinstance(error, torch.distributed.DistError) or _GLOO_TRANSPORT_PATTERN in message:
        return TrialError("machine", f"a worker was lost. {message_with_type}")
    return TrialError("error", message if isinstance(error, UserError) else message_with_type)


def _contains_any(message: str, patterns: tuple[str, ...]) -> bool:
    return any(pattern in message.lower() for pattern in patterns)


def get_error_location(error: Exception) -> str:
    """Return the file name and line number at which `error` was raised."""
    if isinstance(error, WorkerError):
        return error.location
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{Path(frame.filename).name}, line {frame.lineno}"


def get_memory_settings(config: FlatConfig) -> FlatConfig:
    """Return the entries of `config` that may affect memory use: all but floats, `train.steps` and `train.seed`."""
    ignored_keys = ("train.steps", "train.seed")
    return {key: value for key, value in config.items() if not isinstance(value, float) and key not in ignored_keys}
