"""Charts of controlled experiments: a sweep's curves, and the curves and the ablation around a search's winner."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reidsearch.analysis.intervals import Estimate
from reidsearch.analysis.local_sweep import LocalCurve, LocalSweepResults
from reidsearch.analysis.sweeps import SweepGroup
from reidsearch.config.space import Range
from reidsearch.reporting.figure_style import (
    COLOURS,
    GREY,
    WIDE_PANEL_INCHES,
    add_legend_below,
    create_panels,
    link_to_trials,
)
from reidsearch.reporting.local_sweep import describe_change, format_value
from reidsearch.reporting.paper_notation import format_key_with_symbol, get_published_curve
from reidsearch.reporting.sweeps import format_row_name
from reidsearch.reporting.tables import shorten_paths

_MIN_TICK_GAP = 0.08
"""The minimum distance between two labelled ticks, as a fraction of the axis."""


def plot_sensitivity(group: SweepGroup) -> Figure:
    """Plot the mAP of the sweep curve `group`: each mean with its table's interval, and each seed.

    Published scores get a panel of their own, because they come from runs of another size.
    """
    rows = [row for row in group.rows if row.runs]
    is_numeric = all(type(row.label) in (int, float) for row in group.rows)
    rows = sorted(rows, key=lambda row: row.label) if is_numeric else rows
    positions = [row.label if is_numeric else index for index, row in enumerate(rows)]
    published = [
        (x, row.published_scores["mAP"])
        for x, row in zip(positions, rows, strict=True)
        if "mAP" in row.published_scores
    ]
    figure, all_axes = create_panels(1 + bool(published), size=WIDE_PANEL_INCHES, sharex=True)
    axes = all_axes[0]
    estimates = [estimate for row in rows if (estimate := group.estimate_score(row))]
    _plot_estimates(axes, positions, estimates, "mean, 95% CI", is_connected=is_numeric)
    seed_points = [
        (x, score, row.runs[repeat].number)
        for x, row in zip(positions, rows, strict=True)
        for repeat, score in row.get_scores().items()
    ]
    x, scores, trial_numbers = np.transpose(seed_points)
    if len(seed_points) > len(rows):
        axes.plot(x, scores, "x", color=GREY, ms=4, label="one seed")
    link_to_trials(axes, x, scores, trial_numbers)
    if is_numeric:
        _mark_published_value(axes, group.key, positions)
    is_log = is_numeric and positions[0] > 0 and positions[-1] > 10 * positions[0]
    _set_value_ticks(axes, positions, [format_row_name(row) for row in rows], is_log=is_log)
    label = format_key_with_symbol(group.key)
    axes.set(xlabel=label, ylabel="mAP (%)", title=group.data_name)
    if published:
        all_axes[1].plot(*np.transpose(published), "s--" if is_numeric else "s", color=COLOURS[1], mfc="none")
        all_axes[1].set(xlabel=label, ylabel="published mAP (%)", title="Published, not measured here")
    add_legend_below(figure, axes)
    return figure


def plot_local_curve(results: LocalSweepResults, curve: LocalCurve) -> Figure:
    """Plot the differences from the winner along `curve`, which belongs to `results`, with their tables' intervals."""
    figure, [axes] = create_panels(1, size=WIDE_PANEL_INCHES)
    points = [point for point in curve.points if point.difference or point.diverged_count]
    positions = [point.value if curve.is_numeric else index for index, point in enumerate(points)]
    measured = [(x, point.difference) for x, point in zip(positions, points, strict=True) if point.difference]
    axes.axhline(0, color=GREY, lw=0.8)
    x_values, estimates = zip(*measured, strict=True)
    _plot_estimates(axes, x_values, estimates, "mean, 95% CI", is_connected=curve.is_numeric)
    for x, point in zip(positions, points, strict=True):
        if point.is_winner:
            axes.plot(x, 0, "*", color=COLOURS[1], ms=13, zorder=4, label="winner")
        if point.is_recipe and point.difference:
            axes.plot(x, point.difference.mean, "s", color="black", mfc="none", ms=10, zorder=4, label="recipe's value")
    if diverged := [x for x, point in zip(positions, points, strict=True) if point.diverged_count]:
        placement: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        axes.plot(diverged, [0] * len(diverged), "x", color=COLOURS[1], label="diverged", **placement)
    if curve.is_numeric:
        _mark_published_value(axes, curve.key, positions)
    dimension = results.space.search.get(curve.key)
    is_log = curve.is_numeric and isinstance(dimension, Range) and dimension.log and min(positions) > 0
    _set_value_ticks(axes, positions, [format_value(point.value) for point in points], is_log=is_log)
    axes.set(xlabel=format_key_with_symbol(curve.key), ylabel=f"Δ validation {results.metric}")
    add_legend_below(figure, axes)
    return figure


def plot_ablation(results: LocalSweepResults) -> Figure:
    """Plot the winner's gain over the recipe in `results`, and the score that reverting each of its changes loses."""
    gains = {"All changes": gain} if (gain := results.estimate_total_gain()) else {}
    total_count = len(gains)
    gains |= {describe_change(results, key, "\n"): gain for key, gain in results.estimate_contributions().items()}
    figure, [axes] = create_panels(1, size=(6.4, 0.9 + 0.45 * len(gains)))
    rows, colours = range(len(gains)), [GREY] * total_count + [COLOURS[0]] * (len(gains) - total_count)
    half_widths = [gain.half_width or 0 for gain in gains.values()]
    axes.barh(rows, [gain.mean for gain in gains.values()], 0.6, color=colours, xerr=half_widths, capsize=3)
    axes.axvline(0, color="black", lw=0.8)
    axes.set_yticks(rows, map(shorten_paths, gains))
    axes.invert_yaxis()
    for row, gain in enumerate(gains.values()):
        axes.text(1.02, row, str(gain), transform=axes.get_yaxis_transform(), va="center")
    axes.set_xlabel(f"gain in validation {results.metric}, with 95% interval")
    return figure


def _plot_estimates(
    axes: Axes, positions: Sequence[float], estimates: Sequence[Estimate], label: str, *, is_connected: bool
) -> None:
    half_widths = [np.nan if estimate.half_width is None else estimate.half_width for estimate in estimates]
    has_intervals = not np.isnan(half_widths).all()
    axes.errorbar(
        positions,
        [estimate.mean for estimate in estimates],
        half_widths if has_intervals else None,
        fmt="o-" if is_connected else "o",
        color=COLOURS[0],
        elinewidth=1,
        capsize=3,
        label=label if has_intervals else "no interval yet",
        zorder=3,
    )


def _mark_published_value(axes: Axes, key: str, positions: Sequence[float]) -> None:
    if (published := get_published_curve(key)) and min(positions) <= published.value <= max(positions):
        axes.axvline(published.value, color=COLOURS[2], ls="--", lw=1, label="published value")


def _set_value_ticks(axes: Axes, positions: Sequence[float], labels: list[str], *, is_log: bool) -> None:
    """Put a tick at each of the ascending `positions`, and omit each label that would overlap the previous one."""
    if is_log:
        axes.set_xscale("log")
        axes.minorticks_off()
    coordinates = np.log(positions) if is_log else np.array(positions, float)
    last_coordinate, visible_labels = -np.inf, []
    for coordinate, label in zip(coordinates, labels, strict=True):
        is_visible = coordinate - last_coordinate >= _MIN_TICK_GAP * np.ptp(coordinates)
        last_coordinate = coordinate if is_visible else last_coordinate
        visible_labels.append(shorten_paths(label) if is_visible else "")
    text_style: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, visible_labels)) > 48 else {}
    axes.set_xticks(positions, visible_labels, **text_style)
