"""The content of study.json: a study's definition, data and state."""

from typing import Any

from pydantic import Field

from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import SearchSpace
from reidsearch.config.sweep import Sweep
from reidsearch.migrations.formats import FORMAT
from reidsearch.records.base import Record
from reidsearch.study.automl_record import AutoRecord


class DataInfo(Record):
    """A data set of the study. `fingerprint` is a hash of its images and labels."""

    path: str | None
    name: str
    protocol: str
    real_people: bool
    fingerprint: str


class Confirmation(Record):
    """The result of rerunning the best trials on fresh seeds. Finalists are identified by trial number."""

    finalists: list[int]
    seeds: int
    searched: int
    """The number of trials that the search had at the time."""
    winner: int
    fingerprint: str
    validation: dict[int, list[int]]
    """For each finalist, the numbers of its runs in the `confirm` stage, seed by seed."""
    test: dict[int, list[int]]
    baseline: int = 0
    """The finalist that the others are compared with: the recipe, or the trial that `auto` selected."""
    final_run: int | None = None
    """In an `auto` study, the final run whose cost each rerun matched. None if the short trials were rerun."""


class LocalPoint(Record):
    """One value of a searched key. `config` has the winner's values for the other keys."""

    value: Any
    config: FlatConfig
    is_recipe: bool
    """Whether `value` is the recipe's."""


class LocalSweep(Record):
    """The plan and state of `sweep --around`, whose runs are the `around` stage."""

    winner: int
    """The number of the trial that the curves pass through."""
    winner_config: FlatConfig
    recipe_config: FlatConfig
    curves: dict[str, list[LocalPoint]]
    seeds: int
    runs: int = 0
    """The number of runs in the stage once the sweep is finished."""
    seconds: float = 0
    time_limit: float | None = None


class StudyMetadata(Record):
    """The content of study.json. A search has a `space`, and a sweep has a `sweep`."""

    format: int = FORMAT
    began_in_format: int = FORMAT
    """The format version whose defaults the study keeps."""
    id: str
    name: str
    space: SearchSpace | None = None
    sweep: Sweep | None = None
    auto: AutoRecord | None = None
    """Set for an `auto` study, which also has a `space` that contains all its trials."""
    data: list[DataInfo]
    files: dict[str, list[str]] = Field(default_factory=dict)
    """The content keys of plugins and local weights."""
    starts: list[FlatConfig] = Field(default_factory=list)
    """Warm-start points from an earlier study, which are tried directly after the recipe."""
    trials: int | None = None
    seeds: int = 1
    seconds: float = 0
    time_limit: float | None = None
    recorded: dict[str, int] = Field(default_factory=dict)
    """A lower bound on the number of trials in each stage, to detect a missing file."""
    services: dict[str, str] = Field(default_factory=dict)
    """The launch options that hold a URL or path, without credentials."""
    confirmation: Confirmation | None = None
    around: LocalSweep | None = None

    @property
    def kind(self) -> str:
        """The type of study, as it is named in messages."""
        return "run of auto" if self.auto else "search" if self.space else "sweep"

    @property
    def current_confirmation(self) -> Confirmation | None:
        """The confirmation. In an `auto` study, None unless it belongs to the delivered model."""
        if self.auto and self.confirmation:
            final_run = self.confirmation.final_run
            return self.confirmation if final_run is not None and final_run == self.auto.delivered_run else None
        return self.confirmation

    @property
    def metric(self) -> str:
        """The metric that trials are ranked by."""
        return self.space.strategy.metric if self.space else "mAP"
