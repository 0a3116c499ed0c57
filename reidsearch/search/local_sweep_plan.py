"""The configs of `sweep --around`, and the order in which they run."""

import math
from contextlib import suppress
from typing import Any

from reidsearch.analysis.local_sweep import LocalCurve, LocalSweepResults, PointResult
from reidsearch.analysis.parameter_importance import estimate_effects, is_on_axis
from reidsearch.analysis.range_suggestions import extend_range
from reidsearch.config.keys import FlatConfig, get_effective_values
from reidsearch.config.space import Choice, ConfigValidator, Range, SearchSpace
from reidsearch.errors import UserError
from reidsearch.records import Trial
from reidsearch.search.suggesters import TrialRequest, TrialSuggester, compute_training_key
from reidsearch.study.metadata import LocalPoint, LocalSweep

_GRID_POSITIONS = (0, 0.25, 0.5, 0.75, 1)
_MIN_POSITION_GAP = 0.12
"""An inner grid value is omitted within this fraction of the range from the winner's or the recipe's value."""
_SEED_OFFSET = 2001
"""Above the seeds of `confirm`, so that no run of the sweep ever takes part in selecting a winner."""
_MIN_ABLATION_SEEDS = 2
_NO_EFFECT_WEIGHT = 0.1
"""The factor on the priority of a key that the search has shown to have no effect."""


def plan_local_sweep(
    space: SearchSpace, winner: Trial, recipe: Trial, seed_count: int, validate: ConfigValidator
) -> LocalSweep:
    """Return a curve for each key of `space` that takes effect in `winner`, with the other keys at its values.

    Each curve includes the value of the trial `recipe`, which makes the ablation. A value is omitted if its config is
    invalid or `validate` rejects it. Every point is to be run on `seed_count` seeds.
    """
    winner_values = {key: winner.config[key] for key in (*space.search, *winner.params) if key in winner.config}
    curves = {}
    for key in winner_values:
        recipe_value = recipe.config.get(key, space.base[key])
        points = []
        for value in _list_curve_values(space, key, winner_values[key], recipe_value):
            with suppress(UserError):
                validate(config := space.build_config(winner_values | {key: value}))
                values = winner.config if value == winner_values[key] else get_effective_values(config)
                points.append(LocalPoint(value=value, config=values, is_recipe=value == recipe_value))
        if len(points) > 1:
            curves[key] = points
    return LocalSweep(
        winner=winner.number, winner_config=winner.config, recipe_config=recipe.config, curves=curves, seeds=seed_count
    )


def _list_curve_values(space: SearchSpace, key: str, winner_value: Any, recipe_value: Any) -> list[Any]:
    """Return both values and every choice of `key`, or a grid over its range that extends past a winner at its edge."""
    dimension = space.search.get(key)  # None for a key that has left the space since the winner ran
    candidates = [winner_value, recipe_value]
    if isinstance(dimension, Choice):
        candidates = dimension.values + candidates
    elif dimension:
        positions = [dimension.to_position(value) for value in candidates if is_on_axis(dimension, value)]
        for position in _GRID_POSITIONS:
            value = dimension.from_position(position)
            if position in (0, 1):
                candidates.append(dimension.clamp_value(dimension.high if position else dimension.low))
            elif all(abs(position - other) >= _MIN_POSITION_GAP for other in positions):
                is_narrow = dimension.high - dimension.low < abs(value) / 2
                candidates.append(dimension.clamp_value(float(f"{value:.{4 if is_narrow else 2}g}")))
        if winner_value is not None and (extended := extend_range(space, key, winner_value)):
            candidates += extended.samples
    values = [value for index, value in enumerate(candidates) if value not in candidates[:index]]
    return sorted(values) if all(type(value) in (int, float) for value in values) else values


class LocalSweepSuggester(TrialSuggester):
    """Suggest the missing runs of `plan`, the most informative first, so that a time limit cuts off the least.

    The ablation runs first, on two seeds. Then each curve point gets one run, starting with those furthest from any
    measured value of their key. Further seeds go first to the points whose interval most straddles zero.

    Parameters
    ----------
    space
        The search space.
    plan
        The configs to run.
    trials
        The search's trials.
    confirmation_runs
        The runs of the `confirm` stage.
    runs
        The runs of the `around` stage, a list that the store keeps extending.
    """

    def __init__(
        self,
        space: SearchSpace,
        plan: LocalSweep,
        trials: list[Trial],
        confirmation_runs: list[Trial],
        runs: list[Trial],
    ) -> None:
        self.space, self.plan, self.runs = space, plan, runs
        self._selection_runs = trials + confirmation_runs
        self._inert_keys = {effect.key for effect in estimate_effects(space, trials) if effect.finding == "no effect"}
        results = self._compute_results()
        self._seeds = range(start := space.base["train.seed"] + _SEED_OFFSET, start + plan.seeds)
        started_runs = {
            (results.compute_condition_key(run.config), run.config["train.seed"])
            for run in runs
            if run.state != "failed"
        }
        # An earlier run replaces a fresh one only if the recipe's run on its seed connects it to the winner.
        reusable_seeds = {
            seed
            for seed, run in results.get_runs(plan.recipe_config).items()
            if run.state == "complete" and seed not in self._seeds
        }
        ablation = [({"trial": plan.winner}, plan.winner_config), ({"trial": 0}, plan.recipe_config)]
        others: list[tuple[FlatConfig, FlatConfig]] = []
        for key, points in plan.curves.items():
            for point in points:
                (ablation if point.is_recipe else others).append(({key: point.value}, point.config))
        self._ablation_keys = list(dict.fromkeys(results.compute_condition_key(config) for _, config in ablation))
        self._pending: dict[str, list[TrialRequest]] = {}
        """The requests that have not been suggested yet, by condition key and in order of seed."""
        self.reused_count = 0
        for params, config in ablation + others:
            if (condition_key := results.compute_condition_key(config)) in self._pending:
                continue
            is_ablation = condition_key in self._ablation_keys
            reused_count = 0 if is_ablation else min(plan.seeds, len(reusable_seeds & results.get_runs(config).keys()))
            self.reused_count += reused_count
            values = space.relocate_paths(config) | {"runtime.threads": space.base["runtime.threads"]}
            self._pending[condition_key] = [
                TrialRequest.from_values(params | {"seed": seed}, values | {"train.seed": seed}, "validation")
                for seed in self._seeds[: plan.seeds - reused_count]
                if (condition_key, seed) not in started_runs
            ]
        requests = self.list_pending_requests()
        self.total = len(runs) + len(requests)
        training_keys = {compute_training_key(request.values, request.split) for request in requests}
        self.shares_training = len(training_keys) < len(requests)

    def list_pending_requests(self) -> list[TrialRequest]:
        """Return the requests that have not been suggested yet."""
        return [request for requests in self._pending.values() for request in requests]

    def ask(self) -> TrialRequest | None:
        ablation_queues = [self._pending[key] for key in self._ablation_keys if self._pending[key]]
        queue = min(ablation_queues, key=self._get_repeat, default=None)
        if queue and self._get_repeat(queue) < _MIN_ABLATION_SEEDS:
            return queue.pop(0)
        if not (curve_queue := self._select_curve_queue()):
            return queue.pop(0) if queue else None
        # A run on a new seed is informative only once the winner has run on it.
        for key in self._ablation_keys[:2]:
            if self._pending[key] and self._get_repeat(self._pending[key]) <= self._get_repeat(curve_queue):
                return self._pending[key].pop(0)
        return curve_queue.pop(0)

    def _compute_results(self) -> LocalSweepResults:
        return LocalSweepResults(self.space, self.plan, self._selection_runs, self.runs)

    def _get_repeat(self, queue: list[TrialRequest]) -> int:
        """Return the index of the seed of the next request in `queue`."""
        return self._seeds.index(queue[0].config.train.seed)

    def _select_curve_queue(self) -> list[TrialRequest] | None:
        """Return the pending requests of the most uncertain curve point, or None if no point has any."""
        results, candidates = self._compute_results(), []
        for curve in results.curves:
            queues = [
                self._pending[results.compute_condition_key(point.config)] for point in self.plan.curves[curve.key]
            ]
            started_counts = [self.plan.seeds - len(queue) for queue in queues]
            started_values = [point.value for point, count in zip(curve.points, started_counts, strict=True) if count]
            for point, queue, count in zip(curve.points, queues, started_counts, strict=True):
                if queue and not point.is_winner:
                    uncertainty = (
                        _compute_ambiguity(point) if count else self._compute_gap(curve, point, started_values)
                    )
                    weight = _NO_EFFECT_WEIGHT if curve.key in self._inert_keys else 1
                    candidates.append(((not count, weight * uncertainty), queue))
        return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

    def _compute_gap(self, curve: LocalCurve, point: PointResult, started_values: list[Any]) -> float:
        """Return the distance from `point` to the nearest of `started_values`, as a fraction of the key's range."""
        dimension = self.space.search.get(curve.key)
        if not isinstance(dimension, Range) or not is_on_axis(dimension, point.value):
            return 1.0
        positions = (dimension.to_position(value) for value in started_values if is_on_axis(dimension, value))
        return min((abs(dimension.to_position(point.value) - position) for position in positions), default=1.0)


def _compute_ambiguity(point: PointResult) -> float:
    """Return the half-width of the point's interval, discounted by the distance of its mean from zero."""
    if not point.difference or not (half_width := point.difference.half_width):
        return 0.0
    return half_width * math.exp(-abs(point.difference.mean) / half_width)
