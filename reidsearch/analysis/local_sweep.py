"""The curves and the ablation of `sweep --around`, as differences from the winner.

The winner was selected for its high scores, so the runs that selected it are in no difference. Every other finished
validation run of the study is used: as a point of a curve if its config is one, and otherwise for the pooled variance.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from reidsearch.analysis.intervals import NEGLIGIBLE_EFFECT, Estimate, Finding, add_identity_interval
from reidsearch.analysis.pooled_variance import PooledModel
from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import SearchSpace
from reidsearch.records import Trial, compute_run_key
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import LocalSweep, StudyMetadata


class PointResult(NamedTuple):
    """The result at one value of a searched key, with the other keys at the winner's values."""

    value: Any
    runs: list[Trial]
    """The complete and the diverged runs."""
    difference: Estimate | None
    """The score minus the winner's. None if it has not been measured."""
    is_significant: bool
    """Whether `difference` excludes zero after the Bonferroni correction for the points of its curve."""
    is_winner: bool
    is_recipe: bool

    @property
    def diverged_count(self) -> int:
        """The number of diverged runs, which are in no estimate."""
        return sum(run.state == "diverged" for run in self.runs)


@dataclass(frozen=True)
class LocalCurve:
    """The points of one searched key, in ascending order if its values are numbers."""

    key: str
    points: list[PointResult]

    @property
    def is_numeric(self) -> bool:
        """Whether every value is a number."""
        return all(type(point.value) in (int, float) for point in self.points)

    @property
    def measured_points(self) -> list[PointResult]:
        """The points that have a difference, including the winner's."""
        return [point for point in self.points if point.difference]

    @property
    def finding(self) -> Finding:
        """Whether the key matters. "no effect" needs every point to be measured, and to have a small bound."""
        if any(point.is_significant for point in self.points):
            return "matters"
        is_negligible = self.compute_effect_bound() < NEGLIGIBLE_EFFECT
        return "no effect" if is_negligible else "not enough evidence"

    def compute_effect_bound(self) -> float:
        """Return the largest absolute difference from the winner that any interval allows. It may be infinite."""
        return max(
            abs(point.difference.mean) + point.difference.half_width
            if point.difference and point.difference.half_width is not None and not point.diverged_count
            else math.inf
            for point in self.points
            if not point.is_winner
        )

    def find_best_point(self) -> PointResult:
        """Return the highest of the points that significantly beat the winner, or else the winner's point."""
        return max(
            (point for point in self.points if point.is_winner or (point.is_significant and not point.diverged_count)),
            key=lambda point: point.difference.mean if point.difference else 0,
        )

    def list_good_points(self) -> list[PointResult]:
        """Return the measured points that are not known to be worse than the best one, and that never diverged.

        A point is worse if the best point's mean is above its interval. On a numeric curve, the result is the
        contiguous range around the best point.
        """
        best_point = self.find_best_point()
        best_mean = best_point.difference.mean if best_point.difference else 0

        def is_good(point: PointResult) -> bool:
            if point is best_point or not point.difference or point.diverged_count:
                return point is best_point
            return point.difference.mean + (point.difference.half_width or 0) >= best_mean

        points = [point for point in self.points if point.difference or point.diverged_count or point is best_point]
        if not self.is_numeric:
            return list(filter(is_good, points))
        start = stop = points.index(best_point)
        while start > 0 and is_good(points[start - 1]):
            start -= 1
        while stop + 1 < len(points) and is_good(points[stop + 1]):
            stop += 1
        return points[start : stop + 1]


class LocalSweepResults:
    """The results of `plan`, a sweep around the winner of a search of `space`.

    Parameters
    ----------
    space
        The search space.
    plan
        The configs to compare.
    selection_runs
        The search's trials and the runs of `confirm`, which selected the winner.
    sweep_runs
        The runs of the `around` stage.
    """

    def __init__(
        self, space: SearchSpace, plan: LocalSweep, selection_runs: Iterable[Trial], sweep_runs: list[Trial]
    ) -> None:
        self.space, self.plan, self.metric = space, plan, space.strategy.metric
        self.finished_count = sum(run.state != "running" for run in sweep_runs)
        self._ignored_keys = {"train.seed", *space.paths}
        self._winner_key = self.compute_condition_key(plan.winner_config)
        self._runs: dict[Hashable, dict[int, Trial]] = defaultdict(dict)
        for is_selection, runs in ((True, selection_runs), (False, sweep_runs)):
            for run in runs:
                if run.split == "validation" and run.state in ("complete", "diverged"):
                    key: Hashable = self.compute_condition_key(run.config)
                    if is_selection and key == self._winner_key:
                        # The search's trial and confirm's runs have different biases, so they share no mean.
                        key = "selected", run.config["train.seed"] == space.base["train.seed"]
                    self._runs[key][run.config["train.seed"]] = run
        self.model = PooledModel({key: self._get_scores(key) for key in self._runs})

    def compute_condition_key(self, config: FlatConfig) -> str:
        """Return a key that is equal for flat configs that differ only in the seed and the locations of files."""
        return compute_run_key({key: config[key] for key in config.keys() - self._ignored_keys}, "")

    def get_runs(self, config: FlatConfig) -> dict[int, Trial]:
        """Return the complete and diverged runs of `config` by seed, except those that selected the winner."""
        return self._runs.get(self.compute_condition_key(config), {})

    @property
    def is_finished(self) -> bool:
        """Whether every planned run has finished."""
        return self.finished_count >= self.plan.runs

    def estimate_difference(self, config: FlatConfig, comparisons: int = 1) -> Estimate | None:
        """Estimate the score of `config` minus the winner's. None if no seeds connect their runs.

        The interval covers the seeds and the sample of identities, corrected for `comparisons` intervals.
        """
        key = self.compute_condition_key(config)
        estimate = self.model.estimate_difference(key, self._winner_key, comparisons)
        if not estimate or key == self._winner_key:
            return Estimate(0.0, None) if estimate else None
        runs, winner_runs = (
            [self._runs[name][seed] for seed in self._get_scores(name)] for name in (key, self._winner_key)
        )
        return add_identity_interval(estimate, *_pair_runs(runs, winner_runs), self.metric, comparisons)

    def estimate_total_gain(self) -> Estimate | None:
        """Estimate the winner's score minus the recipe's."""
        difference = self.estimate_difference(self.plan.recipe_config)
        return -difference if difference else None

    @cached_property
    def curves(self) -> list[LocalCurve]:
        """A curve for each searched key that takes effect in the winner."""
        curves = []
        for key, planned_points in self.plan.curves.items():
            points = []
            for point in planned_points:
                corrected = self.estimate_difference(point.config, comparisons=len(planned_points) - 1)
                result = PointResult(
                    value=point.value,
                    runs=list(self.get_runs(point.config).values()),
                    difference=self.estimate_difference(point.config),
                    is_significant=bool(corrected and corrected.excludes_zero),
                    is_winner=self.compute_condition_key(point.config) == self._winner_key,
                    is_recipe=point.is_recipe,
                )
                points.append(result)
            curves.append(LocalCurve(key, points))
        return curves

    def list_reverted_points(self) -> dict[str, PointResult]:
        """Return, for each key that the winner changed, the point that has the recipe's value."""
        return {
            curve.key: point
            for curve in self.curves
            for point in curve.points
            if point.is_recipe and not point.is_winner
        }

    def estimate_contributions(self) -> dict[str, Estimate]:
        """Estimate, for each measured change of the winner, the score that reverting it loses. Largest first."""
        losses = {key: -point.difference for key, point in self.list_reverted_points().items() if point.difference}
        return dict(sorted(losses.items(), key=lambda item: -item[1].mean))

    def _get_scores(self, condition_key: Hashable) -> dict[int, float]:
        runs = self._runs.get(condition_key, {})
        return {seed: run.get_score(self.metric) for seed, run in runs.items() if run.state == "complete"}


def load_local_sweep(
    directory: StudyDirectory, metadata: StudyMetadata, trials: list[Trial]
) -> LocalSweepResults | None:
    """Return the results of `sweep --around` on the search in `directory`, or None if it has not been started."""
    if not (metadata.space and metadata.around):
        return None
    selection_runs = trials + directory.load_trials("confirm")
    return LocalSweepResults(metadata.space, metadata.around, selection_runs, directory.load_trials("around"))


def _pair_runs(runs: list[Trial], other_runs: list[Trial]) -> tuple[list[Trial], list[Trial]]:
    """Return the runs of both lists that share a seed, or the first run of each if none do."""
    others_by_seed = {run.config["train.seed"]: run for run in other_runs}
    if paired_runs := [run for run in runs if run.config["train.seed"] in others_by_seed]:
        return paired_runs, [others_by_seed[run.config["train.seed"]] for run in paired_runs]
    return runs[:1], other_runs[:1]
