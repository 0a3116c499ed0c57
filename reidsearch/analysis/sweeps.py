"""The scores of a sweep's curves and variants, and the significance of their differences."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from reidsearch.analysis.bootstrap import bootstrap_identity_interval
from reidsearch.analysis.intervals import (
    NEGLIGIBLE_EFFECT,
    Estimate,
    Finding,
    add_identity_interval,
    estimate_mean,
    estimate_paired_gain,
)
from reidsearch.analysis.pooled_variance import PooledModel
from reidsearch.config.keys import FlatConfig, drop_prefixes
from reidsearch.config.sweep import VARIANTS_GROUP
from reidsearch.records import WORST_SCORE, Trial, compute_run_key
from reidsearch.study.metadata import StudyMetadata
from reidsearch.study.sweep_runs import SweepRuns

WITHOUT_RERANK = "without_rerank"


class ScoreKey(NamedTuple):
    """One of the scores that a run records."""

    metric: str
    variant: str | None = None
    """`WITHOUT_RERANK`, or the name of another evaluation variant. None for the run's main evaluation."""


PRIMARY_SCORE = ScoreKey("mAP")


@dataclass(frozen=True)
class SweepRow:
    """The runs of one point of a curve, or of one variant."""

    label: Any
    """The parameter's value, or the variant's name."""
    selected_params: list[FlatConfig]
    """For each repeat, the `best_of` value that was selected on validation. Empty if there was no choice."""
    runs: dict[int, Trial]
    """The finished runs, by repeat."""
    published_scores: dict[str, float]

    @property
    def diverged_count(self) -> int:
        """The number of diverged runs."""
        return sum(run.state == "diverged" for run in self.runs.values())

    def get_scores(self, key: ScoreKey = PRIMARY_SCORE) -> dict[int, float]:
        """Return the score `key` by repeat, with `WORST_SCORE` for a diverged run. Empty if it was not measured."""
        run_scores = {repeat: _collect_run_scores(run) for repeat, run in self.runs.items()}
        if key != PRIMARY_SCORE and not any(key in scores for scores in run_scores.values()):
            return {}
        return {repeat: scores.get(key, WORST_SCORE) for repeat, scores in run_scores.items()}


class CurveEffect(NamedTuple):
    """The effect of a curve's parameter on mAP, in percentage points."""

    finding: Finding
    size: float
    """The best point's mean minus the worst point's."""
    half_width: float


@dataclass(frozen=True)
class SweepGroup:
    """One curve, or the table of variants, on one data set."""

    key: str
    """The curve's config key, or `VARIANTS_GROUP`."""
    data_name: str
    split: str
    protocol: str
    ap: str
    rows: list[SweepRow]
    pooled_rows: list[SweepRow] = field(default_factory=list)
    """The rows over which the seed variance is pooled, which may belong to other groups too."""
    _models: dict[ScoreKey, PooledModel] = field(default_factory=dict, repr=False)

    @property
    def is_curve(self) -> bool:
        """Whether the rows are values of one parameter, as opposed to named variants."""
        return self.key != VARIANTS_GROUP

    @property
    def runs(self) -> list[Trial]:
        """The finished runs of all rows."""
        return [run for row in self.rows for run in row.runs.values()]

    @property
    def shared_repeats(self) -> list[int]:
        """The repeats that are finished in every row that has runs."""
        repeats = [set(row.runs) for row in self.rows if row.runs]
        return sorted(set.intersection(*repeats)) if repeats else []

    def list_score_keys(self) -> list[ScoreKey]:
        """Return `PRIMARY_SCORE`, then every other score that some run has."""
        return list(dict.fromkeys([PRIMARY_SCORE, *(key for run in self.runs for key in _collect_run_scores(run))]))

    def get_score_matrix(self) -> tuple[list[SweepRow], np.ndarray]:
        """Return the rows that have runs and never diverged, and their mAP of shape [rows, shared repeats]."""
        rows, repeats = [row for row in self.rows if row.runs and not row.diverged_count], self.shared_repeats
        scores = [[row.get_scores()[repeat] for repeat in repeats] for row in rows]
        return rows, np.array(scores).reshape(len(rows), len(repeats))

    def get_pooled_model(self, key: ScoreKey = PRIMARY_SCORE) -> PooledModel:
        """Return the model of the score `key` of `pooled_rows`, fitting it on first use."""
        if key not in self._models:
            self._models[key] = PooledModel({index: row.get_scores(key) for index, row in enumerate(self.pooled_rows)})
        return self._models[key]

    def estimate_score(self, row: SweepRow, key: ScoreKey = PRIMARY_SCORE) -> Estimate | None:
        """Estimate the mean score `key` of `row`, or return None if it was not measured.

        The interval uses the pooled variance, so it excludes the offset that a seed gives to every row. If `row` has
        diverged or there is nothing to pool, it is Student's interval over the row's own seeds.
        """
        if not (scores := list(row.get_scores(key).values())):
            return None
        estimate, half_width = estimate_mean(scores), self.get_pooled_model(key).compute_half_width(1 / len(scores))
        return estimate if half_width is None or row.diverged_count else Estimate(estimate.mean, half_width)

    def estimate_gain(self, row: SweepRow) -> Estimate | None:
        """Estimate the mAP of `row` minus the first row's, paired by seed. None for the first row, or without pairs."""
        runs, baseline_runs = _match_runs_by_repeat(row, self.rows[0])
        if not runs or row is self.rows[0]:
            return None
        comparisons = len(self.rows) - 1
        gain = estimate_paired_gain(runs, baseline_runs, "mAP", comparisons)
        half_width = self.get_pooled_model().compute_half_width(2 / len(runs), comparisons)
        if half_width is None or row.diverged_count or self.rows[0].diverged_count:
            return gain
        return add_identity_interval(Estimate(gain.mean, half_width), runs, baseline_runs, "mAP", comparisons)

    def estimate_curve_effect(self) -> CurveEffect | None:
        """Test whether the points of the curve differ. None with fewer than two points or no pooled variance."""
        rows, scores = self.get_score_matrix()
        model = self.get_pooled_model()
        if (
            len(rows) < 2
            or not scores.size
            or (seed_half_width := model.compute_half_width(2 / scores.shape[1])) is None
        ):
            return None
        means = scores.mean(1)
        best_runs, worst_runs = _match_runs_by_repeat(rows[means.argmax()], rows[means.argmin()])
        identity_half_width = bootstrap_identity_interval(best_runs, worst_runs, "mAP", math.comb(len(rows), 2))
        size = float(np.ptp(means))
        half_width = math.hypot(seed_half_width, identity_half_width or 0)
        if model.has_significant_differences(scores) and size > half_width:
            return CurveEffect("matters", size, half_width)
        is_negligible = size + half_width < NEGLIGIBLE_EFFECT
        return CurveEffect("no effect" if is_negligible else "not enough evidence", size, half_width)

    def find_best_row_at_edge(self) -> tuple[SweepRow, bool] | None:
        """Return the best row of a numeric curve if its value is an extreme, and whether that is the largest value.

        Returns None if the points do not differ significantly, and on the test split, whose scores select nothing.
        """
        rows, scores = self.get_score_matrix()
        labels = [row.label for row in self.rows if row.runs]
        is_numeric = all(type(label) in (int, float) for label in labels)
        if not (self.split == "validation" and self.is_curve and is_numeric):
            return None
        if not self.get_pooled_model().has_significant_differences(scores):
            return None
        best_row = rows[scores.mean(1).argmax()]
        return (best_row, best_row.label == max(labels)) if best_row.label in (min(labels), max(labels)) else None


def build_groups(metadata: StudyMetadata, trials: list[Trial]) -> list[SweepGroup]:
    """Group the finished `trials` of the sweep in `metadata` by data set, curve and AP formula."""
    assert metadata.sweep
    sweep_runs = SweepRuns(metadata.sweep, metadata.seeds, trials)
    split = metadata.sweep.split
    groups: dict[tuple[object, ...], SweepGroup] = {}
    for condition in metadata.sweep.conditions:
        data = next(data for data in metadata.data if data.path == condition.data)
        ap = condition.options[0].config["test.ap"]
        options = sweep_runs.select_options(condition)
        runs = {repeat: run for repeat, option in options.items() if (run := sweep_runs.get_run(option, repeat, split))}
        selected_params = []
        if len(condition.options) > 1:  # the `best_of` key is the last of an option's params
            selected_params = [dict([list(option.params.items())[-1]]) for option in options.values()]
        row = SweepRow(condition.label, selected_params, runs, condition.published.get(data.name, {}))
        empty_group = SweepGroup(condition.group, data.name, split, data.protocol, ap, [])
        groups.setdefault((condition.data, condition.group, ap), empty_group).rows.append(row)
    for group in groups.values():
        group.pooled_rows.extend(_select_pooled_rows(group, list(groups.values())))
    return list(groups.values())


def _select_pooled_rows(group: SweepGroup, groups: list[SweepGroup]) -> list[SweepRow]:
    """Return the rows of `groups` that estimate the seed variance of `group`: one for each trained config on its data.

    Rows that differ only in re-ranking share their models and vary far less, so a group of those is pooled alone.
    """

    def index_rows(rows: list[SweepRow], *ignored_prefixes: str) -> dict[str, SweepRow]:
        stable_rows = (row for row in rows if row.runs and not row.diverged_count)
        prefixes = ("train.seed", "data.fold", *ignored_prefixes)
        return {
            compute_run_key(drop_prefixes(row.runs[min(row.runs)].config, *prefixes), ""): row for row in stable_rows
        }

    if len(index_rows(group.rows, "rerank.")) == 1 and len(own_rows := index_rows(group.rows)) > 1:
        return list(own_rows.values())
    peers = (other for other in groups if (other.data_name, other.ap) == (group.data_name, group.ap))
    return list(index_rows([row for other in (*peers, group) for row in other.rows], "rerank.").values())


def _match_runs_by_repeat(row: SweepRow, other_row: SweepRow) -> tuple[list[Trial], list[Trial]]:
    repeats = sorted(row.runs.keys() & other_row.runs.keys())
    return [row.runs[repeat] for repeat in repeats], [other_row.runs[repeat] for repeat in repeats]


def _collect_run_scores(run: Trial) -> dict[ScoreKey, float]:
    """Return the scores of `run` that a sweep tabulates, or nothing unless it is complete."""
    if not (final := run.progress.final) or run.state != "complete":
        return {}
    scores = {ScoreKey(metric): final.scores[metric] for metric in ("mAP", "rank1", "mINP")}
    for variant, variant_scores in ({WITHOUT_RERANK: final.without_rerank or {}} | final.other_variants).items():
        if variant_scores:
            scores |= {ScoreKey(metric, variant): variant_scores[metric] for metric in ("mAP", "rank1")}
    return scores
