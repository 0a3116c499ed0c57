"""Sampling of a search space, with simulated trials."""

import math

import pytest
from optuna.samplers._tpe.sampler import _split_trials
from optuna.trial import TrialState

from reidsearch.analysis.range_suggestions import extend_range
from reidsearch.config.space import load_space
from reidsearch.config.yaml_files import parse_yaml
from reidsearch.search.progress import describe_best_trial
from reidsearch.search.samplers.optuna_adapter import create_sampler_study
from reidsearch.study.best_trial import select_best_trial
from reidsearch.study.directory import StudyDirectory, build_trials_table
from tests.helpers import LR, write_space
from tests.simulation import make_progress, simulate_search

EPSILON = {"loss.ratio.epsilon": {"low": 0.0, "high": 1.0}}


def compute_lr_score(params):
    return 80 - 10 * (math.log10(params["train.lr"]) + 2.5) ** 2


@pytest.mark.parametrize("sampler", ["prior", "tpe", "gp", "cmaes", "qmc", "random"])
def test_sampler_starts_at_the_recipe_and_repeats_no_point_on_resume(sampler, tmp_path):
    search = LR | EPSILON | {"train.images": {"low": 2, "high": 6, "step": 2}, "input.size": [[32, 16], [48, 24]]}
    space = write_space(tmp_path, search, sampler=sampler)
    for total in (4, 10):
        trials = simulate_search(space, tmp_path / "study", compute_lr_score, total).trials
    assert trials[0].params == {"train.lr": 1e-3, "loss.ratio.epsilon": 0.5, "train.images": 2, "input.size": [32, 16]}
    samples = {str(trial.params) if sampler == "prior" else trial.params["train.lr"] for trial in trials}
    assert len(samples) == len(trials) == 10  # `prior` deliberately reuses some of the best trial's values
    assert {trial.params["train.images"] for trial in trials} <= {2, 4, 6}


@pytest.mark.parametrize("sampler", ["prior", "tpe", "grid", "random"])
def test_small_conditional_space_is_exhausted_without_duplicates(sampler, tmp_path):
    search = {
        "loss.terms": ["normsoftmax+ratio+ohem", "lmcl", "arcface"],
        "loss.lmcl.margin": [0.1, 0.3],
        "loss.arcface.margin": [0.2, 0.4, 0.6],
    }
    store = simulate_search(write_space(tmp_path, search, sampler=sampler), tmp_path / "study", lambda params: 50, 20)
    assert len({str(trial.params) for trial in store.trials}) == len(store.trials) == len(store.study.trials) == 6
    assert [frozen.params for frozen in store.study.trials] == [trial.params for trial in store.trials]
    assert build_trials_table(store.trials, store.directory.load_metadata())["params.loss.lmcl.margin"].null_count == 4


@pytest.mark.parametrize("sampler", ["tpe", "gp"])
def test_samplers_learn_to_avoid_divergence(sampler, tmp_path):
    def compute_score(params):
        return (
            None
            if params["loss.ratio.epsilon"] > 0.55
            else compute_lr_score(params) - 20 * params["loss.ratio.epsilon"]
        )

    trials = simulate_search(
        write_space(tmp_path, LR | EPSILON, sampler=sampler), tmp_path / "study", compute_score, 24
    ).trials
    assert sum(trial.state == "diverged" for trial in trials[10:]) <= 4


def test_recipe_outside_the_ranges_is_trial_0_and_hidden_from_the_sampler(tmp_path):
    store = simulate_search(
        write_space(tmp_path, {"train.lr": {"low": 0.002, "high": 0.01}}), tmp_path / "study", compute_lr_score, 3
    )
    assert (store.trials[0].params, store.trials[0].state) == ({"train.lr": 0.001}, "complete")
    assert [frozen.state for frozen in store.study.trials] == [
        TrialState.FAIL,
        TrialState.COMPLETE,
        TrialState.COMPLETE,
    ]


def test_partial_writes_of_a_killed_driver_are_repaired(tmp_path):
    space = write_space(tmp_path)
    simulate_search(space, tmp_path / "study", compute_lr_score, 3).study.ask()
    (tmp_path / "study" / "trials" / "2.json").unlink()
    store = simulate_search(space, tmp_path / "study", compute_lr_score, 5)
    assert [trial.number for trial in StudyDirectory(tmp_path / "study").load_trials()] == [0, 1, 2, 3, 4]
    assert [frozen.state for frozen in store.study.trials] == [TrialState.COMPLETE] * 5


@pytest.mark.parametrize("sampler", ["tpe", "gp", "cmaes"])
def test_divergence_ranks_below_every_pruned_trial(sampler, tmp_path):
    store = simulate_search(write_space(tmp_path, sampler=sampler), tmp_path / "study", compute_lr_score, 4)
    diverged, pruned = store.trials[1:3]
    diverged.state, diverged.progress = "diverged", make_progress(99, evaluations=4)
    pruned.state, pruned.progress.history = "pruned", make_progress(2, evaluations=4).history[:1]
    study = create_sampler_study(store.space, store.trials)
    _, [worst] = _split_trials(study, study.trials, 3)
    assert worst.params == diverged.params


@pytest.mark.parametrize("sampler", ["qmc", "cmaes"])
def test_stateful_sampler_continues_after_resuming(sampler, tmp_path):
    space = write_space(tmp_path, LR | EPSILON, sampler=sampler)
    uninterrupted = simulate_search(space, tmp_path / "whole", compute_lr_score, 40).trials
    resumed = [simulate_search(space, tmp_path / "parts", compute_lr_score, total).trials for total in (30, 40)][-1]
    if sampler == "qmc":
        assert [trial.params for trial in resumed] == [trial.params for trial in uninterrupted]
    else:
        assert sum(trial.get_score("mAP") for trial in resumed[30:]) > sum(
            trial.get_score("mAP") for trial in resumed[:10]
        )


def test_initial_point_equal_to_the_recipe_is_not_repeated(tmp_path):
    store = simulate_search(write_space(tmp_path), tmp_path / "study", compute_lr_score, 2, [{}, {"train.lr": 2e-3}])
    assert [trial.params["train.lr"] for trial in store.trials] == [1e-3, 2e-3]


def test_best_trial_no_better_than_its_backbone_has_a_warning(tmp_path):
    store = simulate_search(write_space(tmp_path), tmp_path / "study", lambda params: 10, 2)
    store.trials[0].progress.untrained = {"mAP": 20}
    for description in (
        describe_best_trial(store.trials, "mAP"),
        select_best_trial(store.directory.load_metadata(), store.trials)[1],
    ):
        assert "no better than the untrained backbone (mAP 10.00 against 20.00)" in description


@pytest.mark.parametrize(
    ("key", "range_text", "sign", "expected"),
    [
        ("loss.ratio.epsilon", "{low: 0, high: 1, step: 0.25}", 1, "{low: 0, high: 1.5, step: 0.25}"),
        ("loss.ratio.epsilon", "{low: 0, high: 1, step: 0.25}", -1, None),
        ("loss.ratio.epsilon", "{low: 0.1, high: 0.5, step: 0.1}", -1, "{low: 0, high: 0.5, step: 0.1}"),
        ("train.lr", "{low: 1e-5, high: 1e-3, log: true}", 1, "{low: 1e-05, high: 0.01, log: true}"),
        ("loss.ohem.keep", "{low: 0.5, high: 1}", 1, None),
        ("train.images", "{low: 2, high: 4}", 1, "{low: 2, high: 5}"),
    ],
)
def test_best_value_at_a_bound_gets_a_valid_wider_range(key, range_text, sign, expected, tmp_path):
    space = write_space(tmp_path, {key: parse_yaml(range_text, "")})
    store = simulate_search(space, tmp_path / "study", lambda params: 50 + sign * params[key], 6)
    best_trial = max(store.trials, key=lambda trial: trial.get_score("mAP"))
    extended = extend_range(store.space, key, best_trial.params[key])
    assert (extended and str(extended)) == expected
    if expected:
        assert str(load_space(space, {f"search.{key}": parse_yaml(expected, "")}, None)[0].search[key]) == expected
