"""Results of training and evaluation, as they are stored and passed between processes."""

import json
from collections.abc import Container
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from reidsearch.config.keys import FlatConfig, drop_neutral_values, drop_prefixes
from reidsearch.migrations.formats import FORMAT
from reidsearch.migrations.models import upgrade_run
from reidsearch.migrations.trials import upgrade_progress, upgrade_trial
from reidsearch.records.base import Record
from reidsearch.records.calibration import Calibration
from reidsearch.utils.files import compute_content_key

METRICS = ("mAP", "mINP", "rank1", "rank5", "rank10")
PROXY = "proxy"
"""The name of the label-free score, which is the only score of images without identities."""

_NEAR_FRACTION = 0.8
"""The raw-pixel baseline is near a score if it reaches this fraction of the score's margin over chance."""

WORST_SCORE = 0.0
"""The score of a diverged run. Omitting the run would bias the mean of an unstable config upwards."""

TrialState = Literal["running", "complete", "pruned", "diverged", "failed"]


class Evaluation(Record):
    """Retrieval scores in percent, with the protocol that they were measured under."""

    scores: dict[str, float]
    cmc: list[float]
    queries: int
    skipped: int
    """The number of queries that have no true match, and are not scored."""
    protocol: str
    ap: str
    variant: str = "standard"
    without_rerank: dict[str, float] | None = None
    """The scores before re-ranking, if `scores` are re-ranked."""
    other_variants: dict[str, dict[str, float]] = Field(default_factory=dict)
    identities: int | None = None
    """The number of identities among the scored queries. Older records lack it, `chance` and `by_identity`."""
    chance: dict[str, float] | None = None
    """The expected mAP and rank1 of a random ranking."""
    by_identity: dict[str, list[float]] | None = None
    """Lists with one entry per identity: its number of `queries`, and their mean for each searchable metric."""
    fine_tuned: bool = False
    """Whether `untrained` scores are those of the model that the run started from."""
    labels: str = "identities"
    """The kind of labels that training used, as in `data.labels`."""
    known_individuals: bool = False
    before_refit: bool = False
    """Whether the saved model has since trained on the scored images."""
    merged_images: int = 0
    """The number of scored images that are represented by another image of their burst."""
    within_sequence: bool = False
    """Whether true matches are other frames of the query's track or sequence."""
    raw_pixels: dict[str, float] | None = None
    """The scores of 16×16 thumbnails. None for an embeddings file, and in older records."""

    def to_summary(self) -> FlatConfig:
        """Return the evaluation summary: a dict with the scores at its top level, as in metrics.json."""
        summary = self.scores | self.model_dump(exclude={"scores", "by_identity"}, exclude_defaults=True)
        return summary | ({"near_raw_pixels": bool(describe_near_raw_pixels(summary))} if self.raw_pixels else {})


class Throughput(Record):
    """The speed of a run at its latest evaluation."""

    seconds_per_step: float
    seconds_per_image: float
    """To embed it, without its horizontal flip."""


class Progress(Record):
    """The progress and results of one training run."""

    steps: int = 0
    skipped_steps: int = 0
    """How many of `steps` were skipped to meet a deadline. Only `auto` of release 0.3.0 skipped any."""
    refit_steps: int = 0
    """Extra steps, which included the images that were held out of `steps`."""
    images: int = 0
    seconds: float = 0
    curves: dict[str, list[tuple[int, float]]] = Field(default_factory=dict)
    """Step and mean value of each loss term."""
    history: list[tuple[int, dict[str, float]]] = Field(default_factory=list)
    """Step and scores of each evaluation."""
    final: Evaluation | None = None
    untrained: dict[str, float] | None = None
    """The scores of this run's backbone before training, without re-ranking."""
    latency: float | None = None
    """Milliseconds to embed one image."""
    calibration: Calibration | None = None
    """Set only for a run whose model is saved."""
    device: str = ""
    throughput: Throughput | None = None

    @classmethod
    def from_stored(cls, text: str) -> Self:
        """Parse the JSON `text` that a checkpoint of any format holds."""
        return cls.validate_stored(upgrade_progress(json.loads(text)), "A checkpoint")


class Trial(Record):
    """One run of a search, a sweep or a confirmation."""

    format: int = FORMAT
    number: int
    params: FlatConfig
    """The values that distinguish it from the other trials."""
    config: FlatConfig
    split: Literal["validation", "test"] = "validation"
    state: TrialState = "running"
    progress: Progress = Field(default_factory=Progress)
    cause: str | None = None
    spared_at: int | None = None
    """The step at which it would have been pruned, if it ran to completion to estimate the false-prune rate."""
    started: float = 0
    finished: float | None = None

    @classmethod
    def from_stored(cls, stored: FlatConfig, source: object = "A trial in the database") -> Self:
        """Upgrade and validate a `stored` trial. Raise UserError, naming `source`, if a later release wrote it."""
        return cls.validate_stored(upgrade_trial(stored, source), source)

    @property
    def key(self) -> str:
        """The run key, which is equal for trials that do the same work."""
        return compute_run_key(self.config, self.split)

    @property
    def metric(self) -> str:
        """The name of the primary score: `PROXY` if the trial was scored without labels, and otherwise mAP."""
        return get_primary_metric(self.progress.history[-1][1] if self.progress.history else {})

    def resolve_metric(self, metric: str) -> str:
        """Return a study's `metric`, or mAP in place of the proxy if this run was scored on a labelled test split."""
        return self.metric if metric == PROXY and self.progress.history else metric

    def get_value(self, metric: str) -> float | None:
        """Return the last `metric` score of a complete or pruned trial, or None for any other trial."""
        has_score = self.state in ("complete", "pruned") and self.progress.history
        return self.progress.history[-1][1][metric] if has_score else None

    def get_score(self, metric: str) -> float:
        """Return the last `metric` score, or WORST_SCORE if the trial diverged. Raise ValueError if it has neither."""
        value = WORST_SCORE if self.state == "diverged" else self.get_value(metric)
        if value is None:
            raise ValueError(f"Trial {self.number} has no score: its state is {self.state}.")
        return value


def get_primary_metric(scores: Container[str]) -> str:
    """Return `PROXY` if the `scores` or evaluation summary were measured without labels, and otherwise mAP."""
    return list_metrics(scores)[0]


def list_metrics(scores: Container[str]) -> tuple[str, ...]:
    """Return the names of the metrics in `scores` or an evaluation summary: `METRICS`, or only `PROXY`."""
    return (PROXY,) if PROXY in scores else METRICS


def read_run_record(directory: Path) -> FlatConfig | None:
    """Return the upgraded run.json of the model in `directory`, or None if it is missing or damaged."""
    try:
        return upgrade_run(json.loads((directory / "run.json").read_bytes()))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def describe_score_context(metric: str, summary: FlatConfig, untrained: dict[str, float] | None) -> str:
    """Return sentences that qualify a score: the size of the evaluation, its baselines and its caveats.

    Parameters
    ----------
    metric
        The metric whose baselines are stated.
    summary
        The result of `Evaluation.to_summary`.
    untrained
        The scores of the untrained backbone, if they were measured.
    """
    if PROXY in summary:
        baseline = f" It is {untrained[PROXY]:.2f} for the {get_baseline_name(summary)}." if untrained else ""
        return (
            f"The proxy is a label-free score on {summary['queries']:,} held-out images. It ranks models on the same "
            f"images, and is not an accuracy.{baseline}"
        )
    text = f"{summary['queries']:,} queries"
    if summary.get("identities"):
        kind = "known individuals" if summary.get("known_individuals") else "identities"
        text += f" of {summary['identities']:,} {kind}"
    if summary["skipped"]:
        text += f", and {summary['skipped']:,} skipped for having no true match"
    baselines = {
        "by chance": summary.get("chance"),
        f"for the {get_baseline_name(summary)}": untrained,
        "for raw pixels": summary.get("raw_pixels"),
    }
    if baseline_texts := [
        f"{scores[metric]:.2f} {name}" for name, scores in baselines.items() if scores and metric in scores
    ]:
        text += f". {metric} is {' and '.join(filter(None, [', '.join(baseline_texts[:-1]), baseline_texts[-1]]))}"
    sentences = [f"Scored on {text}."]
    if merged_images := summary.get("merged_images"):
        sentences.append(f"Each burst or track counts as one image, which excludes {merged_images:,} near-duplicates.")
    if summary.get("within_sequence"):
        sentences.append(
            "True matches are other frames of the query's track or sequence, so expect lower scores on new recordings."
        )
    return " ".join(filter(None, [*sentences, describe_near_raw_pixels(summary)]))


def describe_near_raw_pixels(summary: FlatConfig) -> str | None:
    """Return a warning if raw pixels nearly match the mAP or rank-1 of the evaluation `summary`, without re-ranking."""
    scores, raw_pixels, chance = (
        summary.get("without_rerank") or summary,
        summary.get("raw_pixels"),
        summary.get("chance"),
    )
    if not (raw_pixels and chance):
        return None
    for metric in ("mAP", "rank1"):
        if raw_pixels[metric] - chance[metric] >= _NEAR_FRACTION * (scores[metric] - chance[metric]):
            verb = "nearly match" if raw_pixels[metric] < scores[metric] else "match or beat"
            return (
                f"Raw 16×16 pixels {verb} this score ({metric} {raw_pixels[metric]:.2f} against {scores[metric]:.2f}), "
                f"so its {metric} says little about the model."
            )
    return None


def format_untrained_warning(metric: str, summary: FlatConfig, untrained: dict[str, float] | None) -> str | None:
    """Return a warning if `metric` in the evaluation `summary` does not exceed its value in the `untrained` scores.

    The score without re-ranking is compared, because the gain from re-ranking is not due to the model.
    """
    metric = PROXY if PROXY in summary else metric
    score = (summary.get("without_rerank") or summary)[metric]
    if not untrained or score > untrained[metric]:
        return None
    return f"no better than the {get_baseline_name(summary)} ({metric} {score:.2f} against {untrained[metric]:.2f})"


def get_baseline_name(summary: FlatConfig) -> str:
    """Return the name of the model that the `untrained` scores of the evaluation `summary` belong to."""
    return "model before fine-tuning" if summary.get("fine_tuned") else "untrained backbone"


def compute_run_key(config: FlatConfig, split: str) -> str:
    """Return a hash of the flat `config` and the scored `split`, which is equal for runs that do the same work."""
    return compute_content_key(
        [drop_neutral_values(drop_prefixes(config, "runtime.threads", "runtime.workers")), split]
    )


def format_params(params: FlatConfig) -> str:
    """Return `params` as one line of key=value pairs, with shortened keys and three significant digits."""

    def format_value(value: object) -> object:
        return f"{value:.3g}" if isinstance(value, float) else value

    return " ".join(
        f"{key.removeprefix('loss.').removeprefix('train.')}={format_value(value)}" for key, value in params.items()
    )
