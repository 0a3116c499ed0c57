"""The findings and warnings on a sweep, with simulated scores."""

import numpy as np
import pytest

from reidsearch.analysis.sweeps import build_groups
from reidsearch.reporting.curve_charts import plot_sensitivity
from reidsearch.reporting.study_comparison import NamedStudy, build_comparison
from reidsearch.reporting.sweeps import build_group_table, describe_best_row, describe_findings, list_warnings
from reidsearch.study.sweep_runs import SweepRuns
from tests.reporting.simulated_sweeps import CURVE, simulate_sweep


def build_rising_curve(directory, **file_keys):
    sweep = simulate_sweep(directory, lambda config: 50 + 5 * config["loss.ratio.weight"], **CURVE, **file_keys)
    [group] = build_groups(*sweep)
    return group


@pytest.mark.parametrize(
    ("split", "expected_text"),
    [
        ("validation", "2 beats 0.5 by 7.50 ± 0.00 mAP. Good: 2."),
        ("test", "its best and worst values differ by 7.50 ± 0.00 mAP."),
    ],
)
def test_rising_curve_is_reported_to_matter(tmp_path, split, expected_text):
    [finding] = describe_findings(build_rising_curve(tmp_path, split=split))
    assert finding == f"λ (loss.ratio.weight) matters on simulated: {expected_text}"


@pytest.fixture
def two_seed_groups(tmp_path):
    """A curve and two variants, with an offset of 10 between the two seeds and a residual deviation of 0.5."""
    rng = np.random.default_rng(0)
    variants = {"recipe": {}, "other": {"set": {"loss.ratio.epsilon": 0.1}}}
    curves = {"loss.ratio.weight": [0.1, 0.2, 0.5, 1.0, 2.0]}
    published = {"loss.ratio.weight=1.0": {"simulated": {"mAP": 83.12}}}
    keys = {"curves": curves, "variants": variants, "published": published}
    return build_groups(
        *simulate_sweep(tmp_path, lambda config: rng.normal(50 + 10 * config["train.seed"], 0.5), 2, **keys)
    )


def test_two_seeds_give_one_narrow_interval_for_all_conditions(two_seed_groups):
    curve, variants = two_seed_groups
    [half_width] = {round(group.estimate_score(row).half_width, 9) for group in two_seed_groups for row in group.rows}
    assert half_width < 2
    assert variants.estimate_gain(variants.rows[1]).half_width == pytest.approx(half_width * 2**0.5)
    assert "pooled over 6 of them (5 degrees of freedom)" in build_group_table(curve).note


def test_figure_has_the_intervals_of_the_table_and_the_published_score_apart(two_seed_groups):
    table, (axes, published_axes) = build_group_table(two_seed_groups[0]), plot_sensitivity(two_seed_groups[0]).axes
    bars = [segment[:, 1] for segment in axes.containers[0].lines[2][0].get_segments()]
    estimates = [row[table.columns.index("mAP")] for row in table.rows]
    np.testing.assert_allclose([(bar.mean(), np.ptp(bar) / 2) for bar in bars], estimates)
    assert published_axes.lines[0].get_xydata().tolist() == [[1, 83.12]]
    assert published_axes.get_title().startswith("Published")


def test_table_has_the_standard_deviation_of_each_row(two_seed_groups):
    table = build_group_table(group := two_seed_groups[0])
    expected = [np.std(list(row.get_scores().values()), ddof=1) for row in group.rows]
    assert [row[table.columns.index("mAP SD")] for row in table.rows] == pytest.approx(expected)


def test_reranking_curve_does_not_narrow_the_intervals_of_trained_settings(tmp_path):
    def compute_score(config):
        return 50 + config["train.seed"] * config["loss.ratio.weight"] + config["rerank.lambda"]

    def get_half_width(**curves):
        sweep = simulate_sweep(
            tmp_path, compute_score, 2, set={"rerank.enabled": True}, curves=CURVE["curves"] | curves
        )
        group = build_groups(*sweep)[0]
        return group.estimate_score(group.rows[0]).half_width

    assert get_half_width(**{"rerank.lambda": [0.1, 0.2, 0.4]}) == pytest.approx(get_half_width())


def test_diverged_point_is_not_counted_as_an_effect(tmp_path):
    metadata, trials = simulate_sweep(tmp_path, lambda config: 50, **CURVE)
    trials[0].state = "diverged"
    [group] = build_groups(metadata, trials)
    assert describe_findings(group)[0].endswith("mAP over the values that never diverged.")
    assert list_warnings(group) == ["loss.ratio.weight on simulated: 0.5 diverged on 1 of 3 seeds."]


@pytest.mark.parametrize("scored_count", [1, None], ids=["only the first run has the score", "every run has it"])
def test_every_point_whose_mean_is_below_the_untrained_score_is_flagged(tmp_path, scored_count):
    def compute_score(config):
        return {0.5: 10, 1.0: 50, 2.0: 18}[config["loss.ratio.weight"]] + 1.5 * config["train.seed"]

    metadata, trials = simulate_sweep(tmp_path, compute_score, **CURVE)
    for trial in trials[:scored_count]:
        trial.progress.untrained = {"mAP": 20}
    assert list_warnings(build_groups(metadata, trials)[0]) == [
        f"loss.ratio.weight on simulated: {value} is no better than its untrained backbone." for value in (0.5, 2)
    ]


def test_best_value_at_edge_gets_warning_on_default_split(tmp_path):
    assert list_warnings(build_rising_curve(tmp_path)) == [
        "The best loss.ratio.weight on simulated, 2, is at the edge of the swept range. Add values above it."
    ]


def test_best_value_is_not_named_on_test_split(tmp_path):
    group = build_rising_curve(tmp_path, split="test")
    assert list_warnings(group) == []
    assert describe_best_row(group) is None


@pytest.mark.parametrize(
    ("noise_std", "seeds", "expected_text"),
    [(0.05, 3, "no effect on simulated: under 0."), (3, 3, "Not enough"), (0.05, 1, "not tested")],
)
def test_flat_curve_has_no_effect_only_with_enough_evidence(tmp_path, noise_std, seeds, expected_text):
    rng = np.random.default_rng(0)
    [group] = build_groups(*simulate_sweep(tmp_path, lambda config: rng.normal(50, noise_std), seeds, **CURVE))
    assert expected_text in describe_findings(group)[0]


def test_each_fold_selects_best_of_on_its_own_validation_split(tmp_path):
    def compute_score(config):
        return 50 + config["loss.ratio.weight"] * (10 if config["data.fold"] == 1 else -1)

    variants = {"tuned": {"best_of": {"loss.ratio.weight": [1.0, 2.0]}}}
    metadata, trials = simulate_sweep(tmp_path, compute_score, 2, folds=True, split="test", variants=variants)
    options = SweepRuns(metadata.sweep, 2, trials).select_options(metadata.sweep.conditions[0])
    assert [option.params["loss.ratio.weight"] for option in options.values()] == [2, 1]


@pytest.mark.parametrize(
    ("other_values", "expected_start"), [([1.0, 2.0, 4.0], "The sweeps share 2 of"), ([4.0, 8.0], "The sweeps have no")]
)
def test_comparison_of_two_sweeps_counts_their_shared_settings(tmp_path, other_values, expected_start):
    studies = [
        NamedStudy(name, *simulate_sweep(tmp_path, lambda config: 50, **curves), [])
        for name, curves in (("first", CURVE), ("second", {"curves": {"loss.ratio.weight": other_values}}))
    ]
    [verdict] = build_comparison(studies).verdicts
    assert verdict.startswith(expected_start)
