"""An additive least-squares model of the score, with one curve for each parameter, and F-tests on its terms.

A dozen trials cannot determine the hyperparameters of a Gaussian process, whose test then misses even a learning rate
at which training fails. Tree-based importances have no significance test, and sum to 100% even over inert parameters.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from reidsearch.analysis.bootstrap import CONFIDENCE_LEVEL
from reidsearch.config.space import Choice, Range

_SIGNIFICANCE_LEVEL = 0.0002
"""The p-value below which a parameter matters. It is small because a report tests several, and users act on it."""
_SIGNIFICANCE_LEVEL_OVERRIDES = {"train.lr": 0.01, "train.steps": 0.01}
"""These keys are known to matter over a wide enough range, so they need less evidence."""
_ROBUSTNESS_SIGNIFICANCE_LEVEL = 0.05
_MIN_DEGREES_OF_FREEDOM = 3
"""The residual degrees of freedom that are needed to estimate the variance."""
_OUTLIER_COUNT = 3
_STEP_FUNCTION_COUNT = 9
_GAUSSIAN_PEAKS = list(itertools.product(np.linspace(0.1, 0.9, 9), (0.12, 0.25)))
"""The centre and width of each candidate peak, as fractions of the range."""


class Term(NamedTuple):
    """The basis functions of one parameter's curve."""

    columns: np.ndarray
    """Their values at the trials, of shape [trials, coefficients]."""
    grid: np.ndarray
    """Their values over the parameter's range or choices, of shape [grid points, coefficients]."""
    comparisons: int = 1
    """The Bonferroni factor for selecting this term among the candidates of its kind."""


def build_candidate_terms(dimension: Range | Choice, values: list[Any], is_active: np.ndarray) -> list[Term]:
    """Return the terms that may model one parameter.

    A choice has one dummy-coded term. A range has a quadratic spline, with more knots for more trials, followed by step
    functions and Gaussian peaks.

    Parameters
    ----------
    dimension
        The parameter's range or choices.
    values
        Its value in each trial.
    is_active
        A boolean mask, of shape [trials], of the trials in which it took effect.
    """
    if isinstance(dimension, Choice):
        levels = dimension.values[1:]
        columns = np.array([[value == level for level in levels] for value in values], float)
        return [Term(columns * is_active[:, None], np.eye(1 + len(levels))[:, 1:])]
    positions = np.array(
        [dimension.to_position(value) if active else 0.5 for value, active in zip(values, is_active, strict=True)]
    )
    grid = np.linspace(0, 1, int(min(dimension.count, 21)))
    knot_count = min(6, max(0, len(values) // 12 - 1))
    knots = np.quantile(positions, np.linspace(0, 1, knot_count + 2)[1:-1])

    def evaluate_spline_basis(x: np.ndarray) -> np.ndarray:
        return np.column_stack([x, x**2, *(np.maximum(x - knot, 0) ** 2 for knot in knots)])[:, : len(grid) - 1]

    terms = [Term(evaluate_spline_basis(positions) * is_active[:, None], evaluate_spline_basis(grid))]
    for threshold in np.quantile(positions, np.linspace(0.15, 0.85, _STEP_FUNCTION_COUNT)):
        columns = ((positions > threshold) * is_active)[:, None]
        terms.append(Term(columns, (grid > threshold)[:, None], 2 * _STEP_FUNCTION_COUNT))
    for centre, width in _GAUSSIAN_PEAKS:
        at_trials, at_grid = (np.exp(-(((x - centre) / width) ** 2) / 2)[:, None] for x in (positions, grid))
        terms.append(Term(at_trials * is_active[:, None], at_grid, len(_GAUSSIAN_PEAKS)))
    return terms


class Regression:
    """An additive model that is fitted by forward selection, the most significant term first.

    Parameters
    ----------
    scores
        The score of each trial, of shape [trials].
    candidates
        For each parameter, its terms from `build_candidate_terms`.
    covariates
        Columns of shape [trials] that are always in the model. Each marks the trials in which a conditional key was
        inactive, because their mean score may differ for other reasons.
    """

    def __init__(self, scores: np.ndarray, candidates: dict[str, list[Term]], covariates: list[np.ndarray]) -> None:
        self.scores = scores
        self.candidates = candidates
        self.covariates = covariates
        self.terms: dict[str, Term] = {}
        """The selected term of each parameter that matters."""
        while selection := self._select_next_term():
            key, term = selection
            self.terms[key] = term

    def compute_effect_size(self, key: str) -> float:
        """Return the range of the fitted score over the trials' values of `key`, which must be in `terms`."""
        coefficients, _ = self._fit_partial_effect(key, self.terms[key])
        return float(np.ptp(self.terms[key].columns @ coefficients))

    def compute_effect_bound(self, key: str) -> float:
        """Return a 95% upper bound on the score difference between any two values of `key`. It may be infinite."""
        term = self.candidates[key][0]
        coefficients, covariance = self._fit_partial_effect(key, term)
        if covariance is None:
            return math.inf
        contrasts = (term.grid[:, None] - term.grid).reshape(-1, term.grid.shape[1])
        half_widths = np.sqrt(np.abs((contrasts @ covariance * contrasts).sum(1)))
        return float((np.abs(contrasts @ coefficients) + half_widths).max())

    def _select_next_term(self) -> tuple[str, Term] | None:
        """Return the most significant robust term among the parameters that are not in the model yet."""
        design = self._build_design_matrix(self.terms.values())
        significant = [
            (p_value, key, term)
            for key, terms in self.candidates.items()
            if key not in self.terms
            for term in terms
            if (p_value := _compute_p_value(self.scores, design, term)) < _get_significance_level(key)
        ]
        significant.sort(key=lambda test: test[0])
        return next(((key, term) for _, key, term in significant if self._is_robust(key, term, design)), None)

    def _is_robust(self, key: str, term: Term, design: np.ndarray) -> bool:
        """Return whether `term` stays significant without any one outlier, and with any other parameter controlled."""
        trial_count = len(self.scores)
        errors = np.abs(_compute_residuals(self.scores, design)[0])
        for outlier in np.argsort(-errors)[:_OUTLIER_COUNT]:
            mask = np.arange(trial_count) != outlier
            p_value = _compute_p_value(self.scores[mask], design[mask], Term(term.columns[mask], term.grid))
            if p_value > _ROBUSTNESS_SIGNIFICANCE_LEVEL:
                return False
        confounders = [terms for other, terms in self.candidates.items() if other != key and other not in self.terms]
        uncorrected = term._replace(comparisons=1)
        for confounder in itertools.chain.from_iterable(confounders):
            p_value = _compute_p_value(self.scores, np.column_stack([design, confounder.columns]), uncorrected)
            if p_value > _ROBUSTNESS_SIGNIFICANCE_LEVEL:
                return False
        full_design = np.column_stack([design, *(terms[0].columns for terms in confounders)])
        if trial_count <= 2 * (full_design.shape[1] + term.columns.shape[1]):  # too few to control for all at once
            return True
        return _compute_p_value(self.scores, full_design, uncorrected) < _get_significance_level(key)

    def _build_design_matrix(self, terms: Iterable[Term]) -> np.ndarray:
        return np.column_stack([np.ones(len(self.scores)), *self.covariates, *(term.columns for term in terms)])

    def _fit_partial_effect(self, key: str, term: Term) -> tuple[np.ndarray, np.ndarray | None]:
        """Fit `term` while controlling for the selected terms of the parameters other than `key`.

        Returns its coefficients and their covariance, scaled to a simultaneous 95% interval. The covariance is None if
        the trials do not determine it.
        """
        design = self._build_design_matrix(selected for other, selected in self.terms.items() if other != key)
        columns, design_rank = _compute_residuals(term.columns, design)
        scores, _ = _compute_residuals(self.scores, design)
        coefficients, _, rank, _ = np.linalg.lstsq(columns, scores, rcond=1e-8)
        degrees_of_freedom = len(scores) - design_rank - rank
        is_singular = rank < columns.shape[1] or np.abs(columns).max(initial=0) < 1e-8
        if degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM or is_singular:
            return coefficients, None
        variance = np.square(scores - columns @ coefficients).sum() / degrees_of_freedom
        scale = rank * special.fdtri(rank, degrees_of_freedom, CONFIDENCE_LEVEL) * variance
        return coefficients, scale * np.linalg.inv(columns.T @ columns)


def _get_significance_level(key: str) -> float:
    return _SIGNIFICANCE_LEVEL_OVERRIDES.get(key, _SIGNIFICANCE_LEVEL)


def _compute_residuals(values: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the least-squares residuals of `values` on the columns of `design`, and the rank of `design`."""
    coefficients, _, rank, _ = np.linalg.lstsq(design, values, rcond=1e-8)
    return values - design @ coefficients, int(rank)


def _compute_p_value(scores: np.ndarray, design: np.ndarray, term: Term) -> float:
    """Return the Bonferroni-corrected p-value of the F-test for adding `term` to `design`."""
    reduced_residuals, reduced_rank = _compute_residuals(scores, design)
    residuals, rank = _compute_residuals(scores, np.column_stack([design, term.columns]))
    degrees_of_freedom = len(scores) - rank
    explained_squares = reduced_residuals @ reduced_residuals - residuals @ residuals
    if degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM or rank == reduced_rank or explained_squares < 1e-9:
        return 1.0
    f_statistic = explained_squares / (rank - reduced_rank) / max(residuals @ residuals / degrees_of_freedom, 1e-12)
    return term.comparisons * float(special.fdtrc(rank - reduced_rank, degrees_of_freedom, f_statistic))
