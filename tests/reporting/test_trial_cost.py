"""The report's statement on trials of unequal cost."""

import pytest

from reidsearch import api
from reidsearch.analysis.trial_cost import compare_costs
from reidsearch.config.keys import fill_defaults
from reidsearch.records import Trial
from reidsearch.reporting.cost_section import describe_search_costs
from reidsearch.reporting.summary import describe_changes
from tests.helpers import LR, write_space
from tests.simulation import make_progress, simulate_search

BASE_CONFIG = fill_defaults({"train.steps": 1000, "input.size": [128, 64]})


def make_trials(*overrides, scores=(50, 60, 55)):
    return [
        Trial(
            number=number,
            params=params,
            config=BASE_CONFIG | params,
            state="complete",
            progress=make_progress(scores[number]),
        )
        for number, params in enumerate([{}, *overrides])
    ]


@pytest.mark.parametrize(
    ("overrides", "pixel_keys", "network_keys"),
    [
        ({"train.steps": 2000}, ["train.steps"], []),
        ({"train.images": 8}, ["train.images"], []),
        ({"input.size": [160, 80], "train.images": 8, "train.identities": 8}, ["input.size"], []),
        ({"model.backbone": "resnet18"}, [], ["model.backbone"]),
        ({"model.tokens": 4}, [], ["model.tokens"]),
        ({"model.branches": "backbone"}, [], ["model.branches"]),
    ],
)
def test_keys_that_change_the_cost_are_named(overrides, pixel_keys, network_keys):
    costs = compare_costs(make_trials(overrides))
    assert (costs.pixel_keys, costs.network_keys) == (pixel_keys, network_keys)


@pytest.mark.parametrize(
    "overrides",
    [{"train.lr": 0.1}, {"train.images": 6, "train.identities": 11, "train.steps": 970}, {"input.size": [64, 128]}],
)
def test_equal_cost_is_not_reported_despite_unequal_seconds(overrides):
    trials = make_trials(overrides)
    trials[1].progress.seconds *= 10
    assert compare_costs(trials) is None


def test_recorded_image_count_overrides_the_config():
    trials = make_trials({"train.identities": 32})
    trials[0].progress.images = trials[1].progress.images = 1000 * 12 * 4
    assert compare_costs(trials) is None


def test_changes_include_the_derived_identities():
    recipe, winner = make_trials({"train.images": 8})
    winner.config["train.identities"] = 8
    assert describe_changes(winner, recipe.config) == ["train.images: 4 → 8", "train.identities: 16 → 8"]


def test_winner_is_compared_with_the_best_trial_within_the_recipes_cost():
    trials = make_trials({"train.steps": 2000}, {"train.lr": 0.1})
    text = describe_search_costs(compare_costs(trials), trials[1], "mAP")
    assert "The winner trained on 2.00× the pixels of trial 0" in text
    assert "the best is trial 2, with 55.00" in text


@pytest.mark.parametrize(("search", "is_reported"), [({"train.steps": [12, 24]}, True), (LR, False)])
def test_first_screen_and_chart_appear_only_for_unequal_cost(tmp_path, search, is_reported):
    simulate_search(write_space(tmp_path, search, evaluations=1), tmp_path / "study", lambda _: 50, 2)
    page_file = api.report(tmp_path / "study")
    first_screen = page_file.read_text().partition("</header>")[0]
    assert ("changes with train.steps" in first_screen) == is_reported
    assert (page_file.parent / "figures/cost.png").exists() == is_reported
