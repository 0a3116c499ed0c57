"""Parameter importance in pruned searches that replay recorded learning curves, whose final scores are known."""

import pytest

from benchmarks.recorded import RecordedCurves
from benchmarks.replay import count_findings, replay_with_inert_parameter, should_prune_by_median
from reidsearch.analysis.parameter_importance import find_shared_rung
from reidsearch.reporting import charts
from reidsearch.search.pruning import should_prune

SEARCH_COUNT = 40


def test_learning_rate_matters_within_twelve_trials_and_inert_parameter_does_not():
    counts = count_findings(RecordedCurves.load("rate"), SEARCH_COUNT)
    assert counts["train.lr", "matters"] >= 0.9 * SEARCH_COUNT
    assert counts["inert", "matters"] <= 1


@pytest.mark.parametrize("prune", [should_prune, should_prune_by_median])
@pytest.mark.parametrize("name", ["demo-cold", "rate-cold", "schedule", "schedule-cold"])
def test_learning_rate_never_has_no_effect_even_with_poor_pruning(name, prune):
    counts = count_findings(RecordedCurves.load(name), SEARCH_COUNT, prune)
    assert counts["train.lr", "no effect"] == 0
    assert counts["inert", "matters"] <= 1


def test_slice_plot_has_only_scores_measured_at_its_rung():
    space, trials = next(replay_with_inert_parameter(RecordedCurves.load("demo-cold"), 1, should_prune_by_median))
    rung = find_shared_rung(space, trials)
    points = {tuple(point) for line in charts.plot_slices(space, rung).axes[0].lines for point in line.get_xydata()}
    assert not rung.is_last
    assert any(trial.state == "pruned" for trial in trials)
    assert points == {(trial.params["train.lr"], trial.progress.history[rung.number - 1][1]["mAP"]) for trial in trials}
