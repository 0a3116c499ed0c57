"""The name, params and metrics of a trial's MLflow run."""

import math
from decimal import Decimal
from typing import NamedTuple

from reidsearch.records import Trial, format_params, list_metrics


class MetricPoint(NamedTuple):
    """One value of a metric."""

    name: str
    step: int
    value: float


def format_run_name(stage: str, trial: Trial) -> str:
    """Return a run name that includes the result, because MLflow's run list has no score column by default."""
    label = f"test {trial.metric}" if trial.split == "test" else trial.metric
    result = f"{label} {trial.get_value(trial.metric):.2f}" if trial.state == "complete" else trial.state
    if trial.state == "pruned":
        result += f" at step {trial.progress.steps}"
    return f"{'' if stage == 'trials' else stage}#{trial.number} ({result}) {format_params(trial.params)}"[:240]


def format_param_value(value: object) -> str:
    """Return `value` as a string, with a float in exact positional notation.

    MLflow sorts params as strings, and truncates the end of a long one, which would hide an exponent.
    """
    return f"{Decimal(str(value)):f}" if isinstance(value, float) and math.isfinite(value) else str(value)


def list_metric_points(trial: Trial, study_metric: str) -> list[MetricPoint]:
    """Return the points of the loss curves and scores of `trial`. Each metric's steps are in ascending order."""
    progress = trial.progress
    points = [MetricPoint(name, step, value) for name, curve in progress.curves.items() for step, value in curve]
    for step, scores in progress.history:
        points += [MetricPoint(f"{trial.split}.{name}", step, value) for name, value in scores.items()]
    return points + list_result_points(trial, study_metric)


def list_result_points(trial: Trial, study_metric: str) -> list[MetricPoint]:
    """Return the last point of each result metric of `trial`, which is NaN where the trial has no such score.

    MLflow's parallel coordinates plot omits a NaN, but draws a run that lacks the metric above the best run.
    `study_metric` tells whether a trial with no evaluation would have mAP, or the label-free proxy score.
    """
    progress = trial.progress
    names = list_metrics(progress.history[-1][1] if progress.history else [study_metric])
    curve_names = [f"{trial.split}.{name}" for name in names]
    if trial.state == "running":  # step -1 precedes every measured point
        return [MetricPoint(name, -1, math.nan) for name in [*names, *([] if progress.history else curve_names)]]
    if trial.state in ("diverged", "failed") or not progress.history:  # this supersedes any earlier evaluation
        return [MetricPoint(name, progress.steps + 1, math.nan) for name in [*names, *curve_names]]
    if trial.state == "complete" and (final := progress.final):
        results = final.scores | {
            f"without_rerank.{name}": value for name, value in (final.without_rerank or {}).items()
        }
        results |= {"latency_ms": progress.latency} if progress.latency else {}
    else:
        results = {name: trial.get_score(name) for name in names}
    return [MetricPoint(name, progress.steps, value) for name, value in results.items()]
