"""The trial and time limits of a search."""

import time
from dataclasses import dataclass, field
from typing import Self

from reidsearch.config.durations import parse_duration
from reidsearch.config.space import SearchSpace, SpaceFile
from reidsearch.errors import UserError

DEFAULT_TRIALS = 20


@dataclass(frozen=True)
class SearchBudget:
    """Limits on the whole study, including earlier runs of it. The search ends when either is reached."""

    trials: int | None
    seconds: float | None
    note: str | None = None
    """A message for the user, if an option replaced a limit of the space file."""
    start_time: float = field(default_factory=time.monotonic)
    """The start of the command on the monotonic clock, so that start-up counts towards `seconds`."""

    @classmethod
    def from_limits(cls, space: SearchSpace, file: SpaceFile, trials: int | None, duration: str | None) -> Self:
        """Resolve the limits of a search. Raise UserError if one is not positive.

        Parameters
        ----------
        space
            The search space. Without any limit, a grid search runs its grid and the recipe.
        file
            The space file, whose limits apply only if `trials` and `duration` are both None.
        trials
            The value of `--trials`.
        duration
            The value of `--time`, such as "45m".
        """
        note = None
        if trials is None and duration is None:
            trials, duration = file.trials, file.time
            if not trials and not duration:
                trials = int(space.size) + 1 if file.sampler == "grid" else DEFAULT_TRIALS
        elif trials is None and file.trials:
            note = f"--time replaces the space's limit of {file.trials} trials. Add --trials {file.trials} to keep it."
        elif duration is None and file.time:
            note = f"--trials replaces the space's time limit of {file.time}. Add --time {file.time} to keep it."
        seconds = None if duration is None else parse_duration(duration)
        if trials is not None and trials < 1:
            raise UserError(f"--trials must be at least 1, got {trials}.")
        if seconds == 0:
            raise UserError(f"--time must be above 0, got {duration}.")
        return cls(trials, seconds, note)
