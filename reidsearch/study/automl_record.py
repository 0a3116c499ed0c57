"""The records of an `auto` study besides its trials."""

from typing import Literal

from pydantic import Field

from reidsearch.config.keys import FlatConfig, drop_prefixes
from reidsearch.config.space import SearchSpace
from reidsearch.records import Trial, compute_run_key
from reidsearch.records.base import Record

MODEL_DIRECTORY = "model"
"""The subdirectory of a study that holds the delivered model."""
ARCHIVE_DIRECTORY = "models"
"""The subdirectory of a study that holds the models that were replaced or lost a comparison."""
MAX_LATENCY_KEY = "--max-latency"
"""The key of the latency limit among the stored overrides."""
_CANDIDATE_KEYS = ("model.backbone", "model.weights_member", "input.size", "train.schedule")


class DatasetSummary(Record):
    """The counts of the training and validation images and their identities, and their typical size in pixels."""

    images: int
    identities: int
    validation_identities: int
    height: int
    width: int
    labels: str = "identities"
    """The value of `data.labels`. Without identities, the counts are of tracks or of distinct images."""


class Candidate(Record):
    """A recipe adapted to the data, with its search space. Its `train.steps` are those of the first rung."""

    space: SearchSpace
    latency: float | None = None
    """Milliseconds to embed one image. It is measured only under a latency limit."""
    seconds_per_step: float | None = None
    """As its latest trial measured."""

    @property
    def name(self) -> str:
        return format_network_name(self.space.base)

    def contains_config(self, config: FlatConfig) -> bool:
        """Return whether the flat `config` has this candidate's network, input size and schedule."""
        return all(config.get(key) == self.space.base.get(key) for key in _CANDIDATE_KEYS)


class SkippedCandidate(Record):
    """A recipe that is not tried: it cannot be downloaded, conflicts with the overrides, or exceeds a limit."""

    name: str
    reason: Literal["download", "overrides", "time", "latency"]
    latency: float | None = None


class Selection(Record):
    """The trials whose networks make up a model, and its validation score."""

    trials: list[int]
    weights: list[float]
    score: float


class RefitDecision(Record):
    """The selection at the end of the search in a time budget of `time_limit` seconds."""

    selection: Selection
    time_limit: float
    flips_at_test: bool
    is_finished: bool = False


class ModelRecord(Record):
    """A model that was delivered or archived."""

    run: int
    """Its number in the `final` stage."""
    config: FlatConfig
    selection: Selection
    test_fingerprint: str | None = None
    """The fingerprint of the data, including the test images, if the model was scored on them."""
    is_interim: bool = False
    """Whether it was delivered during the search, and so has neither a refit nor a test score."""
    accepted: bool = True
    """Whether it was chosen for `model/`."""
    pending: bool = False
    """Whether it has yet to be moved to `model/`."""
    incumbent_run: int | None = None
    """The model that it was compared with."""
    archive_directory: str | None = None
    """Relative to the study: the directory of the model that it replaced, or of this model if it was rejected."""
    user_calibration: Literal["repeated", "not repeated"] | None = None
    """Set if the model that it replaced had a threshold from `calibrate`."""
    notes: list[str] = Field(default_factory=list)
    """The sentences with which release 0.3.0 explained its model."""


class AutoRecord(Record):
    """The request, plan and decisions of an `auto` study."""

    overrides: FlatConfig
    """The user's settings and latency limit, which must be equal when the study is resumed."""
    dataset: DatasetSummary | None = None
    candidates: list[Candidate] = Field(default_factory=list)
    """Those of one plan are in order of strength. A longer time budget can append more."""
    skipped: list[SkippedCandidate] = Field(default_factory=list)
    on_gpu: bool = False
    decision: RefitDecision | None = None
    models: list[ModelRecord] = Field(default_factory=list)
    delivered_run: int | None = None
    """The run of the `final` stage whose model is in `model/`."""
    notes: list[str] = Field(default_factory=list)
    """The sentences with which release 0.3.0 explained its plan."""

    def get_candidate(self, config: FlatConfig) -> Candidate:
        """Return the candidate that the flat `config` of a trial or of an ensemble's member belongs to."""
        return next(candidate for candidate in self.candidates if candidate.contains_config(config))

    def get_model(self, run: int | None) -> ModelRecord | None:
        """Return the record of the model of `run` in the `final` stage."""
        return next((record for record in self.models if record.run == run), None)

    @property
    def delivered(self) -> ModelRecord | None:
        """The record of the model in `model/`."""
        return self.get_model(self.delivered_run)

    @property
    def is_finished(self) -> bool:
        """Whether the last time budget has ended in a model that has a test score."""
        if self.decision:
            return self.decision.is_finished
        return bool(self.delivered and not self.dataset)  # as release 0.3.0 left it


def format_network_name(config: FlatConfig) -> str:
    """Return the backbone and the input size of the flat `config`."""
    return "{} at {}×{}".format(config["model.backbone"], *config["input.size"])


def compute_setting_key(trial: Trial) -> str:
    """Return a key that is equal for trials that differ only in their step counts."""
    return compute_run_key(drop_prefixes(trial.config, "train.steps", "train.refit_steps"), trial.split)
