"""Confidence intervals for the variance that comes from the sample of evaluated identities."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from reidsearch.records import Trial

CONFIDENCE_LEVEL = 0.95
_RESAMPLE_COUNT = 2000


def compute_t_quantile(degrees_of_freedom: int, comparisons: int = 1) -> float:
    """Return Student's two-sided quantile at `CONFIDENCE_LEVEL`, Bonferroni-corrected for `comparisons` intervals."""
    return special.stdtrit(degrees_of_freedom, 1 - (1 - CONFIDENCE_LEVEL) / 2 / comparisons)


def bootstrap_identity_interval(
    runs: Sequence[Trial], baseline_runs: Sequence[Trial], metric: str, comparisons: int = 1
) -> float | None:
    """Estimate the confidence interval of a score difference, by a paired bootstrap over the evaluated identities.

    Parameters
    ----------
    runs, baseline_runs
        Runs that are paired by index. A pair is skipped unless both runs have per-identity scores.
    metric
        The per-identity score to compare.
    comparisons
        The number of simultaneous intervals, for the Bonferroni correction.

    Returns
    -------
    The half-width in percentage points. None if no pair has per-identity scores, if the runs differ in their query
    counts, or if there are fewer than two identities.
    """
    pairs = [
        (final.by_identity, baseline_final.by_identity)
        for run, baseline_run in zip(runs, baseline_runs, strict=True)
        if (final := run.progress.final) and (baseline_final := baseline_run.progress.final)
        if final.by_identity and baseline_final.by_identity
    ]
    if not pairs or any(scores["queries"] != pairs[0][0]["queries"] for pair in pairs for scores in pair):
        return None
    differences = np.mean([np.subtract(scores[metric], baseline[metric]) for scores, baseline in pairs], 0)
    return bootstrap_weighted_mean(differences, np.array(pairs[0][0]["queries"]), comparisons)


def bootstrap_weighted_mean(values: np.ndarray, query_counts: np.ndarray, comparisons: int = 1) -> float | None:
    """Return the interval's half-width for the mean of the identities' `values`, weighted by their `query_counts`.

    It is corrected for `comparisons` simultaneous intervals, and is None for fewer than two identities.
    """
    if (identity_count := len(query_counts)) < 2:
        return None
    resamples = np.random.default_rng(0).integers(identity_count, size=(_RESAMPLE_COUNT, identity_count))
    means = (values * query_counts)[resamples].sum(1) / query_counts[resamples].sum(1)
    quantile = compute_t_quantile(identity_count - 1, comparisons)
    return float(quantile * means.std() * math.sqrt(identity_count / (identity_count - 1)))
