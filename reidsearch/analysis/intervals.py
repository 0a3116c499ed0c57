"""Confidence intervals and significance tests for runs that are paired by seed."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from reidsearch.analysis.bootstrap import bootstrap_identity_interval, bootstrap_weighted_mean, compute_t_quantile
from reidsearch.records import Evaluation, Trial

NEGLIGIBLE_EFFECT = 1.0
"""In percentage points. An effect whose upper confidence bound is below this counts as no effect."""

Finding = Literal["matters", "no effect", "not enough evidence"]
"""The result of testing one parameter. The values are written to the report's tables."""


class Estimate(NamedTuple):
    """A mean, and the half-width of its confidence interval."""

    mean: float
    half_width: float | None
    """None if there is only one sample."""

    @property
    def excludes_zero(self) -> bool:
        """Whether there is an interval, and it excludes zero."""
        return self.half_width is not None and abs(self.mean) > self.half_width

    def __abs__(self) -> "Estimate":
        return Estimate(abs(self.mean), self.half_width)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.mean, self.half_width)

    def __str__(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.half_width is None else f" ± {self.half_width:.2f}")


def estimate_mean(values: Sequence[float] | np.ndarray, comparisons: int = 1) -> Estimate:
    """Return the mean of `values` with Student's interval, Bonferroni-corrected for `comparisons` intervals."""
    count = len(values)
    if count < 2:
        return Estimate(float(values[0]), None)
    quantile = compute_t_quantile(count - 1, comparisons)
    return Estimate(float(np.mean(values)), float(quantile * np.std(values, ddof=1) / math.sqrt(count)))


def estimate_score(evaluation: Evaluation, metric: str) -> Estimate:
    """Return the `metric` of `evaluation`, with the interval for the sample of identities if it has their scores."""
    scores = evaluation.by_identity or {}
    half_width = (
        bootstrap_weighted_mean(np.array(scores[metric]), np.array(scores["queries"])) if metric in scores else None
    )
    return Estimate(evaluation.scores[metric], half_width)


def estimate_paired_gain(
    runs: Sequence[Trial], baseline_runs: Sequence[Trial], metric: str, comparisons: int = 1
) -> Estimate:
    """Estimate the mean score of `runs` minus that of `baseline_runs`, in percentage points.

    The interval covers the seeds, and also the sample of identities if the runs have per-identity scores.

    Parameters
    ----------
    runs, baseline_runs
        One run for each seed, in the same order.
    metric
        The score to compare.
    comparisons
        The number of simultaneous intervals, for the Bonferroni correction.
    """
    gains = [run.get_score(metric) - other.get_score(metric) for run, other in zip(runs, baseline_runs, strict=True)]
    return add_identity_interval(estimate_mean(gains, comparisons), runs, baseline_runs, metric, comparisons)


def add_identity_interval(
    seed_estimate: Estimate, runs: Sequence[Trial], baseline_runs: Sequence[Trial], metric: str, comparisons: int
) -> Estimate:
    """Widen `seed_estimate` by the variance of the sample of identities. The rest is as in `estimate_paired_gain`."""
    identity_half_width = bootstrap_identity_interval(runs, baseline_runs, metric, comparisons)
    if seed_estimate.half_width is None or identity_half_width is None:
        return seed_estimate
    return Estimate(seed_estimate.mean, math.hypot(seed_estimate.half_width, identity_half_width))


def compute_standard_deviation(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation of `values`, or None if there are fewer than two."""
    return float(np.std(values, ddof=1)) if len(values) > 1 else None
