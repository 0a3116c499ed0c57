"""The wording of parameter effects and range suggestions. `status` uses it too, so it imports no plotting library."""

import math

from reidsearch.analysis.parameter_importance import Effect, find_diverged_values
from reidsearch.analysis.range_suggestions import RangeSuggestion
from reidsearch.analysis.rungs import Rung
from reidsearch.config.space import Range, SearchSpace
from reidsearch.records import Trial


def format_rung(rung: Rung) -> str:
    """Format `rung` as a percentage of the training steps."""
    return f"{rung.step_fraction:.0%}"


def format_upper_bound(bound: float) -> str:
    """Round `bound` up to one decimal, so that it remains an upper bound."""
    return str(math.ceil(10 * bound) / 10)


def describe_effect_size(effect: Effect) -> str:
    """Return a phrase on the size or upper bound of `effect`, or an empty string if it has neither."""
    if not effect.rung or effect.size is None:
        return ""
    metric = effect.rung.strategy.metric
    if effect.finding == "no effect":
        return f"under {format_upper_bound(max(0.1, effect.size))} {metric} over this range"
    suffix = "" if effect.rung.is_last else f", after {format_rung(effect.rung)} of the steps"
    return f"moves {metric} by about {effect.size:.1f}{suffix}"


def describe_effects(effects: list[Effect]) -> list[str]:
    """Return a sentence for each of the `effects` that matters, then one for each other kind of finding."""
    sentences = [f"{effect.key} {describe_effect_size(effect)}." for effect in effects if effect.finding == "matters"]
    for finding, heading in (
        ("no effect", "No effect over the searched range"),
        ("not enough evidence", "Too few trials to estimate an effect"),
    ):
        if keys := [effect.key for effect in effects if effect.finding == finding]:
            sentences.append(f"{heading}: {', '.join(keys)}.")
    return sentences


def describe_divergence(space: SearchSpace, trials: list[Trial]) -> list[str]:
    """Return sentences on the diverged `trials` and the values of `space` that only they have, or nothing."""
    if not (diverged_count := sum(trial.state == "diverged" for trial in trials)):
        return []
    sentences = [f"{diverged_count} of {len(trials)} trials. The estimates of effects use only the other trials."]
    for key, values in find_diverged_values(space, trials).items():
        is_numeric = isinstance(space.search[key], Range)
        texts = [f"{value:.3g}" for value in sorted(values)] if is_numeric else list(map(str, values))
        relation = "outside the values of the scored trials" if is_numeric else "which no scored trial has"
        sentences.append(f"{key} was {', '.join(texts)}, {relation}.")
    return sentences


def describe_range_suggestion(suggestion: RangeSuggestion) -> str:
    """Return sentences that name the best value and the range of `suggestion`, and how to search the wider range."""
    key, value, current, suggested = suggestion
    relation = "at the edge of" if current.low <= value <= current.high else "outside"
    return (
        f"The best {key}, {value:.3g}, is {relation} its range, {current.low:g} to {current.high:g}. "
        f"Set `{key}: {suggested}` in the search space, and resume with the same --out and more --trials."
    )
