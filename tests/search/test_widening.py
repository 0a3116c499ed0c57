"""Resuming a search on a changed space, and warm-starting one from another. The trials are simulated."""

import math

import pytest

from reidsearch import api
from reidsearch.config.budget import SearchBudget
from reidsearch.config.space import load_space
from reidsearch.search.warm_start import select_initial_points
from reidsearch.study.directory import StudyDirectory
from tests.helpers import LR, write_space
from tests.simulation import simulate_search

WIDER_LR = {"train.lr": {"low": 1e-4, "high": 1e-1, "log": True}}


def compute_lr_score(params):
    return 80 - 10 * (math.log10(params["train.lr"]) + 2.5) ** 2


@pytest.mark.parametrize("sampler", ["tpe", "gp", "cmaes", "qmc"])
@pytest.mark.parametrize("erase", [{"low": 0, "high": 0.5}, {"low": 0.1, "high": 0.5}, [0.0, 0.5]])
def test_earlier_trials_gain_a_new_key_and_inform_the_sampler(sampler, erase, tmp_path, capsys):
    original_trials = simulate_search(
        write_space(tmp_path, sampler=sampler), tmp_path / "study", compute_lr_score, 3
    ).trials
    store = simulate_search(
        write_space(tmp_path, WIDER_LR | {"input.erase": erase}, sampler=sampler),
        tmp_path / "study",
        compute_lr_score,
        5,
    )
    assert [(trial.config, trial.progress) for trial in store.trials[:3]] == [
        (trial.config, trial.progress) for trial in original_trials
    ]
    assert api.load_study(tmp_path / "study")["params.input.erase"].to_pylist()[:3] == [0, 0, 0]
    observed_lrs = [trial.params["train.lr"] for trial in store.suggester.study.trials if trial.values]
    assert observed_lrs[-4:] == [trial.params["train.lr"] for trial in store.trials[1:]]
    log = capsys.readouterr().err
    assert "search.input.erase: was not set" in log
    assert "is now {low: 0.0001, high: 0.1, log: true}" in log


def test_choices_can_be_added_and_removed_with_their_settings(tmp_path):
    simulate_search(write_space(tmp_path, {"loss.terms": ["normsoftmax", "lmcl"]}), tmp_path / "study", lambda _: 50, 9)
    space = write_space(tmp_path, {"loss.terms": ["lmcl", "arcface"]}, {"loss.arcface.margin": 0.3}, pruner="none")
    trials = simulate_search(space, tmp_path / "study", lambda _: 50, 9).trials
    assert sorted(trial.params["loss.terms"] for trial in trials[1:]) == ["arcface", "lmcl", "normsoftmax"]


def test_narrower_range_applies_to_new_trials_and_keeps_earlier_ones(tmp_path):
    simulate_search(write_space(tmp_path), tmp_path / "study", compute_lr_score, 8)
    trials = simulate_search(
        write_space(tmp_path, {"train.lr": {"low": 2e-3, "high": 4e-3}}), tmp_path / "study", compute_lr_score, 16
    ).trials
    assert len(trials) == 16
    assert all(2e-3 <= trial.params["train.lr"] <= 4e-3 for trial in trials[8:])


@pytest.mark.parametrize("change", [{"train.steps": 99}, {"metric": "rank1"}, {"data.seed": 1}, {"evaluations": 2}])
def test_change_that_makes_scores_incomparable_is_rejected(change, tmp_path):
    simulate_search(space := write_space(tmp_path), tmp_path / "study", compute_lr_score, 2)
    with pytest.raises(api.UserError, match=f"(?s){next(iter(change))}: was .*--from"):
        simulate_search(space, tmp_path / "study", compute_lr_score, 3, **change)


def test_warm_start_rescores_the_earlier_best_trials_after_the_recipe(tmp_path):
    earlier_trials = simulate_search(write_space(tmp_path), tmp_path / "short", compute_lr_score, 10).trials
    best = sorted(earlier_trials, key=lambda trial: -trial.get_value("mAP"))[:3]
    file = write_space(tmp_path, LR | {"input.erase": [0.0, 0.5]}, {"train.steps": 99})
    initial_points = select_initial_points(StudyDirectory(tmp_path / "short"), load_space(file, None, None)[0], 6)
    trials = simulate_search(file, tmp_path / "long", lambda params: 7, 6, initial_points).trials
    best_lrs = [trial.params["train.lr"] for trial in best if trial.number]
    assert [trial.params["train.lr"] for trial in trials[: 1 + len(best_lrs)]] == [1e-3, *best_lrs]
    assert {(trial.get_value("mAP"), trial.config["train.steps"]) for trial in trials} == {(7, 99)}


def test_budget_note_names_the_limit_that_an_option_replaces(tmp_path):
    loaded = load_space(write_space(tmp_path, trials=10, time="55m"), None, None)
    assert "55m" in SearchBudget.from_limits(*loaded, 30, None).note
    assert "10 trials" in SearchBudget.from_limits(*loaded, None, "2h").note
    budget = SearchBudget.from_limits(*loaded, None, None)
    assert (budget.trials, budget.seconds, budget.note) == (10, 3300, None)


def test_study_started_with_tpe_keeps_it_unless_a_sampler_is_set(tmp_path, monkeypatch):
    simulate_search(space := write_space(tmp_path), tmp_path / "old", compute_lr_score, 2, sampler="tpe")
    strategies = []
    monkeypatch.setattr(
        "reidsearch.search.search_command.run_search", lambda _, loaded, *rest: strategies.append(loaded.strategy)
    )
    for out, changes in (("old", None), ("old", {"sampler": "prior"}), ("new", None)):
        api.search(space, out=tmp_path / out, set=changes)
    assert [strategy.sampler for strategy in strategies] == ["tpe", "prior", "prior"]
