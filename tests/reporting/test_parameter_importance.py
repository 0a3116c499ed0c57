"""Parameter importance, on simulated searches with a known response."""

import math

import numpy as np
import pytest

from reidsearch.analysis.parameter_importance import estimate_effects
from reidsearch.config.space import load_space
from reidsearch.records import Trial
from reidsearch.reporting.findings import describe_divergence, describe_effect_size
from reidsearch.search.sampling_suggester import SamplingSuggester
from tests.helpers import LR, write_space
from tests.simulation import make_progress

EPSILON = {"loss.ratio.epsilon": {"low": 0, "high": 1}}


def simulate_effects(space_file, compute_score, trial_count, **overrides):
    """Return the effects in a search with the real sampler. It has no store, which would take most of the time."""
    space, _ = load_space(space_file, overrides, None)
    trials = []
    suggester = SamplingSuggester(trials, space, trial_count, ())
    while request := suggester.ask():
        trials.append(trial := Trial(number=len(trials), **request.to_trial_fields()))
        trial.state, trial.finished, trial.progress = "complete", 1, make_progress(compute_score(trial.params))
        suggester.tell(trial)
    return estimate_effects(space, trials)


def list_important_keys(effects):
    return [effect.key for effect in effects if effect.finding == "matters"]


def test_adaptive_search_finds_true_effect_and_not_inert_parameters(tmp_path):
    inert_parameters = {"loss.triplet.margin": {"low": 0.2, "high": 1.0}, "loss.triplet.soft": [False, True]}
    space = write_space(tmp_path, LR | inert_parameters, recipe="bot-cpu")
    important_keys = []
    for seed in range(12):
        rng = np.random.default_rng(seed)

        def compute_score(params, rng=rng):
            return 70 - 8 * (math.log10(params["train.lr"]) + 2.7) ** 2 + rng.normal(0, 1)

        effects = simulate_effects(space, compute_score, 30, seed=seed)
        important_keys += list_important_keys(effects)
    assert important_keys.count("train.lr") == 12
    assert sum(key in inert_parameters for key in important_keys) <= 1


def test_constant_score_gives_no_effect(tmp_path):
    space = write_space(tmp_path, {"loss.triplet.margin": {"low": 0.3, "high": 1.0}}, recipe="bot-cpu")
    [effect] = simulate_effects(space, lambda params: 50.0, 12)
    assert effect.finding == "no effect"
    assert describe_effect_size(effect) == "under 0.1 mAP over this range"


def estimate_small_effect(directory, noise_std):
    """Return the estimate of an effect whose true size is 0.3 points."""
    rng = np.random.default_rng(0)

    def compute_score(params):
        return rng.normal(50 + 0.3 * params["loss.ratio.epsilon"], noise_std)

    [effect] = simulate_effects(write_space(directory, EPSILON), compute_score, 20)
    return effect


def test_small_effect_with_low_variance_gets_valid_upper_bound(tmp_path):
    effect = estimate_small_effect(tmp_path, noise_std=0.1)
    assert effect.finding == "no effect"
    assert effect.size > 0.3


def test_small_effect_with_high_variance_has_not_enough_evidence(tmp_path):
    effect = estimate_small_effect(tmp_path, noise_std=3)
    assert effect.finding == "not enough evidence"
    assert effect.size is None


def simulate_qmc_effects(directory, compute_mean_score, seed):
    """Return the effects in twelve trials over the learning rate and an inert parameter, with unit noise."""
    rng = np.random.default_rng(seed)

    def compute_score(params):
        return rng.normal(compute_mean_score(params), 1)

    space = write_space(directory, LR | EPSILON)
    return simulate_effects(space, compute_score, 12, seed=seed, sampler="qmc")


@pytest.mark.parametrize("seed", range(6))
def test_step_response_is_found_within_twelve_trials(tmp_path, seed):
    effects = simulate_qmc_effects(tmp_path, lambda params: 60 if params["train.lr"] < 2e-3 else 3, seed)
    assert list_important_keys(effects) == ["train.lr"]


@pytest.mark.parametrize("seed", range(6))
def test_single_outlier_is_not_an_effect(tmp_path, seed):
    mean_scores = iter([60] * 7 + [3] + [60] * 4)
    assert list_important_keys(simulate_qmc_effects(tmp_path, lambda params: next(mean_scores), seed)) == []


def make_diverging_search(directory, slope):
    """Return a space and 12 trials whose score is linear in log(lr). A 13th, at the largest rate, has diverged."""
    space, _ = load_space(write_space(directory, LR), None, None)
    trials = [
        Trial(number=number, params={"train.lr": lr}, config={}, state="complete")
        for number, lr in enumerate(np.geomspace(1e-4, 3e-3, 12).tolist())
    ]
    for trial in trials:
        trial.progress = make_progress(55 + slope * trial.number + 0.05 * (trial.number % 2))
    return space, [*trials, Trial(number=12, params={"train.lr": 0.01}, config={}, state="diverged")]


def test_diverged_trial_does_not_inflate_effect_size(tmp_path):
    [effect] = estimate_effects(*make_diverging_search(tmp_path, slope=1))
    assert (effect.finding, effect.size) == ("matters", pytest.approx(11, abs=0.5))


def test_flat_parameter_with_a_divergent_value_is_not_said_to_have_no_effect(tmp_path):
    space, trials = make_diverging_search(tmp_path, slope=0)
    assert estimate_effects(space, trials[:-1])[0].finding == "no effect"
    assert estimate_effects(space, trials)[0].finding == "not enough evidence"


def test_divergence_is_described_with_the_values_that_only_diverged(tmp_path):
    count_sentence, value_sentence = describe_divergence(*make_diverging_search(tmp_path, slope=1))
    assert count_sentence.startswith("1 of 13 trials.")
    assert value_sentence.startswith("train.lr was 0.01, outside")
