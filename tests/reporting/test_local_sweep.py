"""The plan, order, estimates and wording of `sweep --around`, with simulated scores."""

import csv
import math

import numpy as np
import pytest

from reidsearch import api
from reidsearch.analysis.local_sweep import LocalSweepResults
from reidsearch.analysis.range_suggestions import suggest_ranges
from reidsearch.reporting import curve_charts, local_sweep
from reidsearch.reporting.sections import build_chapter
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from tests.reporting.simulated_local_sweeps import (
    EPSILON,
    SEARCH,
    WINNER,
    load_test_space,
    make_run,
    make_trials,
    simulate_local_sweep,
)
from tests.simulation import DATA


def compute_peak_score(config):
    """Peak at the winner's learning rate, with an offset for each seed. ε has no effect."""
    return 60 - 10 * math.log10(config["train.lr"] / 3e-3) ** 2 + config["train.seed"] % 2


def add_noise(compute_score, standard_deviation=0.05):
    rng = np.random.default_rng(0)
    return lambda config: compute_score(config) + rng.normal(0, standard_deviation)


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    return load_test_space(tmp_path_factory.mktemp("space"))


@pytest.fixture(scope="module")
def trials(space):
    return make_trials(space, [WINNER], compute_peak_score)


@pytest.fixture(scope="module")
def finished(space, trials):
    return simulate_local_sweep(space, trials, add_noise(compute_peak_score))


def test_every_point_differs_from_the_winner_in_its_own_key_only(finished):
    plan = finished[0].plan
    for key, points in plan.curves.items():
        for point in points:
            assert point.config == plan.winner_config | {key: point.value}
    assert [point.value for point in plan.curves[EPSILON]] == [0, 0.25, 0.5, 0.75, 1]


def test_attribution_names_the_change_that_gave_the_gain(finished):
    results = finished[0]
    assert list(contributions := results.estimate_contributions()) == ["train.lr", EPSILON]
    assert abs(contributions["train.lr"].mean - 10 * math.log10(3) ** 2) < contributions["train.lr"].half_width < 0.2
    assert local_sweep.describe_attribution(results).startswith(
        f"Of the gain of {results.estimate_total_gain()} validation mAP on fresh seeds, train.lr gives "
        f"{contributions['train.lr']} and ε ({EPSILON}) gives {contributions[EPSILON]}."
    )


def test_difference_within_its_interval_is_not_called_a_gain(space, trials):
    results, _ = simulate_local_sweep(space, trials, add_noise(lambda config: 50), max_runs=8)
    assert local_sweep.describe_attribution(results).startswith("On fresh seeds the winner shows no detectable gain")


def test_findings_have_a_direction_and_a_good_range(finished):
    learning_rate, epsilon = (local_sweep.describe_curve(curve, "mAP") for curve in finished[0].curves)
    assert learning_rate.startswith("train.lr matters: lowering it to 0.0001 loses 21.")
    assert "and raising it to 0.01 loses 2." in learning_rate
    assert learning_rate.endswith("Good: 0.003.")
    assert epsilon.startswith(f"ε ({EPSILON}) has no effect: under 0.")


def test_good_range_is_the_plateau_around_the_best_value(space):
    def compute_score(config):
        return compute_peak_score(config) - 5 * (config[EPSILON] > 0.6)

    results, _ = simulate_local_sweep(space, make_trials(space, [WINNER], compute_score), add_noise(compute_score))
    assert local_sweep.describe_curve(results.curves[1], "mAP").endswith("Good: 0 to 0.5.")


def test_value_that_beats_the_winner_is_given_as_an_option_of_train(space, finished):
    def compute_score(config):
        return compute_peak_score(config) + 5 * (config[EPSILON] == 1)

    results, _ = simulate_local_sweep(space, make_trials(space, [WINNER], compute_score), add_noise(compute_score))
    [warning] = local_sweep.list_warnings(results, 1)
    assert f"give train --set {EPSILON}=1.0." in warning
    assert local_sweep.list_warnings(finished[0], 1) == []


def test_score_that_selected_the_winner_is_in_no_difference(space, trials, finished):
    results, runs = finished
    inflated_trials = [trials[0], make_run(1, trials[1].config, lambda config: 99)]
    inflated_results = LocalSweepResults(space, results.plan, inflated_trials, runs)
    assert inflated_results.estimate_total_gain() == pytest.approx(results.estimate_total_gain())


def test_gain_of_a_winner_among_equal_trials_has_95_percent_coverage(space, trials, finished):
    rng, (results, runs) = np.random.default_rng(0), finished

    def estimate_gain():
        offsets = dict(zip((0, 2001, 2002), rng.normal(0, 3, 3), strict=True))

        def sample_score(config):
            return rng.normal(offsets[config["train.seed"]])

        best_trial = make_run(1, trials[1].config, lambda config: max(sample_score(config) for _ in range(20)))
        sampled_trials = [make_run(0, trials[0].config, sample_score), best_trial]
        sampled_runs = [make_run(0, run.config, sample_score) for run in runs[:8]]
        return LocalSweepResults(space, results.plan, sampled_trials, sampled_runs).estimate_total_gain()

    gains = [estimate_gain() for _ in range(200)]
    assert np.mean([gain.excludes_zero for gain in gains]) == pytest.approx(0.05, abs=0.035)
    assert np.mean([gain.mean for gain in gains]) == pytest.approx(0, abs=0.2)


def test_ablation_runs_first_then_the_values_furthest_from_any_measured_one(finished):
    params = [run.params for run in finished[1]]
    ablation = [{"trial": 1}, {"trial": 0}, {"train.lr": 1e-3}, {EPSILON: 0.5}]
    assert params[:8] == [values | {"seed": seed} for seed in (2001, 2002) for values in ablation]
    assert {next(iter(values.items())) for values in params[8:10]} == {("train.lr", 1e-4), (EPSILON, 1)}


def test_second_seed_goes_first_to_the_key_whose_effect_is_in_doubt(finished):
    second_runs = [next(iter(run.params)) for run in finished[1][8:] if run.params["seed"] == 2002]
    assert second_runs == [EPSILON] * 3 + ["train.lr"] * 3


def test_resumed_sweep_runs_only_the_missing_points(space, trials, finished):
    partial_results, first_runs = simulate_local_sweep(space, trials, compute_peak_score, max_runs=9)
    _, runs = simulate_local_sweep(space, trials, compute_peak_score, runs=first_runs)
    assert sorted(run.key for run in runs) == sorted(run.key for run in finished[1])
    assert local_sweep.list_warnings(partial_results, 1)[0].startswith("sweep --around has finished 9 of 20 runs.")
    assert partial_results.curves[1].finding == "not enough evidence"


def test_trial_that_is_a_curve_point_replaces_one_of_its_runs(space, finished):
    trials = make_trials(space, [WINNER, WINNER | {"train.lr": 1e-4}], compute_peak_score)
    results, runs = simulate_local_sweep(space, trials, compute_peak_score)
    assert len(runs) == len(finished[1]) - 1
    assert [run.config["train.seed"] for run in results.curves[0].points[0].runs] == [0, 2001]


def test_diverged_point_is_reported_apart_from_the_effects(space, trials):
    def compute_score(config):
        return None if config["train.lr"] > 5e-3 else 50

    results, _ = simulate_local_sweep(space, trials, compute_score)
    text = local_sweep.describe_curve(results.curves[0], "mAP")
    assert text.startswith("train.lr: not enough evidence")
    assert text.endswith("Runs diverged at 0.01.")
    assert curve_charts.plot_local_curve(results, results.curves[0]).legends[0].texts


@pytest.mark.parametrize(("slope", "expected_keys"), [(0, []), (5, ["train.lr"])])
def test_wider_range_is_suggested_only_if_a_value_beyond_it_beats_the_winner(space, slope, expected_keys):
    trials = make_trials(space, [{"train.lr": 1e-2}], lambda config: 50 + config["train.lr"])
    assert suggest_ranges(space, trials) == []
    results, _ = simulate_local_sweep(
        space, trials, add_noise(lambda config: 50 + slope * math.log(config["train.lr"]))
    )
    assert [suggestion.key for suggestion in suggest_ranges(space, trials, results.curves)] == expected_keys


def test_search_alone_suggests_a_wider_range_only_for_a_key_that_matters(space):
    points = [{"train.lr": lr, EPSILON: index % 2} for index, lr in enumerate(np.geomspace(1e-4, 1e-2, 10).tolist())]
    trials = make_trials(space, points, add_noise(lambda config: 50 + math.log(config["train.lr"])))
    assert [suggestion.key for suggestion in suggest_ranges(space, trials)] == ["train.lr"]


def test_key_that_the_winner_disables_has_no_curve(tmp_path):
    space = load_test_space(tmp_path, SEARCH | {"loss.terms": ["normsoftmax", "normsoftmax+ratio"]})
    trials = make_trials(space, [{"loss.terms": "normsoftmax"}], lambda config: 50 + (EPSILON not in config))
    results, _ = simulate_local_sweep(space, trials, lambda config: 50 + (EPSILON not in config))
    assert list(results.plan.curves) == ["train.lr", "loss.terms"]
    assert results.estimate_contributions()["loss.terms"].mean == pytest.approx(1)


def test_change_of_a_key_that_has_left_the_space_is_still_reverted(tmp_path, trials):
    space = load_test_space(tmp_path, {EPSILON: SEARCH[EPSILON]})
    results, _ = simulate_local_sweep(space, trials, compute_peak_score)
    assert list(results.estimate_contributions()) == ["train.lr", EPSILON]


def write_study(path, space, trials, results=None, runs=()):
    directory = StudyDirectory(path)
    metadata = StudyMetadata(id="0", name="study", space=space, data=[DATA], around=results and results.plan)
    directory.save_metadata(metadata)
    for stage, stage_runs in (("trials", trials), ("around", runs)):
        for run in stage_runs:
            directory.save_trial(stage, run)
    return build_chapter("study", directory, metadata, trials)


def test_report_names_the_sweep_as_next_step_until_it_has_run(tmp_path, space, trials, finished):
    before = write_study(tmp_path / "a", space, trials).answers
    assert before["What to run next"].text == "reidsearch confirm a\nreidsearch sweep --around a"
    after = write_study(tmp_path / "b", space, trials, *finished).answers
    assert after["What to run next"].text == "reidsearch confirm b"
    assert after["Where the gain came from"].startswith("Of the gain of")


def test_curves_around_an_earlier_winner_do_not_explain_the_new_one(tmp_path, space, trials, finished):
    later_trial = make_run(2, trials[1].config | {EPSILON: 0.9}, lambda config: 70, WINNER | {EPSILON: 0.9})
    chapter = write_study(tmp_path, space, [*trials, later_trial], *finished)
    assert "Where the gain came from" not in chapter.answers
    assert "The curves pass through trial 1, but the winner is now trial 2." in chapter.warnings


def test_figure_and_table_have_the_same_intervals(finished):
    results, curve = finished[0], finished[0].curves[1]
    [axes] = curve_charts.plot_local_curve(results, curve).axes
    bars = [segment[:, 1] for segment in axes.containers[0].lines[2][0].get_segments() if segment.size]
    rows = csv.DictReader(local_sweep.build_curve_table(results, curve).to_csv().splitlines())
    half_widths = [float(text) for row in rows if (text := row["Δ from the winner ± 95% CI"])]
    assert [np.ptp(bar) / 2 for bar in bars] == pytest.approx(half_widths, abs=0.005)
    assert axes.get_xlabel() == f"ε ({EPSILON})"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Name a sweep"),
        ({"sweep": "ratio", "time": "5m"}, "--time needs --around"),
        ({"sweep": "ratio", "around": "study"}, "cannot be combined with a sweep file"),
        ({"around": "study", "set": {"train.steps": 1}}, "cannot be combined with --set"),
        ({"around": "study", "time": "0s"}, "--time must be above 0"),
        ({"around": "missing"}, "is not a study directory"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(api.UserError, match=message):
        api.sweep(**arguments)
