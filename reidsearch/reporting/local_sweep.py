"""The tables and sentences on `sweep --around`. `status` uses them too, so this imports no plotting library."""

import json
import shlex
from typing import Any

from reidsearch.analysis.intervals import compute_standard_deviation
from reidsearch.analysis.local_sweep import LocalCurve, LocalSweepResults, PointResult
from reidsearch.analysis.untrained import is_below_untrained
from reidsearch.config.batch_size import DERIVED_KEYS
from reidsearch.reporting.findings import format_upper_bound
from reidsearch.reporting.paper_notation import format_key_with_symbol
from reidsearch.reporting.tables import Cell, Table, format_cell, to_cell


def format_value(value: Any) -> str:
    """Format the config value `value` as in a table."""
    return format_cell(to_cell(value)) or "null"


def describe_change(results: LocalSweepResults, key: str, separator: str = ", ") -> str:
    """Return `key` with its symbol, then `separator`, then the recipe's and the winner's value in `results`."""
    old_value, new_value = results.list_reverted_points()[key].value, results.plan.winner_config[key]
    return f"{format_key_with_symbol(key)}{separator}{format_value(old_value)} → {format_value(new_value)}"


def describe_intervals(results: LocalSweepResults) -> str:
    """Return a sentence that defines the intervals of `results`."""
    if not (degrees_of_freedom := results.model.degrees_of_freedom):
        return "There are no intervals until two settings have run on the same two seeds."
    return (
        "± is a 95% interval over seeds and identities, paired by seed, with the seed variance pooled over all "
        f"settings ({degrees_of_freedom} degrees of freedom)."
    )


def describe_attribution(results: LocalSweepResults) -> str | None:
    """Return sentences on the part of the gain that each change gives. None if the winner has no measured change."""
    gain, contributions, metric = results.estimate_total_gain(), results.estimate_contributions(), results.metric
    reverted_points = results.list_reverted_points()
    if not contributions:
        return None
    parts = [f"{format_key_with_symbol(key)} gives {estimate}" for key, estimate in contributions.items()]
    listing = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    if not gain:
        sentences = [f"The recipe has no score on fresh seeds. In {metric}, {listing}."]
    elif gain.mean > 0 and gain.excludes_zero:
        sentences = [f"Of the gain of {gain} validation {metric} on fresh seeds, {listing}."]
    else:
        outcome = "loses to" if gain.excludes_zero else "shows no detectable gain over"
        sentences = [f"On fresh seeds the winner {outcome} the recipe: {gain} validation {metric}. Of that, {listing}."]
    if missing_keys := [key for key in reverted_points if key not in contributions]:
        sentences.append(f"No score with the recipe's value of {', '.join(missing_keys)}.")
    elif gain and len(contributions) > 1:
        remainder = gain.mean - sum(estimate.mean for estimate in contributions.values())
        sentences.append(f"The other {remainder:.2f} is interaction between the changes, and seed variance.")
    return " ".join(sentences)


def describe_curve(curve: LocalCurve, metric: str) -> str:
    """Return sentences on `curve`: the direction and size of its effect on `metric`, and its good values."""
    name, others = format_key_with_symbol(curve.key), [point for point in curve.points if not point.is_winner]
    measured = [point for point in others if point.difference]
    if not measured:
        text = f"{name}: not measured."
    elif curve.finding == "matters":
        text = f"{name} matters: {_describe_directions(curve, metric)}. Good: {_describe_good_values(curve)}."
    elif curve.finding == "no effect":
        bound = format_upper_bound(max(0.1, curve.compute_effect_bound()))
        text = f"{name} has no effect: under {bound} {metric} for {_describe_values(curve, curve.points)}."
    else:
        largest = max(measured, key=lambda point: abs(point.difference.mean) if point.difference else 0)
        text = (
            f"{name}: not enough evidence of an effect over {_describe_values(curve, curve.measured_points)}. "
            f"The largest difference is {largest.difference} {metric}, at {format_value(largest.value)}."
        )
        if largest.difference and largest.difference.excludes_zero:
            text += f" As the largest of {len(others)}, it is within chance."
    if diverged_values := [format_value(point.value) for point in curve.points if point.diverged_count]:
        text += f" Runs diverged at {', '.join(diverged_values)}."
    if measured and (missing_count := sum(not point.difference and not point.diverged_count for point in others)):
        text += f" Its other values ({missing_count}) have not run."
    return text


def _describe_directions(curve: LocalCurve, metric: str) -> str:
    """Describe the largest significant difference on each side of the winner, or of each sign for choices."""
    winner_value = next(point.value for point in curve.points if point.is_winner)
    phrases: dict[bool, tuple[float, str]] = {}
    for point in curve.points:
        if point.is_significant and (difference := point.difference):
            verb, value = "gains" if difference.mean > 0 else "loses", format_value(point.value)
            side = point.value > winner_value if curve.is_numeric else difference.mean > 0
            subject = f"{'raising' if side else 'lowering'} it to {value}" if curve.is_numeric else value
            phrase = abs(difference.mean), f"{subject} {verb} {abs(difference)} {metric}"
            phrases[side] = max(phrases.get(side, phrase), phrase)
    return ", and ".join(text for _, text in phrases.values())


def _describe_good_values(curve: LocalCurve) -> str:
    return _describe_values(curve, curve.list_good_points())


def _describe_values(curve: LocalCurve, points: list[PointResult]) -> str:
    values = [format_value(point.value) for point in points]
    return f"{values[0]} to {values[-1]}" if curve.is_numeric and len(values) > 1 else ", ".join(values)


def list_warnings(results: LocalSweepResults, winner_number: int) -> list[str]:
    """Return warnings if `results` are unfinished or not around trial `winner_number`, and for untrained scores."""
    warnings = []
    if results.plan.winner != winner_number:
        warnings.append(
            f"The curves pass through trial {results.plan.winner}, but the winner is now trial {winner_number}."
        )
    elif not results.is_finished:
        remedy = "A larger --time extends it" if results.plan.time_limit else "The same command resumes it"
        warnings.append(f"sweep --around has finished {results.finished_count} of {results.plan.runs} runs. {remedy}.")
    if results.plan.winner == winner_number and (improvement := _describe_best_improvement(results)):
        warnings.append(improvement)
    for curve in results.curves:
        points = (point for point in curve.points if is_below_untrained(point.runs, results.metric, []))
        if values := [format_value(point.value) for point in points]:
            warnings.append(f"At {curve.key} = {', '.join(values)}, a model is no better than its untrained backbone.")
    return warnings


def _describe_best_improvement(results: LocalSweepResults) -> str | None:
    """Return the options that apply the largest significant gain over the winner. Several gains need not add up."""
    best_points = ((curve.key, curve.find_best_point()) for curve in results.curves)
    gains = [
        (point.difference, key, point.value) for key, point in best_points if point.difference and not point.is_winner
    ]
    if not gains:
        return None
    gain, key, value = max(gains, key=lambda item: item[0].mean)
    config = next(point.config for point in results.plan.curves[key] if point.value == value)
    names = [name for name in (key, *DERIVED_KEYS) if config.get(name) != results.plan.winner_config.get(name)]
    options = shlex.join(
        part for name in dict.fromkeys(names) for part in ("--set", f"{name}={json.dumps(config[name])}")
    )
    return (
        f"{format_key_with_symbol(key)} = {format_value(value)} beats the winner by {gain} validation "
        f"{results.metric}. To use it, give train {options}."
    )


def build_ablation_table(results: LocalSweepResults) -> Table:
    """Tabulate the total gain in `results`, and the part that each of the winner's changes gives."""
    rows: list[list[Cell]] = [["All changes", results.estimate_total_gain()]]
    contributions = results.estimate_contributions()
    for key in contributions | results.list_reverted_points():
        rows.append([describe_change(results, key), contributions.get(key)])
    note = f"A change's gain is what the winner loses on validation without it. {describe_intervals(results)}"
    return Table("around-ablation", "Where the gain came from", ["change", f"gain in {results.metric}"], rows, note)


def build_curve_table(results: LocalSweepResults, curve: LocalCurve) -> Table:
    """Tabulate each point of `curve`, which belongs to `results`: its runs, and its difference from the winner."""
    metric, points = results.metric, curve.points

    def describe_point(point: PointResult) -> str:
        labels = {"winner": point.is_winner, "recipe": point.is_recipe}
        labels[f"{point.diverged_count} diverged"] = bool(point.diverged_count)
        return ", ".join(label for label, applies in labels.items() if applies)

    scores = [[run.get_score(metric) for run in point.runs if run.state == "complete"] for point in points]
    columns: dict[str, list[Cell]] = {
        curve.key: [to_cell(point.value) for point in points],
        "note": list(map(describe_point, points)),
        "seeds": [len(point.runs) for point in points],
        metric: [sum(row) / len(row) if row else None for row in scores],
        f"{metric} SD": list(map(compute_standard_deviation, scores)),
        "Δ from the winner": [None if point.is_winner else point.difference for point in points],
    }
    note = (
        f"On validation. {describe_intervals(results)} SD is the standard deviation over seeds. Δ removes each seed's "
        "offset, so it is not the difference of two means over different seeds."
    )
    return Table.from_columns(f"around-{curve.key}", format_key_with_symbol(curve.key), columns, note)
