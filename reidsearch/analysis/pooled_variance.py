"""An additive model of runs that share seeds: score = condition mean + seed offset + residual.

The residual variance is pooled over all conditions, so two seeds on k conditions give k − 1 degrees of freedom, not 1.
"""

import math
from collections.abc import Hashable, Mapping

import numpy as np
from scipy import special

from reidsearch.analysis.bootstrap import CONFIDENCE_LEVEL, compute_t_quantile
from reidsearch.analysis.intervals import Estimate


class PooledModel:
    """The least-squares fit of `scores`, which are keyed by condition and then by seed. Cells may be missing."""

    def __init__(self, scores: Mapping[Hashable, Mapping[int, float]]) -> None:
        cells = [(condition, seed, score) for condition, row in scores.items() for seed, score in row.items()]
        self._columns = {condition: index for index, condition in enumerate(key for key in scores if scores[key])}
        seeds = dict.fromkeys(seed for _, seed, _ in cells)
        seed_columns = {seed: index for index, seed in enumerate(seeds, len(self._columns))}
        design = np.zeros((len(cells), len(self._columns) + len(seeds)))
        for index, (condition, seed, _) in enumerate(cells):
            design[index, [self._columns[condition], seed_columns[seed]]] = 1
        values, gram = np.array([score for _, _, score in cells]), design.T @ design
        self._covariance = np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
        self._projection = self._covariance @ gram
        self._coefficients = self._covariance @ design.T @ values
        self.degrees_of_freedom = len(cells) - round(np.trace(self._projection))
        residuals = values - design @ self._coefficients
        self.variance = float(residuals @ residuals) / self.degrees_of_freedom if self.degrees_of_freedom else None
        """The residual variance of one run. None without degrees of freedom."""

    def compute_half_width(self, variance_factor: float, comparisons: int = 1) -> float | None:
        """Return the interval of an estimate whose variance is `variance_factor` times that of one run.

        It is Bonferroni-corrected for `comparisons` intervals, and None without degrees of freedom.
        """
        if self.variance is None:
            return None
        quantile = compute_t_quantile(self.degrees_of_freedom, comparisons)
        return float(quantile * math.sqrt(self.variance * variance_factor))

    def has_significant_differences(self, scores: np.ndarray) -> bool:
        """Return whether the conditions in `scores`, of shape [conditions, seeds], differ in an F-test at 5%."""
        condition_count, seed_count = scores.shape
        if self.variance is None or condition_count < 2 or not seed_count:
            return False
        f_statistic = seed_count * scores.mean(1).var(ddof=1) / max(self.variance, 1e-12)
        return bool(special.fdtrc(condition_count - 1, self.degrees_of_freedom, f_statistic) < 1 - CONFIDENCE_LEVEL)

    def estimate_difference(self, condition: Hashable, baseline: Hashable, comparisons: int = 1) -> Estimate | None:
        """Estimate the mean of `condition` minus that of `baseline`. None unless shared seeds connect the two."""
        if condition not in self._columns or baseline not in self._columns:
            return None
        contrast = np.zeros(len(self._coefficients))
        contrast[self._columns[condition]] += 1
        contrast[self._columns[baseline]] -= 1
        if not np.allclose(self._projection @ contrast, contrast, atol=1e-6):
            return None
        half_width = self.compute_half_width(float(contrast @ self._covariance @ contrast), comparisons)
        return Estimate(float(contrast @ self._coefficients), half_width)
