"""Charts of scores and curves."""

import itertools
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from reidsearch.analysis.parameter_importance import Effect, collect_scores, is_on_axis
from reidsearch.analysis.rungs import Rung
from reidsearch.analysis.search_history import accumulate_trial_minutes, find_pareto_front
from reidsearch.config.space import Choice, Range, SearchSpace, Strategy
from reidsearch.records import PROXY, Trial
from reidsearch.reporting.figure_style import (
    COLOURS,
    GREY,
    MARKERS,
    WIDE_PANEL_INCHES,
    add_legend_below,
    create_panels,
    get_series_style,
    link_to_trials,
    set_log_ticks,
)
from reidsearch.reporting.findings import format_rung
from reidsearch.reporting.paper_notation import format_key_with_symbol
from reidsearch.reporting.tables import shorten_paths


class _TrialSeries(NamedTuple):
    """The trials that share a marker and a legend entry."""

    kind: str
    """Their state, or "recipe" for trial 0."""
    step_percent: int = 0
    """For pruned trials, the percentage of their steps that they ran."""

    @classmethod
    def from_trial(cls, trial: Trial, strategy: Strategy) -> "_TrialSeries":
        if trial.state != "pruned":
            return cls(trial.state)
        return cls(trial.state, round(100 * (len(trial.progress.history) / strategy.evaluations)))

    @property
    def label(self) -> str:
        return f"pruned after {self.step_percent}%" if self.kind == "pruned" else self.kind

    @property
    def style(self) -> dict[str, Any]:
        if self.kind == "pruned":
            quarter = min(3, (self.step_percent - 1) // 25)
            return {"ls": "", "marker": "vsD^"[quarter], "color": GREY, "mfc": "none"}
        marker, colour = ("*", "black") if self.kind == "recipe" else ("o", COLOURS[0])
        return {"ls": "", "marker": marker, "color": colour, "alpha": 0.8}


def plot_slices(space: SearchSpace, rung: Rung) -> Figure:
    """Plot each trial's score at `rung` against each searched parameter of `space`."""
    figure, all_axes = create_panels(len(space.search), sharey=True)
    scored_trials = collect_scores(rung) + [(trial, 0.0) for trial in rung.trials if trial.state == "diverged"]
    marker_size = 4.5 if len(rung.trials) < 200 else 2
    handles = {}
    for axes, (key, dimension) in zip(all_axes, space.search.items(), strict=True):
        points_by_series = defaultdict(list)
        for trial, score in scored_trials:
            if key in trial.params and is_on_axis(dimension, value := trial.params[key]):
                point = value if isinstance(dimension, Range) else dimension.values.index(value), score, trial.number
                points_by_series[_TrialSeries.from_trial(trial, rung.strategy)].append(point)
                if trial.number == 0 and trial.state == "complete":
                    points_by_series[_TrialSeries("recipe")].append(point)
        for series, points in sorted(points_by_series.items()):
            x, scores, trial_numbers = np.transpose(points)
            if series.kind == "diverged":  # these have no score, so they are drawn on the x axis
                placement: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
                [handles["diverged, with no score"]] = axes.plot(x, 0 * scores, "x", color=COLOURS[1], **placement)
                link_to_trials(axes, x, 0 * scores, trial_numbers, **placement)
            else:
                size = 10 if series.kind == "recipe" else marker_size
                [handles[series.label]] = axes.plot(x, scores, ms=size, **series.style)
                link_to_trials(axes, x, scores, trial_numbers)
        if isinstance(dimension, Choice):
            _set_choice_ticks(axes, dimension)
        elif dimension.log and points_by_series:
            axes.set_xscale("log")
            axes.update_datalim([(dimension.low, 0), (dimension.high, 0)], updatey=False)
            axes.autoscale_view()
            set_log_ticks(axes.xaxis)
        axes.set_xlabel(format_key_with_symbol(key))
    figure.supylabel(f"validation {_format_axis_metric(space.strategy.metric)} {_describe_rung(rung)}", fontsize=9)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=min(len(handles), 2 * len(all_axes), 4))
    return figure


def _set_choice_ticks(axes: Axes, choice: Choice) -> None:
    labels = [shorten_paths(str(value)) for value in choice.values]
    text_style: dict[str, Any] = {"rotation": 30, "ha": "right"} if sum(map(len, labels)) > 24 else {}
    axes.set_xticks(range(len(labels)), labels, **text_style)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def _format_axis_metric(metric: str) -> str:
    return "label-free proxy" if metric == PROXY else f"{metric} (%)"


def _describe_rung(rung: Rung) -> str:
    return "at the end" if rung.is_last else f"after {format_rung(rung)}"


def plot_learning_curves(trials: list[Trial], strategy: Strategy) -> Figure:
    """Plot the validation score `strategy.metric` of the complete and pruned `trials` against the step."""
    figure, [axes] = create_panels(1, size=WIDE_PANEL_INCHES)
    curves_by_state, endpoints_by_series = defaultdict(list), defaultdict(list)
    for trial in (trial for trial in trials if trial.state in ("complete", "pruned")):
        curve = [(step, scores[strategy.metric]) for step, scores in trial.progress.history]
        curves_by_state[trial.state].append(curve)
        endpoints_by_series[_TrialSeries.from_trial(trial, strategy)].append((*curve[-1], trial.number))
    for state, curves in curves_by_state.items():
        axes.add_collection(LineCollection(curves, color=GREY if state == "pruned" else COLOURS[0], lw=0.8, alpha=0.6))
    for series, endpoints in sorted(endpoints_by_series.items()):
        steps, last_scores, trial_numbers = np.transpose(endpoints)
        axes.plot(steps, last_scores, ms=4, label=series.label, **series.style)
        link_to_trials(axes, steps, last_scores, trial_numbers)
    axes.set(xlabel="step", ylabel=f"validation {_format_axis_metric(strategy.metric)}")
    add_legend_below(figure, axes)
    return figure


def plot_importance(effects: list[Effect], metric: str) -> Figure:
    """Plot a bar, in points of `metric`, for each of the `effects` that matters. The others show their finding."""
    figure, [axes] = create_panels(1, size=(4.8, 0.8 + 0.3 * len(effects)))
    sizes = [effect.size if effect.finding == "matters" and effect.size else 0 for effect in effects]
    labels = [
        f"{size:.1f} {_describe_rung(effect.rung)}" if size and effect.rung else effect.finding
        for size, effect in zip(sizes, effects, strict=True)
    ]
    axes.bar_label(axes.barh([effect.key for effect in effects], sizes, color=COLOURS[0]), labels, padding=4)
    axes.set(xlim=(0, 1.5 * max(sizes)), xlabel=f"{metric} gain from worst to best value")
    axes.invert_yaxis()
    return figure


def plot_contours(space: SearchSpace, rung: Rung, keys: list[str]) -> Figure:
    """Plot the fitted score at `rung` over each pair of `keys`, which must be ranges of `space`."""
    from reidsearch.analysis.response_surface import ResponseSurface  # scikit-learn takes a second to import

    ranges = {key: dimension for key in keys if isinstance(dimension := space.search[key], Range)}
    surface = ResponseSurface(ranges, rung)
    pairs = list(itertools.combinations(ranges, 2))
    figure, all_axes = create_panels(len(pairs), size=(3.6, 2.8))
    predictions = [surface.predict_grid(*pair) for pair in pairs]
    levels = np.linspace(np.min(predictions), np.max(predictions) + 1e-6, 13)
    for axes, pair, prediction in zip(all_axes, pairs, predictions, strict=True):
        x_grid, y_grid = (ranges[key].from_position(np.linspace(0, 1, len(prediction))) for key in pair)
        contours = axes.contourf(x_grid, y_grid, prediction, levels, cmap="cividis")
        x, y = (ranges[key].from_position(surface.positions[:, keys.index(key)]) for key in pair)
        axes.plot(x, y, "o", ms=3, mfc="white", mec="black", mew=0.5)
        link_to_trials(axes, x, y, surface.trial_numbers)
        for key, axis, set_scale in ((pair[0], axes.xaxis, axes.set_xscale), (pair[1], axes.yaxis, axes.set_yscale)):
            if ranges[key].log:
                set_scale("log")
                set_log_ticks(axis)
        axes.set(xlabel=pair[0], ylabel=pair[1], xlim=x_grid[[0, -1]], ylim=y_grid[[0, -1]])
    label = f"fitted {_format_axis_metric(space.strategy.metric)} {_describe_rung(rung)}"
    figure.colorbar(contours, ax=all_axes, label=label, format="%.1f")
    return figure


def plot_progress(trials: list[Trial], metric: str) -> Figure:
    """Plot the final `metric` of the `trials`, and its running maximum, against the cumulative trial time.

    A pruned trial is only a tick on the x axis, because its score comes from an earlier step.
    """
    figure, [axes] = create_panels(1, size=WIDE_PANEL_INCHES)
    timeline = accumulate_trial_minutes(trials)
    minutes, scores, trial_numbers = _collect_final_scores(timeline, metric)
    link_to_trials(axes, minutes, scores, trial_numbers)
    axes.plot(minutes, scores, ms=4, label="complete", **_TrialSeries("complete").style)
    if pruned_minutes := [elapsed for elapsed, trial in timeline if trial.state == "pruned"]:
        heights = [0.02] * len(pruned_minutes)
        axes.plot(pruned_minutes, heights, "|", color=GREY, transform=axes.get_xaxis_transform(), label="pruned")
    _plot_running_maximum(axes, timeline, metric, color=COLOURS[1], label="best so far")
    if (recipe_score := trials[0].get_value(metric)) is not None:
        axes.axhline(recipe_score, color="black", ls=":", lw=1, label="recipe")
    axes.set(xlabel="compute (minutes of trial time)", ylabel=f"validation {_format_axis_metric(metric)}")
    add_legend_below(figure, axes)
    return figure


def plot_study_progress(trials_by_study: dict[str, list[Trial]], metric: str) -> Figure:
    """Plot the running maximum of `metric` against the cumulative trial time, for each study in `trials_by_study`."""
    figure, [axes] = create_panels(1, size=WIDE_PANEL_INCHES)
    for index, (name, trials) in enumerate(trials_by_study.items()):
        label = name.lstrip("_")  # a legend omits labels that start with an underscore
        style = {"marker": MARKERS[index % len(MARKERS)], "markevery": [0, -1], "ms": 4} | get_series_style(index)
        _plot_running_maximum(axes, accumulate_trial_minutes(trials), metric, label=label, **style)
    axes.set(xlabel="compute (minutes of trial time)", ylabel=f"best validation {_format_axis_metric(metric)} so far")
    add_legend_below(figure, axes)
    return figure


def _collect_final_scores(timeline: list[tuple[float, Trial]], metric: str) -> np.ndarray:
    """Return the cumulative minutes, scores and numbers of the complete trials, as an array of shape [3, trials]."""
    return np.transpose(
        [(minutes, trial.get_score(metric), trial.number) for minutes, trial in timeline if trial.state == "complete"]
    )


def _plot_running_maximum(axes: Axes, timeline: list[tuple[float, Trial]], metric: str, **style: Any) -> None:
    minutes, scores, _ = _collect_final_scores(timeline, metric)
    axes.step([*minutes, timeline[-1][0]], [*np.maximum.accumulate(scores), scores.max()], where="post", **style)


def plot_latency_front(trials: list[Trial], metric: str) -> Figure:
    """Plot `metric` against latency for the timed `trials`, and number those on the Pareto front."""
    figure, [axes] = create_panels(1, size=WIDE_PANEL_INCHES)
    timed_trials = [trial for trial in trials if trial.progress.latency]
    front = find_pareto_front(trials, metric)[::-1]
    for series, style in (
        (timed_trials, {"color": GREY, "ls": "", "label": "trial"}),
        (front, get_series_style(0) | {"label": "Pareto front"}),
    ):
        points = np.array([(trial.progress.latency, trial.get_value(metric)) for trial in series])
        axes.plot(*points.T, marker="o", ms=4, drawstyle="steps-post", **style)
        link_to_trials(axes, points[:, 0], points[:, 1], (trial.number for trial in series))
    for trial, point in zip(front, points, strict=True):
        axes.annotate(str(trial.number), point, xytext=(-4, 5), textcoords="offset points")
    axes.set(
        xlabel=f"milliseconds per image ({front[0].progress.device})",
        ylabel=f"validation {_format_axis_metric(metric)}",
    )
    add_legend_below(figure, axes)
    return figure


def plot_cmc(runs: dict[str, Trial]) -> Figure:
    """Plot the cumulative matching characteristic of the `runs`, which are keyed by their legend labels."""
    figure, [axes] = create_panels(1, size=WIDE_PANEL_INCHES)
    for index, (label, run) in enumerate(runs.items()):
        cmc = run.progress.final.cmc if run.progress.final else []
        markers: dict[str, Any] = {"marker": MARKERS[index % len(MARKERS)], "markevery": [0, 4, 9, 19], "ms": 4}
        axes.plot(range(1, len(cmc) + 1), cmc, label=label, **markers, **get_series_style(index))
    axes.set(xlabel="rank", ylabel="queries matched (%)", xticks=[1, 5, 10, 15, 20])
    add_legend_below(figure, axes)
    return figure


def plot_training_curves(runs: dict[str, Trial]) -> Figure:
    """Plot each recorded training curve in a panel, with a line for each of the `runs`, keyed by legend label."""
    curves_by_run = {label: dict(run.progress.curves) for label, run in runs.items()}
    for label, run in runs.items():
        if len(run.progress.history) > 1:
            curves_by_run[label][f"{run.split} {run.metric}"] = [
                (step, scores[run.metric]) for step, scores in run.progress.history
            ]
    names = list(dict.fromkeys(name for curves in curves_by_run.values() for name in curves))
    figure, all_axes = create_panels(len(names), size=(3.1, 2.2))
    for axes, name in zip(all_axes, names, strict=True):
        for index, (label, curves) in enumerate(curves_by_run.items()):
            if name in curves:
                axes.plot(*np.array(curves[name]).T, label=label, lw=1.3, **get_series_style(index))
        axes.set(xlabel="step", title="top-1 training error (%)" if name == "top1_error" else name)
    add_legend_below(figure, all_axes[0])
    return figure
