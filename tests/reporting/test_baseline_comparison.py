"""The verdict on a search, against the recipe and the untrained backbone."""

import pytest

from reidsearch.records import METRICS, Evaluation, Progress, Trial
from reidsearch.reporting.baseline_comparison import build_confirmation_tables, build_verdict, describe_later_leader
from reidsearch.study.metadata import Confirmation, StudyMetadata
from tests.simulation import DATA, make_progress


def make_run(number, score, untrained_score):
    scores, untrained = dict.fromkeys(METRICS, score), dict.fromkeys(METRICS, untrained_score)
    final = Evaluation(scores=scores, cmc=[], queries=10, skipped=0, protocol="all", ap="plain")
    progress = Progress(history=[(1, scores)], final=final, untrained=untrained)
    return Trial(number=number, params={}, config={}, state="complete", progress=progress)


def make_confirmed_study(test_scores, untrained_score):
    """Return the arguments of `build_verdict`. On validation, trial 0 is well above the untrained backbone."""
    run_numbers = {0: list(range(len(test_scores)))}
    confirmation = Confirmation(
        finalists=[0], seeds=2, searched=1, winner=0, fingerprint="", validation=run_numbers, test=run_numbers
    )
    runs = [make_run(number, score, untrained_score) for number, score in enumerate(test_scores)]
    return StudyMetadata(id="", name="", data=[], confirmation=confirmation), [make_run(0, 30, 10)], runs


def test_headline_warns_if_mean_test_score_is_below_untrained_backbone():
    headline = build_verdict(*make_confirmed_study([10, 6], 9.5)).headline
    assert "no better than the untrained backbone (mAP 8.00 against 9.50) on the test split" in headline


def test_verdict_above_the_untrained_backbone_gives_its_score_without_a_warning():
    text = build_verdict(*make_confirmed_study([20, 22], 9.5)).text
    assert "9.50 for the untrained backbone" in text
    assert "no better" not in text


def test_test_table_has_a_row_for_the_untrained_backbone():
    label, score, *_ = build_confirmation_tables(*make_confirmed_study([20, 22], 9.5))[0].rows[-1]
    assert label.endswith("before training")
    assert score.mean == 9.5


def make_trials(scores):
    return [
        Trial(number=number, params={}, config={}, state="complete", progress=make_progress(score))
        for number, score in enumerate(scores)
    ]


def test_unconfirmed_headline_names_best_trial_and_its_lead():
    verdict = build_verdict(StudyMetadata(id="", name="", data=[DATA]), make_trials([60, 61, 62]), [])
    assert verdict.headline == "Trial 2 leads the recipe by 2.00 mAP, not yet confirmed."


def test_unconfirmed_headline_warns_if_best_trial_is_below_untrained_backbone():
    trials = make_trials([60, 61, 62])
    trials[2].progress.untrained = {"mAP": 70}
    verdict = build_verdict(StudyMetadata(id="", name="", data=[DATA]), trials, [])
    assert verdict.headline.startswith("The leading trial, 2, is no better than the untrained")


@pytest.mark.parametrize(
    ("winner_scores", "expected_headline"),
    [
        ([62.0, 55.1, 67.9], "Trial 1 beats the recipe by 2.00 ± 0.25 mAP."),
        ([63.0, 51.0, 67.0], "Trial 1 shows no detectable difference from the recipe: 0.67 ± 6.25 mAP."),
        ([58.0, 51.1, 63.9], "Trial 1 loses to the recipe by 2.00 ± 0.25 mAP."),
    ],
)
def test_confirmed_verdict_pairs_runs_by_seed(winner_scores, expected_headline):
    runs = make_trials([60, 53, 66, *winner_scores])
    assert build_verdict(make_two_finalist_metadata(), runs[:2], runs).headline == expected_headline


def make_two_finalist_metadata():
    """Return the metadata of a search of two trials, in which `confirm` selected trial 1 on three seeds."""
    run_numbers = {0: [0, 1, 2], 1: [3, 4, 5]}
    confirmation = Confirmation(
        finalists=[0, 1], seeds=3, searched=2, winner=1, fingerprint="", validation=run_numbers, test=run_numbers
    )
    return StudyMetadata(id="", name="", data=[DATA], confirmation=confirmation)


def test_significant_loss_is_not_answered_with_a_plain_yes():
    runs = make_trials([60, 53, 66, 58.0, 51.1, 63.9])
    verdict = build_verdict(make_two_finalist_metadata(), runs[:2], runs)
    assert verdict.significance == "Yes, in favour of the recipe."


def test_better_trial_that_ran_after_confirm_is_named():
    text = describe_later_leader(make_two_finalist_metadata(), make_trials([60, 62, 61, 65]))
    assert text.startswith("Trial 3 ran after confirm, and scores 65.00 mAP on validation, against 62.00 for trial 1.")


@pytest.mark.parametrize("scores", [[63, 62], [60, 62, 61]])
def test_no_later_leader_is_named_without_a_better_later_trial(scores):
    assert describe_later_leader(make_two_finalist_metadata(), make_trials(scores)) is None
