"""Pruning on recorded and synthetic learning curves."""

import numpy as np
import pytest

from benchmarks.recorded import RecordedCurves, replay_trial
from benchmarks.replay import measure_pruning_costs, should_prune_by_median
from reidsearch.config.space import Strategy, load_space
from reidsearch.search.pruning import should_prune
from tests.helpers import write_space


def replay_search(tmp_path, curves, params=None, pruner="median", **strategy):
    space, trials = load_space(write_space(tmp_path, pruner=pruner, **strategy), None, None)[0], []
    for number, curve in enumerate(curves):
        replay_trial(
            trials,
            space,
            params[number] if params else {},
            curve,
            lambda trial: should_prune(space.strategy, trial, trials),
        )
    return trials


def make_linear_curves(*scores):
    return [[score * quarter / 4 for quarter in range(1, 5)] for score in scores]


@pytest.mark.parametrize("pruner", ["median", "asha", "none"])
def test_poor_trial_is_pruned_no_earlier_than_prune_after(pruner, tmp_path):
    poor_trial = replay_search(tmp_path, make_linear_curves(60, 61, 62, 63, 5), pruner=pruner, prune_after=0.5)[-1]
    assert (poor_trial.state, len(poor_trial.progress.history)) == (
        ("complete", 4) if pruner == "none" else ("pruned", 2)
    )


def test_hyperband_prunes_poor_trials_in_some_brackets_and_spares_good_ones(tmp_path):
    scores = [60 + number if number % 2 else 40 - number / 2 for number in range(40)]
    trials = replay_search(tmp_path, make_linear_curves(*scores), pruner="hyperband")
    pruned = [scores[trial.number] for trial in trials if trial.state == "pruned"]
    assert pruned
    assert max(pruned) <= 40
    assert {len(trial.progress.history) for trial in trials[::2]} == {1, 2, 4}


def test_one_in_twenty_prunable_trials_runs_to_completion(tmp_path):
    trials = replay_search(tmp_path, make_linear_curves(60, *np.linspace(10, 5, 45)))[1:]
    assert [trial.number for trial in trials if trial.state == "complete"] == [20, 40]
    assert all(trial.spared_at for trial in trials if trial.state == "complete")


def test_no_trial_is_pruned_at_a_rung_whose_later_gains_vary_widely(tmp_path):
    curves = [
        [early, final - 4, final - 2, final] for early, final in [(30, 40), (31, 60), (30, 62), (32, 50), (28, 10)]
    ]
    poor_trial = replay_search(tmp_path, curves)[-1]
    assert (poor_trial.state, len(poor_trial.progress.history)) == ("pruned", 2)


@pytest.mark.parametrize("params", [{"train.steps": 48}, {"train.schedule": "constant"}, {"model.whitening": 0.5}])
def test_trial_with_another_curve_shape_is_given_more_time(params, tmp_path):
    curves = [*make_linear_curves(60, 61, 62, 63), [12, 30, 50, 80]]
    assert replay_search(tmp_path, curves, [{}] * 4 + [params])[-1].get_value("mAP") == 80
    assert replay_search(tmp_path, curves)[-1].state == "pruned"


def test_gain_is_extrapolated_along_the_learning_rate(tmp_path):
    curves = [[40, 45, 48, 50], [41, 50, 55, 58], [42, 55, 62, 66], [36, 56, 66, 72]]
    params = [{"train.lr": 1e-4 * 3**index} for index in range(4)]
    assert replay_search(tmp_path, curves, params)[-1].get_value("mAP") == 72
    assert replay_search(tmp_path, curves, [*params[:3], params[0]])[-1].state == "pruned"


def test_scores_of_0_and_100_are_extrapolated(tmp_path):
    trials = replay_search(tmp_path, [[100] * 4, [100] * 4, [0] * 4])
    assert [trial.state for trial in trials] == ["complete", "complete", "pruned"]


def test_diverged_trial_is_not_a_reference_for_pruning(tmp_path):
    trials = replay_search(tmp_path, make_linear_curves(60, 10))
    strategy = Strategy()
    assert should_prune(strategy, trials[-1], trials)
    trials[0].state = "diverged"
    assert not should_prune(strategy, trials[-1], trials)


@pytest.mark.parametrize(
    ("name", "max_step_fraction"),
    [
        ("rate", 0.55),
        ("rate-cold", 0.55),
        ("demo-cold", 0.55),
        ("schedule", 0.85),
        ("schedule-cold", 0.76),
        ("mobilenet", 0.75),
    ],
)
def test_pruning_saves_steps_and_keeps_the_best_trial_on_recorded_curves(name, max_step_fraction):
    false_prune_rate, score_loss, step_fraction = measure_pruning_costs(RecordedCurves.load(name), 100, should_prune)
    assert false_prune_rate <= 0.03
    assert score_loss < 0.05
    assert step_fraction < max_step_fraction


@pytest.mark.parametrize("name", ["schedule", "schedule-cold"])
def test_recorded_curves_mislead_a_plain_median_pruner(name):
    assert measure_pruning_costs(RecordedCurves.load(name), 100, should_prune_by_median)[0] > 0.15
