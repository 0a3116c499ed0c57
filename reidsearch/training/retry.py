"""The retry policy for infrastructure errors, shared by `train` and the trials of a search."""

from dataclasses import dataclass

MAX_ATTEMPTS = 3
"""The maximum number of consecutive infrastructure errors in a run that makes no progress between them."""
INITIAL_DELAY_SECONDS = 1.0
_BACKOFF_FACTOR = 4.0


@dataclass
class RetryCounter:
    """Count the consecutive failures of one run, with exponential backoff. Progress resets the count."""

    failure_count: int = 0
    max_step: int = 0

    def record_progress(self, step: int) -> None:
        """Reset the failure count if `step` exceeds every step that the run has reached before."""
        if step > self.max_step:
            self.max_step, self.failure_count = step, 0

    def record_failure(self) -> None:
        """Count one failed attempt."""
        self.failure_count += 1

    @property
    def is_exhausted(self) -> bool:
        """Whether the run has failed `MAX_ATTEMPTS` times without progress."""
        return self.failure_count >= MAX_ATTEMPTS

    @property
    def delay_seconds(self) -> float:
        """The delay before the next attempt."""
        return INITIAL_DELAY_SECONDS * _BACKOFF_FACTOR ** (self.failure_count - 1)
