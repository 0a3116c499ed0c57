"""The compute that a search used over time, and its Pareto front of score and latency."""

import itertools
import math
from operator import attrgetter

from reidsearch.records import Trial
from reidsearch.study.best_trial import rank_trials


def accumulate_trial_minutes(trials: list[Trial]) -> list[tuple[float, Trial]]:
    """Return the finished `trials` in order of completion, each after the cumulative trial time in minutes."""
    finished = sorted((trial for trial in trials if trial.finished), key=attrgetter("finished"))
    return list(zip(itertools.accumulate(trial.progress.seconds / 60 for trial in finished), finished, strict=True))


def find_pareto_front(trials: list[Trial], metric: str) -> list[Trial]:
    """Return the `trials` that no other beats in both `metric` and latency, slowest first."""
    front, min_latency = [], math.inf
    for trial in rank_trials(trials, metric):
        if trial.progress.latency and trial.progress.latency < min_latency:
            front.append(trial)
            min_latency = trial.progress.latency
    return front
