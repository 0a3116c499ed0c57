"""The coverage of confidence intervals, on simulated scores with a known distribution."""

import numpy as np
import pytest

from reidsearch.analysis.bootstrap import bootstrap_identity_interval
from reidsearch.analysis.intervals import estimate_mean, estimate_paired_gain
from reidsearch.analysis.pooled_variance import PooledModel
from reidsearch.records import Trial
from tests.simulation import make_progress

TRUE_CURVE = np.array([0, 1, 2, 3, 2, 0.0])[:, None]


def test_mean_interval_has_95_percent_coverage():
    rng = np.random.default_rng(0)
    estimates = [estimate_mean(rng.normal(2, 1.5, 3)) for _ in range(4000)]
    assert np.mean([abs(mean - 2) <= half_width for mean, half_width in estimates]) == pytest.approx(0.95, abs=0.012)


def sample_flat_curves():
    """Return scores of shape [curves, points, seeds], and their errors without each seed's offset."""
    rng = np.random.default_rng(0)
    seed_offsets = rng.normal(0, 3, (3000, 1, 3))
    errors = rng.normal(0, 0.5, (3000, 6, 3))
    return seed_offsets + errors, errors


def fit_curve(scores):
    return PooledModel({point: dict(enumerate(row)) for point, row in enumerate(scores)})


def test_curve_test_has_5_percent_false_positive_rate():
    curves, _ = sample_flat_curves()
    assert np.mean([fit_curve(scores).has_significant_differences(scores) for scores in curves]) == pytest.approx(
        0.05, abs=0.015
    )


def test_curve_test_detects_true_effect():
    curves, _ = sample_flat_curves()
    assert np.mean([fit_curve(scores).has_significant_differences(scores) for scores in curves + TRUE_CURVE]) > 0.99


def test_curve_band_has_95_percent_coverage():
    curves, errors = sample_flat_curves()
    half_widths = np.array([fit_curve(scores).compute_half_width(1 / 3) for scores in curves + TRUE_CURVE])
    assert (np.abs(errors.mean(2)) <= half_widths[:, None]).mean() == pytest.approx(0.95, abs=0.012)


def test_pooled_difference_on_two_seeds_has_95_percent_coverage_with_missing_runs():
    rng, estimates = np.random.default_rng(0), []
    for scores in TRUE_CURVE + rng.normal(0, 3, (2000, 1, 2)) + rng.normal(0, 0.5, (2000, 6, 2)):
        rows = {point: dict(enumerate(row[: 1 if point == 3 else 2])) for point, row in enumerate(scores)}
        estimates.append(PooledModel(rows).estimate_difference(3, 0))
    assert np.mean([abs(mean - 3) <= half_width for mean, half_width in estimates]) == pytest.approx(0.95, abs=0.015)


def test_conditions_without_connecting_seeds_have_no_difference():
    assert PooledModel({"a": {0: 1.0, 1: 2.0}, "b": {2: 5.0}}).estimate_difference("a", "b") is None


def make_run(identity_scores):
    run = Trial(number=0, params={}, config={}, state="complete", progress=make_progress(identity_scores.mean()))
    run.progress.final.by_identity = {"queries": [4] * len(identity_scores), "mAP": identity_scores.tolist()}
    return run


def sample_paired_runs(rng):
    """Return three runs and their baselines. Each of 60 identities gains 1 ± 10 points, whatever the seed."""
    identity_gains = rng.normal(1, 10, 60)
    runs = [make_run(50 + identity_gains + rng.normal(0, 0.5, 60)) for _ in range(3)]
    return runs, [make_run(np.full(60, 50.0))] * 3


def test_paired_gain_interval_covers_identity_sampling():
    rng = np.random.default_rng(0)
    gains = [estimate_paired_gain(*sample_paired_runs(rng), "mAP") for _ in range(300)]
    assert np.mean([abs(mean - 1) <= half_width for mean, half_width in gains]) == pytest.approx(0.95, abs=0.03)


def test_bootstrap_half_width_is_about_two_standard_errors():
    half_width = bootstrap_identity_interval(*sample_paired_runs(np.random.default_rng(0)), "mAP")
    assert half_width == pytest.approx(2 * 10 / 60**0.5, rel=0.3)
