"""Parameter importance, estimated only from scores that were measured at the same rung.

The complete trials are compared at the last rung. If some trials were pruned, all trials are also compared at the
last rung that every one of them reached. A diverged trial has no score, so it is in no estimate.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from reidsearch.analysis.intervals import NEGLIGIBLE_EFFECT, Finding
from reidsearch.analysis.regression import Regression, build_candidate_terms
from reidsearch.analysis.rungs import Rung
from reidsearch.config.space import Choice, Range, SearchSpace
from reidsearch.records import Trial

MIN_TRIALS = 6
_MIN_PEARSON_CORRELATION = 0.9
_MIN_GAIN_COUNT = 3
_SCHEDULE_KEYS = (
    "train.schedule",
    "train.warmup",
    "train.warmup_from",
    "train.milestones",
    "train.decay",
    "train.imprint",
)
"""These keys change early scores whether or not they change the final score."""


@dataclass(frozen=True)
class Effect:
    """The estimated effect of one searched parameter on the score."""

    key: str
    finding: Finding
    size: float | None = None
    """In percentage points: the range of the fitted score if it matters, or an upper bound if it has no effect."""
    rung: Rung | None = None
    """The rung at which `size` was measured."""


def find_shared_rung(space: SearchSpace, trials: list[Trial]) -> Rung:
    """Return the last rung of `space` that all the pruned `trials` reached, or the final rung if none was pruned."""
    evaluation_counts = (len(trial.progress.history) for trial in trials if trial.state == "pruned")
    return Rung(space.strategy, trials, min(evaluation_counts, default=space.strategy.evaluations))


def collect_scores(rung: Rung) -> list[tuple[Trial, float]]:
    """Return the complete and the pruned trials that have a score at `rung`, with that score."""
    return [(trial, score) for trial, score in rung.scored_trials if trial.state != "running"]


def find_diverged_values(space: SearchSpace, trials: list[Trial]) -> dict[str, list[Any]]:
    """Return, by key of `space`, the values at which `trials` only diverged.

    These are the choices that no scored trial has, and the numbers outside the interval of the scored trials' values.
    """

    def list_values(key: str, *states: str) -> list[Any]:
        params = (trial.params for trial in trials if trial.state in states and key in trial.params)
        return [values[key] for values in params if is_on_axis(space.search[key], values[key])]

    diverged_values: dict[str, list[Any]] = {}
    for key, dimension in space.search.items():
        scored = list_values(key, "complete", "pruned")
        for value in list_values(key, "diverged"):
            is_covered = (
                min(scored) <= value <= max(scored) if scored and isinstance(dimension, Range) else value in scored
            )
            if not is_covered and value not in diverged_values.setdefault(key, []):
                diverged_values[key].append(value)
    return diverged_values


def estimate_effects(space: SearchSpace, trials: list[Trial]) -> list[Effect]:
    """Estimate the effect of each searched key of `space` from `trials`. Those that matter come first, by size."""
    last_rung = Rung(space.strategy, trials, space.strategy.evaluations)
    shared_rung = find_shared_rung(space, trials)
    rungs = [last_rung] if shared_rung.is_last else [last_rung, shared_rung]
    fits = [(rung, _fit_regression(space, collect_scores(rung))) for rung in rungs]
    diverged_values = find_diverged_values(space, trials)
    effects = [_classify_effect(key, fits, may_diverge=key in diverged_values) for key in space.search]
    return sorted(effects, key=lambda effect: -effect.size if effect.finding == "matters" and effect.size else 0)


def _classify_effect(key: str, fits: list[tuple[Rung, Regression | None]], *, may_diverge: bool) -> Effect:
    """Classify `key`. "no effect" needs a bound at every rung in `fits`, so that the pruned trials count too.

    With `may_diverge`, some of its values have only diverged, so no bound holds over its whole range.
    """
    bound = max(fit.compute_effect_bound(key) if fit and key in fit.candidates else math.inf for _, fit in fits)
    if bound < NEGLIGIBLE_EFFECT and not may_diverge:
        return Effect(key, "no effect", bound, fits[0][0])
    for rung, fit in fits:
        if fit and key in fit.terms and (rung.is_last or (is_predictive_rung(rung) and key not in _SCHEDULE_KEYS)):
            return Effect(key, "matters", fit.compute_effect_size(key), rung)
    return Effect(key, "not enough evidence")


def is_predictive_rung(rung: Rung) -> bool:
    """Return whether the scores at `rung` predict the final scores well enough to estimate importance.

    Unlike `Rung.is_predictive`, this also accepts a high Pearson correlation: the order of the good trials may change,
    as long as the poor trials stay poor. Pruning restricts the range of the complete trials, which lowers their
    correlation. So it is also estimated for all trials at `rung`, assuming that their later gains vary as much as those
    of the complete trials.
    """
    if rung.is_predictive:
        return True
    if len(rung.score_pairs) < _MIN_GAIN_COUNT:
        return False
    early_scores, final_scores = np.transpose(rung.score_pairs)
    if rung.correlation is not None and np.corrcoef(early_scores, final_scores)[0, 1] > _MIN_PEARSON_CORRELATION:
        return True
    score_variance = np.var([score for _, score in rung.scored_trials], ddof=1)
    gain_variance = np.var(final_scores - early_scores, ddof=1)
    return bool(score_variance > _MIN_PEARSON_CORRELATION**2 * (score_variance + gain_variance))


def _fit_regression(space: SearchSpace, scored_trials: list[tuple[Trial, float]]) -> Regression | None:
    """Regress the scores on the searched parameters. Returns None with fewer than `MIN_TRIALS` trials."""
    if len(scored_trials) < MIN_TRIALS:
        return None
    trials = [trial for trial, _ in scored_trials]
    candidates, inactive_masks = {}, []
    for key, dimension in space.search.items():
        values = [trial.params.get(key) for trial in trials]
        is_active = np.array([key in trial.params and is_on_axis(dimension, trial.params[key]) for trial in trials])
        if not is_active.all():
            inactive_masks.append(~is_active)
        if is_active.any() and dimension.count > 1:
            candidates[key] = build_candidate_terms(dimension, values, is_active)
    # A mask that is collinear with a searched choice is part of that choice's effect.
    choice_columns = [terms[0].columns for key, terms in candidates.items() if isinstance(space.search[key], Choice)]
    design = np.column_stack([np.ones(len(trials)), *choice_columns])
    independent_masks = [
        mask
        for mask in inactive_masks
        if np.linalg.matrix_rank(np.column_stack([design, mask])) > np.linalg.matrix_rank(design)
    ]
    return Regression(np.array([score for _, score in scored_trials]), candidates, independent_masks)


def is_on_axis(dimension: Range | Choice, value: Any) -> bool:
    """Return whether `value` has a coordinate on the axis of `dimension`. A range's axis extends beyond its bounds."""
    if isinstance(dimension, Choice):
        return dimension.contains_value(value)
    return value is not None and (value > 0 or not dimension.log)
