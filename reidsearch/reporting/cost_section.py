"""The sentences and the chart of a `CostComparison`."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from matplotlib.figure import Figure

from reidsearch.analysis.trial_cost import CostComparison, count_training_pixels
from reidsearch.records import Trial, format_params
from reidsearch.reporting.elements import Plot
from reidsearch.reporting.figure_style import (
    COLOURS,
    MARKERS,
    WIDE_PANEL_INCHES,
    add_legend_below,
    create_panels,
    link_to_trials,
)
from reidsearch.reporting.tables import shorten_paths


def describe_cost_range(costs: CostComparison) -> str:
    """Name the keys that make the `costs` differ, with the range of training pixels where that is known."""
    text = f"the cost of a trial changes with {', '.join(costs.pixel_keys + costs.network_keys)}."
    if costs.pixel_keys and math.isfinite(costs.pixel_ratio):
        text += f" The largest trial trained on {costs.pixel_ratio:.2f}× the pixels of the smallest."
    return text


def describe_search_costs(costs: CostComparison, winner: Trial, metric: str) -> str:
    """Describe the unequal `costs`, and compare `winner` by `metric` with the best trial within trial 0's cost."""
    text, recipe = f"No: {describe_cost_range(costs)}", costs.trials[0]
    if recipe.number or not winner.number:
        return text
    if costs.pixel_keys and (recipe_pixels := count_training_pixels(recipe)):
        text += f" The winner trained on {count_training_pixels(winner) / recipe_pixels:.2f}× the pixels of trial 0."
    best = costs.find_best_within_cost(recipe, metric)
    if best.get_score(metric) < winner.get_score(metric):
        network = " and with its network" if costs.network_keys else ""
        score = f"{best.get_score(metric):.2f} {metric}"
        text += f" Within trial 0's cost{network}, the best is trial {best.number}, with {score}."
    return text


def create_cost_plot(name: str, costs: CostComparison, metric: str) -> Plot:
    """Return the chart of `metric` against `costs`. `name` is the stem of its files."""
    caption = "Complete trials. Seconds include evaluation, and vary with the machine's load."
    return Plot(name, caption, partial(_draw_score_against_cost, costs, metric))


def _draw_score_against_cost(costs: CostComparison, metric: str) -> Figure:
    measures: dict[str, Callable[[Trial], float]] = {}
    if costs.pixel_keys:
        measures["megapixels trained on"] = lambda trial: count_training_pixels(trial) / 1e6
    measures["seconds, as measured"] = lambda trial: trial.progress.seconds
    trials_by_network = defaultdict(list)
    for trial in costs.trials:
        trials_by_network[shorten_paths(format_params(costs.get_network_values(trial)))].append(trial)
    if len(trials_by_network) > len(MARKERS):  # more networks than markers, as with a continuous range
        trials_by_network = defaultdict(list, {"": costs.trials})
    figure, all_axes = create_panels(
        len(measures), size=(3.6, 2.9) if len(measures) > 1 else WIDE_PANEL_INCHES, sharey=True
    )
    for axes, (measure_name, measure) in zip(all_axes, measures.items(), strict=True):
        for index, (label, trials) in enumerate(trials_by_network.items()):
            values, scores = [measure(trial) for trial in trials], [trial.get_score(metric) for trial in trials]
            axes.plot(values, scores, MARKERS[index], color=COLOURS[index], ms=4.5, alpha=0.8, label=label)
            link_to_trials(axes, values, scores, (trial.number for trial in trials))
        axes.update_datalim([(0, 0)], updatey=False)
        axes.set_xlim(left=0)
        axes.set_xlabel(measure_name)
    all_axes[0].set_ylabel(f"{costs.trials[0].split} {metric} (%)")
    if len(trials_by_network) > 1:
        add_legend_below(figure, all_axes[0])
    return figure
