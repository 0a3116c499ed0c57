"""The arguments of `auto`: the data, the user's overrides and the time budget. This module is quick to import."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from reidsearch.config.durations import parse_duration
from reidsearch.config.keys import FlatConfig, check_known_keys, drop_prefixes, nest_config, parse_model
from reidsearch.config.recipes import resolve_overrides
from reidsearch.config.schema import DataConfig
from reidsearch.errors import UserError
from reidsearch.study.automl_record import MAX_LATENCY_KEY

MIN_SECONDS = 30
_MIN_CLOSING_SECONDS, _MAX_CLOSING_FRACTION = 7, 0.2
_RESERVED_KEYS = ("train.steps", "train.schedule", "train.refit_steps", "data.hold_out_validation")


@dataclass
class TimeBudget:
    """A study's time budget in seconds, summed over all the commands that work on it."""

    limit: float
    since: float = field(default_factory=time.monotonic)
    previous_seconds: float = 0
    closing_seconds: float = field(default_factory=lambda: _MIN_CLOSING_SECONDS)
    """The time that is reserved for writing the model and the report."""

    @classmethod
    def from_duration(cls, duration: str) -> Self:
        if (limit := parse_duration(duration)) < MIN_SECONDS:
            raise UserError(f"--time must be at least {MIN_SECONDS}s, got {duration}. Start-up and shutdown take 15 s.")
        return cls(limit)

    def reserve_closing_time(self) -> None:
        """Reserve as long as this command's start-up has taken, since a busy machine slows both alike."""
        startup_seconds = min(time.monotonic() - self.since, _MAX_CLOSING_FRACTION * self.limit)
        self.closing_seconds = max(self.closing_seconds, startup_seconds)

    @property
    def elapsed_seconds(self) -> float:
        return self.previous_seconds + time.monotonic() - self.since

    @property
    def remaining_seconds(self) -> float:
        """Seconds left for training, at least 1."""
        return max(1, self.limit - self.closing_seconds - self.elapsed_seconds)


def load_request(
    data: str | Path, overrides: FlatConfig | None, max_latency: float | None
) -> tuple[DataConfig, FlatConfig]:
    """Validate the arguments. Return the data config, and the flat overrides with `max_latency` (ms) among them."""
    values = resolve_overrides(overrides, data)
    check_known_keys(values, values)
    if reserved_keys := [key for key in _RESERVED_KEYS if key in values]:
        raise UserError(f"auto chooses {reserved_keys[0]}, to fit --time. To set it, use `search` or `train`.")
    if max_latency is not None and not 0 < max_latency < math.inf:
        raise UserError(f"{MAX_LATENCY_KEY} must be above 0 milliseconds, got {max_latency:g}.")
    data_config = parse_model(DataConfig, nest_config(values)["data"], "data.")
    return data_config, drop_prefixes(values, "data.path") | ({MAX_LATENCY_KEY: max_latency} if max_latency else {})
