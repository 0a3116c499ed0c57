"""The default sampler on known objective functions, in plain Optuna studies and through a search's suggester."""

import math
import subprocess
import sys

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import TPESampler
from optuna.trial import TrialState
from scipy import optimize
from scipy.spatial.distance import pdist

from benchmarks.recorded import replay_trial
from reidsearch.config.space import load_space
from reidsearch.records import Trial
from reidsearch.search.samplers.encoding import Encoding
from reidsearch.search.samplers.gaussian_process import GaussianProcess, _compute_squared_differences
from reidsearch.search.samplers.prior import PriorSampler, estimate_final_scores
from reidsearch.search.sampling_suggester import SamplingSuggester
from tests.helpers import LR, write_space

CUBE = {key: FloatDistribution(0, 1) for key in "abcd"}
CENTRE = dict.fromkeys(CUBE, 0.5)
MIXED = {
    "lr": FloatDistribution(1e-4, 1e-1, log=True),
    "fraction": FloatDistribution(0.1, 0.7, step=0.2),
    "width": IntDistribution(8, 512, log=True),
    "images": IntDistribution(2, 8, step=2),
    "pooling": CategoricalDistribution(["avg", "gem", None]),
    "fixed": CategoricalDistribution([1]),
}
EPSILON = {"loss.ratio.epsilon": {"low": 0.0, "high": 1.0}}


def compute_quadratic(params):
    return -sum((value - 0.7) ** 2 for value in params.values())


def compute_lr_score(params):
    return 80 - 10 * (math.log10(params["train.lr"]) + 2.5) ** 2


def run_study(sampler, objective, count, distributions=CUBE, first_params=None):
    """Return a study after `count` trials. `objective` returns None for a trial that diverges."""
    study = optuna.create_study(direction="maximize", sampler=sampler)
    if first_params:
        study.enqueue_trial(first_params)
    for _ in range(count):
        score = objective((trial := study.ask(distributions)).params)
        study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
    return study


def run_suggester(space, objective, total, trials=None):
    suggester = SamplingSuggester(trials := [] if trials is None else trials, space, total)
    while request := suggester.ask():
        trial = replay_trial(trials, space, request.params, [objective(request.params)], bool)
        suggester.tell(trial)
        trial.config = request.values
    return trials


def create_space(directory, search, **options):
    return load_space(write_space(directory, search, **options), None, None)[0]


def test_good_prior_beats_tpe_at_equal_trial_count():
    start = dict.fromkeys(CUBE, 0.6) | {"a": 0.4}
    prior_scores = [run_study(PriorSampler(start, seed), compute_quadratic, 16).best_value for seed in range(6)]
    tpe_scores = [
        run_study(TPESampler(seed=seed), compute_quadratic, 16, first_params=start).best_value for seed in range(6)
    ]
    assert np.mean(prior_scores) > np.mean(tpe_scores)


def test_sampler_starts_at_a_poor_prior_and_recovers():
    start = dict.fromkeys(CUBE, 0.05)
    studies = [run_study(PriorSampler(start, seed), compute_quadratic, 25) for seed in range(3)]
    assert all(study.trials[0].params == pytest.approx(start) for study in studies)
    assert np.mean([list(study.trials[1].params.values()) for study in studies]) < 0.3
    assert min(study.best_value for study in studies) > -0.02


def test_samples_are_valid_for_every_distribution_with_an_invalid_prior():
    def compute_score(params):
        return 2 * (params["pooling"] is None) + params["images"] / 4 - abs(math.log10(params["lr"]) + 2)

    start = {"lr": 0, "fraction": 0.33, "width": None, "images": 99, "pooling": "max"}
    study = run_study(PriorSampler(start, 0), compute_score, 25, MIXED)
    assert [study.trials[0].params[key] for key in ("lr", "fraction", "images")] == pytest.approx([1e-4, 0.3, 8])
    for trial in study.trials:
        assert all(
            distribution._contains(distribution.to_internal_repr(trial.params[key]))
            for key, distribution in MIXED.items()
        )
    assert study.best_params["pooling"] is None
    assert study.best_value > 3.7


@pytest.mark.parametrize("diverged_score", [None, -math.inf])
def test_sampler_leaves_and_avoids_a_divergent_region(diverged_score):
    study = run_study(
        PriorSampler(dict.fromkeys(CUBE, 0.1), 0),
        lambda params: compute_quadratic(params) if params["a"] > 0.4 else diverged_score,
        30,
    )
    assert sum(trial.params["a"] <= 0.4 for trial in study.trials[15:]) <= 3
    assert study.best_value > -0.1


def test_pruned_score_is_extrapolated_by_median_gain_up_to_the_best():
    def make_trial(state, value=None, **options):
        return optuna.create_trial(state=TrialState[state], value=value, **options)

    complete = [make_trial("COMPLETE", final, intermediate_values={1: 20}) for final in (50, 60, 90)]
    pruned = [make_trial("PRUNED", intermediate_values=early) for early in ({1: 5}, {1: 80}, {}, {1: math.nan})]
    scores = estimate_final_scores([*complete, *pruned, make_trial("FAIL")])
    np.testing.assert_equal(scores, [50, 60, 90, 45, 90, -math.inf, -math.inf, math.nan])


@pytest.mark.parametrize("finished_count", [0, 12])
def test_running_trials_are_separated_by_the_minimum_distance(finished_count):
    study = run_study(PriorSampler(CENTRE, 0), compute_quadratic, finished_count)
    assert pdist([list(study.ask(CUBE).params.values()) for _ in range(32)]).min() >= 0.1


def test_samples_are_separated_from_the_recipe_and_resumed_trials(tmp_path):
    space, trials = create_space(tmp_path, LR), []
    for total in (3, 6):
        suggester = SamplingSuggester(trials, space, total, [{"train.lr": 2e-3}])
        while request := suggester.ask():
            trials.append(Trial(number=len(trials), **request.to_trial_fields()))
    assert pdist([[space.search["train.lr"].to_position(trial.params["train.lr"])] for trial in trials]).min() >= 0.09
    trials[0].state = "diverged"
    suggester.tell(trials[0])
    assert [trial.state for trial in suggester.study.trials] == [TrialState.PRUNED] + [TrialState.RUNNING] * 5


def test_resumed_search_equals_an_uninterrupted_one(tmp_path):
    space = create_space(tmp_path, LR | EPSILON)
    uninterrupted, resumed = (
        run_suggester(space, compute_lr_score, 10),
        run_suggester(space, compute_lr_score, 10, run_suggester(space, compute_lr_score, 4)),
    )
    assert [trial.params for trial in resumed] == [trial.params for trial in uninterrupted]


def test_conditional_key_of_the_best_choice_is_tuned(tmp_path):
    def compute_score(params):
        margin = params.get("loss.arcface.margin")
        return 50 if margin is None else 70 - 40 * abs(margin - 0.8)

    margins = {f"loss.{family}.margin": {"low": 0.1, "high": 1.0} for family in ("lmcl", "arcface")}
    space = create_space(tmp_path, {"loss.terms": ["normsoftmax+ratio+ohem", "lmcl", "arcface"]} | margins)
    assert max(trial.get_score("mAP") for trial in run_suggester(space, compute_score, 16)) > 68


def test_key_is_inactive_under_choices_observed_without_it():
    encoding = Encoding({"pooling": MIXED["pooling"], "power": CUBE["a"]})
    observed_points = encoding.encode_params([{"pooling": "avg"}, {"pooling": "gem", "power": 0.3}])
    points = encoding.encode_params([{"pooling": pooling, "power": 0.9} for pooling in ("avg", "gem", None)])
    assert encoding.mask_inactive(points, observed_points).tolist() == [[False, True], [False, False], [False, False]]


def test_two_objectives_fall_back_to_tpe(tmp_path):
    suggester = SamplingSuggester(
        trials := run_suggester(space := create_space(tmp_path, LR, latency=True), compute_lr_score, 8), space, 9
    )
    assert isinstance(suggester.study.sampler, TPESampler)
    assert len(suggester.study.trials) == len(trials) == 8


def test_likelihood_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    is_categorical = np.array([False, False, True])
    points = np.column_stack([rng.random((12, 2)), rng.integers(3, size=12)])
    model = GaussianProcess(points, rng.normal(size=12), rng.random(12) / 10, is_categorical)

    def compute_nll(log_hyperparameters):
        return model._compute_nll(np.exp(log_hyperparameters), _compute_squared_differences(points, is_categorical))

    log_hyperparameters = rng.normal(size=5)
    assert compute_nll(log_hyperparameters)[1] == pytest.approx(
        optimize.approx_fprime(log_hyperparameters, lambda point: compute_nll(point)[0]), abs=1e-4
    )


def test_model_input_is_bounded_after_many_trials(monkeypatch):
    """The cost of a Gaussian process is cubic in its point count."""
    study = optuna.create_study(direction="maximize", sampler=PriorSampler(CENTRE, 0))
    for row in np.random.default_rng(0).random((1000, 4)).tolist():
        params = dict(zip(CUBE, row, strict=True))
        study.add_trial(optuna.create_trial(params=params, distributions=CUBE, value=compute_quadratic(params)))
    point_counts = []

    def create_model(points, *arguments):
        point_counts.append(len(points))
        return GaussianProcess(points, *arguments)

    monkeypatch.setattr("reidsearch.search.samplers.prior.GaussianProcess", create_model)
    study.ask(CUBE)
    assert point_counts == [200]


def test_sampler_does_not_import_torch():
    code = "import sys, reidsearch.search.samplers.prior; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
