"""Wider search ranges for the parameters whose best value is near a bound."""

from collections.abc import Iterable
from typing import NamedTuple

from reidsearch.analysis.local_sweep import LocalCurve
from reidsearch.analysis.parameter_importance import estimate_effects
from reidsearch.config.keys import get_key_fields
from reidsearch.config.space import Range, SearchSpace
from reidsearch.errors import UserError
from reidsearch.records import Trial
from reidsearch.study.best_trial import rank_trials

EDGE_FRACTION = 0.05
"""A value within this fraction of its range from a bound is at the edge."""
_EXTENSION_FRACTIONS = (0.5, 0.25, 0.1)


class RangeSuggestion(NamedTuple):
    """A wider range for `key`, whose best value is at the edge of its current range or outside it."""

    key: str
    best_value: float
    current_range: Range
    suggested_range: Range


def suggest_ranges(space: SearchSpace, trials: list[Trial], curves: Iterable[LocalCurve] = ()) -> list[RangeSuggestion]:
    """Return a wider range for each key of `space` whose best value is at an edge, if there is evidence for it.

    For a key with a measured curve among `curves`, that value must significantly beat the winner. For any other key,
    the `trials` must show that it matters.
    """
    best_values = {}
    for best_trial in rank_trials(trials, space.strategy.metric)[:1]:
        keys = (effect.key for effect in estimate_effects(space, trials) if effect.finding == "matters")
        best_values = {key: best_trial.params.get(key) for key in keys}
    for curve in (curve for curve in curves if len(curve.measured_points) > 1):
        best_point = curve.find_best_point()
        best_values[curve.key] = None if best_point.is_winner else best_point.value
    suggestions = []
    for key, dimension in space.search.items():
        value = best_values.get(key)
        if value is not None and isinstance(dimension, Range) and (extended := extend_range(space, key, value)):
            suggestions.append(RangeSuggestion(key, value, dimension, extended))
    return suggestions


def extend_range(space: SearchSpace, key: str, value: float) -> Range | None:
    """Extend the range of `key` in `space` by half its width beyond `value`, or as far as the key's constraints allow.

    Returns None if `value` is not at the edge, or if no wider range is valid.
    """
    dimension = space.search[key]
    assert isinstance(dimension, Range)
    if (dimension.log and value <= 0) or EDGE_FRACTION < (position := dimension.to_position(value)) < 1 - EDGE_FRACTION:
        return None
    bound_name, direction = ("high", 1) if position > 0.5 else ("low", -1)
    edge = max(position, 1) if bound_name == "high" else min(position, 0)
    try:
        constraints = get_key_fields(space.base)[key].metadata
    except UserError:  # a plugin's file is absent, as in an anonymized copy, so no wider range can be validated
        return None
    limits = [getattr(constraint, name, None) for constraint in constraints for name in ("ge", "le")]
    preferred_bound, *fallback_bounds = (
        _round_bound(dimension, dimension.from_position(edge + direction * fraction))
        for fraction in _EXTENSION_FRACTIONS
    )
    exceeded_limits = [limit for limit in limits if limit is not None and direction * (preferred_bound - limit) > 0]
    for bound in [preferred_bound, *exceeded_limits, *fallback_bounds]:
        if direction * (bound - getattr(dimension, bound_name)) <= 0:
            continue
        try:
            extended = Range.model_validate(dimension.model_dump() | {bound_name: bound})
            space.find_effective_config(key, extended.cast_value(bound))
        except (UserError, ValueError):
            continue
        return extended
    return None


def _round_bound(dimension: Range, value: float) -> float:
    """Round `value` to the step of `dimension`, or to two significant digits if it is continuous."""
    if step := dimension.step or dimension.integer:
        return dimension.cast_value(dimension.low + step * round((value - dimension.low) / step))
    return float(f"{value:.2g}")
