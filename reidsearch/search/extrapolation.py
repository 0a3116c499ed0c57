"""Extrapolation of a learning curve, from what the complete trials gained between the same rung and their end."""

import math

import numpy as np
from scipy import special

from reidsearch.analysis.rungs import Rung
from reidsearch.config.keys import FlatConfig
from reidsearch.records import Trial

_CURVE_FAMILY_KEYS = ("train.schedule", "train.optimizer", "model.backbone", "train.imprint")
"""A gain is extrapolated only if some complete trial has the same value of each of these keys."""
_CURVE_SHAPE_KEYS = ("train.steps", "train.warmup", "model.whitening")
"""Numeric keys that shift the gain. Whitening is fitted only before the final evaluation."""
_SHAPE_TOLERANCE = 0.1
"""The relative difference up to which two values of a shape key count as equal."""
_PRIOR_DEVIATION = 0.05
"""The prior standard deviation of a gain, in logits."""
_MIXED_PRIOR_DEVIATION = 0.4
"""The same, where the trials differ in a family key or a shape key."""
_PRIOR_DEGREES_OF_FREEDOM = 2


def estimate_win_probability(trial: Trial, rung: Rung) -> float:
    """Return the probability that `trial` ends above every complete trial, given its score at `rung`.

    A gain is the difference of the logits of the final score and the score at `rung`, scaled to the length of `trial`.
    A Bayesian linear regression of the gains on the log learning rate gives a Student's t distribution for the gain of
    `trial`. Returns 1 if no complete trial is comparable.
    """
    configs = [other.config for other, _ in rung.scored_trials if other.state == "complete"]
    score = rung.get_score(trial)
    is_comparable = all(
        any(config.get(key) == trial.config.get(key) for config in configs) for key in _CURVE_FAMILY_KEYS
    )
    if score is None or not is_comparable:
        return 1.0

    def compute_ratios(key: str) -> np.ndarray:
        return np.array([config[key] for config in configs]) / trial.config[key]

    early_logits, final_logits = _to_logits(np.transpose(rung.score_pairs))
    gains = (final_logits - early_logits) / compute_ratios("train.steps")
    features = np.column_stack([np.ones(len(gains)), np.log(compute_ratios("train.lr"))])
    covariance = np.linalg.inv(features.T @ features + np.diag([0, 1]))  # a flat prior on the intercept
    weights = covariance @ features.T @ gains
    is_uniform = all(_has_same_curve_shape(config, trial.config) for config in configs)
    prior_squares = _PRIOR_DEGREES_OF_FREEDOM * (_PRIOR_DEVIATION if is_uniform else _MIXED_PRIOR_DEVIATION) ** 2
    degrees_of_freedom = _PRIOR_DEGREES_OF_FREEDOM + len(gains) - 1
    variance = (prior_squares + gains @ (gains - features @ weights)) / degrees_of_freedom * (1 + covariance[0, 0])
    expected_lead = _to_logits(np.array(score)) + weights[0] - final_logits.max()
    return float(special.stdtr(degrees_of_freedom, expected_lead / math.sqrt(variance)))


def _to_logits(scores: np.ndarray) -> np.ndarray:
    """Return the logits of `scores`, in percent, with an offset that keeps those of 0 and 100 finite."""
    return np.log((scores + 0.5) / (100.5 - scores))


def _has_same_curve_shape(first: FlatConfig, second: FlatConfig) -> bool:
    return all(first.get(key) == second.get(key) for key in _CURVE_FAMILY_KEYS) and all(
        math.isclose(first.get(key, 0), second.get(key, 0), rel_tol=_SHAPE_TOLERANCE) for key in _CURVE_SHAPE_KEYS
    )
