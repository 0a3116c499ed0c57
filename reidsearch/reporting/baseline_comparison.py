"""The verdict and the tables that compare a search's best trial with its baseline: the recipe, or `auto`'s choice."""

import statistics
from typing import NamedTuple

from reidsearch.analysis.bootstrap import bootstrap_identity_interval
from reidsearch.analysis.intervals import Estimate, compute_standard_deviation, estimate_mean, estimate_paired_gain
from reidsearch.config.keys import FlatConfig
from reidsearch.records import (
    PROXY,
    WORST_SCORE,
    Trial,
    describe_score_context,
    format_params,
    format_untrained_warning,
    list_metrics,
)
from reidsearch.reporting.tables import Cell, Table
from reidsearch.study.best_trial import get_untrained_warning, rank_trials
from reidsearch.study.metadata import Confirmation, StudyMetadata

_DEVIATION_METRICS = ("mAP", "rank1", PROXY)
"""The metrics whose standard deviation is tabulated."""


class Verdict(NamedTuple):
    """The sentences on a study's main result."""

    headline: str
    detail: str
    significance: str = ""
    """A short answer to whether the lead is significant."""
    context: str = ""
    """The queries and the baselines behind the score."""

    @property
    def text(self) -> str:
        """The headline, the detail and the context, as one paragraph."""
        return " ".join(filter(None, (self.headline, self.detail, self.context)))


def build_verdict(metadata: StudyMetadata, trials: list[Trial], confirmation_runs: list[Trial]) -> Verdict:
    """Compare the best trial with the baseline: on the test split if it is confirmed, and otherwise on validation.

    If the best trial does not beat the untrained backbone, that becomes the headline.

    Parameters
    ----------
    metadata
        The search's metadata.
    trials
        Its trials, by number.
    confirmation_runs
        The runs of its `confirm` stage, by number.
    """
    metric = metadata.metric
    if not (ranked_trials := rank_trials(trials, metric)):
        return Verdict("No trial has completed yet.", "")
    if confirmation := metadata.confirmation:
        best_trial = trials[confirmation.winner]
        runs = [confirmation_runs[number] for number in confirmation.test[confirmation.winner]]
        if metric == PROXY:  # the test split may have labels
            metric = _list_test_metrics(confirmation, confirmation_runs)[0]
        verdict = _build_confirmed_verdict(confirmation, confirmation_runs, metric)
    else:
        best_trial, runs = ranked_trials[0], ranked_trials[:1]
        verdict = _build_unconfirmed_verdict(best_trial, trials[0], len(ranked_trials), metric)
    warning = get_untrained_warning(best_trial, trials, metadata.metric)
    if summary := _average_summaries(runs):
        untrained = _average_scores(_list_untrained_scores(runs))
        if not untrained and not confirmation:
            untrained = trials[0].progress.untrained
        verdict = verdict._replace(context=describe_score_context(metric, summary, untrained))
        if confirmation and (test_warning := format_untrained_warning(metric, summary, untrained)):
            warning = f"{test_warning} on the test split"
    if warning:
        headline = f"The leading trial, {best_trial.number}, is {warning}."
        return verdict._replace(headline=headline, detail=f"{verdict.headline} {verdict.detail}")
    return verdict


def _list_test_metrics(confirmation: Confirmation, confirmation_runs: list[Trial]) -> tuple[str, ...]:
    finals = (confirmation_runs[number].progress.final for numbers in confirmation.test.values() for number in numbers)
    return list_metrics(next((final.scores for final in finals if final), {}))


def _average_summaries(runs: list[Trial]) -> FlatConfig | None:
    """Return the evaluation summary of the `runs` that have one, with their mean scores."""
    if not (finals := [run.progress.final for run in runs if run.progress.final]):
        return None
    without_rerank = _average_scores([final.without_rerank for final in finals if final.without_rerank])
    mean_scores = _average_scores([final.scores for final in finals])
    return finals[0].model_copy(update={"scores": mean_scores, "without_rerank": without_rerank}).to_summary()


def _list_untrained_scores(runs: list[Trial]) -> list[dict[str, float]]:
    return [run.progress.untrained for run in runs if run.progress.untrained]


def _average_scores(rows: list[dict[str, float]]) -> dict[str, float] | None:
    return {metric: statistics.mean(row[metric] for row in rows) for metric in rows[0]} if rows else None


def _estimate_mean_score(runs: list[Trial], metric: str) -> Estimate:
    return estimate_mean([run.get_score(metric) for run in runs])


def _get_baseline_name(confirmation: Confirmation) -> str:
    return "the recipe" if confirmation.final_run is None else "auto's choice"


def _build_unconfirmed_verdict(best_trial: Trial, recipe_trial: Trial, complete_count: int, metric: str) -> Verdict:
    score = f"{best_trial.get_score(metric):.2f} {metric} on validation"
    advice = "Run reidsearch confirm to test it."
    if complete_count == 1:
        return Verdict(f"Only trial {best_trial.number} has completed, with {score}.", "")
    if best_trial.number == 0:
        return Verdict(f"The recipe itself leads, with {score}.", f"That is the score of one seed. {advice}")
    if recipe_trial.state != "complete":
        headline = f"Trial {best_trial.number} leads, with {score}."
        return Verdict(headline, f"The recipe has no score to compare it with. {advice}")
    lead = best_trial.get_score(metric) - recipe_trial.get_score(metric)
    detail = f"It scores {score}. That is the best of several trials on one seed, so the lead may be overestimated."
    if (half_width := bootstrap_identity_interval([best_trial], [recipe_trial], metric)) is not None:
        detail += f" The sample of identities alone gives the lead a 95% interval of ± {half_width:.2f}."
    headline = f"Trial {best_trial.number} leads the recipe by {lead:.2f} {metric}, not yet confirmed."
    return Verdict(headline, f"{detail} {advice}", "Not so far." if lead <= (half_width or 0) else "Not known yet.")


def _build_confirmed_verdict(confirmation: Confirmation, confirmation_runs: list[Trial], metric: str) -> Verdict:
    winner_runs = [confirmation_runs[number] for number in confirmation.test[confirmation.winner]]
    baseline_runs = [confirmation_runs[number] for number in confirmation.test[confirmation.baseline]]
    winner_score = _estimate_mean_score(winner_runs, metric)
    baseline_score = _estimate_mean_score(baseline_runs, metric)
    baseline_name, is_auto = _get_baseline_name(confirmation), confirmation.final_run is not None
    method = f"These are 95% intervals over {confirmation.seeds} fresh, paired seeds."
    if is_auto:
        method = f"Each run had the cost of the final run. {method}"
    if confirmation.winner == confirmation.baseline:
        comparison = "significantly beat it" if is_auto else "beat it"
        headline = f"{baseline_name.capitalize()} remains the best: no finalist {comparison} on fresh seeds."
        return Verdict(headline, f"Its test {metric} is {winner_score}. {method}")
    if bootstrap_identity_interval(winner_runs, baseline_runs, metric) is not None:
        method += " The interval of the difference also covers the sample of test identities."
    if is_auto:
        method += f" The delivered model is unchanged; `export` now gives trial {confirmation.winner} for `train`."
    detail = f"On the test split it scores {winner_score} {metric}, and {baseline_name} {baseline_score}. {method}"
    gain, subject = estimate_paired_gain(winner_runs, baseline_runs, metric), f"Trial {confirmation.winner}"
    if not gain.excludes_zero:
        headline = f"{subject} shows no detectable difference from {baseline_name}: {gain} {metric}."
        return Verdict(headline, detail, "No.")
    relation, significance = ("beats", "Yes.") if gain.mean > 0 else ("loses to", f"Yes, in favour of {baseline_name}.")
    return Verdict(f"{subject} {relation} {baseline_name} by {abs(gain)} {metric}.", detail, significance)


def describe_later_leader(metadata: StudyMetadata, trials: list[Trial]) -> str | None:
    """Name the best of the `trials` that ran after `confirm`, if it outscores the trial that `confirm` selected."""
    if not (confirmation := metadata.confirmation):
        return None
    metric, winner_score = metadata.metric, trials[confirmation.winner].get_score(metadata.metric)
    later_trials = rank_trials(trials[confirmation.searched :], metric)
    if not later_trials or (score := later_trials[0].get_score(metric)) <= winner_score:
        return None
    return (
        f"Trial {later_trials[0].number} ran after confirm, and scores {score:.2f} {metric} on validation, against "
        f"{winner_score:.2f} for trial {confirmation.winner}. Run confirm again to compare them on fresh seeds."
    )


def build_confirmation_tables(
    metadata: StudyMetadata, trials: list[Trial], confirmation_runs: list[Trial]
) -> list[Table]:
    """Return the tables of test scores and of finalists, or nothing if the search is not confirmed.

    The parameters are those of `build_verdict`.
    """
    if not (confirmation := metadata.confirmation):
        return []
    return [
        _build_test_table(confirmation, confirmation_runs),
        _build_finalists_table(confirmation, trials, confirmation_runs, metadata.metric),
    ]


def _format_finalist(confirmation: Confirmation, trial_number: int) -> str:
    label = str(trial_number)
    if trial_number == confirmation.baseline:
        label += f" ({_get_baseline_name(confirmation).removeprefix('the ')})"
    return f"{label} (winner)" if trial_number == confirmation.winner else label


def _build_score_row(label: str, scores_by_seed: list[dict[str, float]]) -> list[Cell]:
    columns = {metric: [scores[metric] for scores in scores_by_seed] for metric in list_metrics(scores_by_seed[0])}
    deviations = (compute_standard_deviation(columns[metric]) for metric in columns if metric in _DEVIATION_METRICS)
    return [label, *map(estimate_mean, columns.values()), *deviations]


def _build_test_table(confirmation: Confirmation, confirmation_runs: list[Trial]) -> Table:
    metrics = _list_test_metrics(confirmation, confirmation_runs)
    deviation_columns = [f"{metric} SD" for metric in metrics if metric in _DEVIATION_METRICS]
    rows: list[list[Cell]] = []
    for trial_number, run_numbers in confirmation.test.items():
        label = _format_finalist(confirmation, trial_number)
        runs = [confirmation_runs[number] for number in run_numbers]
        rows.append(_build_score_row(label, [{metric: run.get_score(metric) for metric in metrics} for run in runs]))
        without_rerank = [run.progress.final and run.progress.final.without_rerank for run in runs]
        if any(without_rerank):
            scores = [run_scores or dict.fromkeys(metrics, WORST_SCORE) for run_scores in without_rerank]
            rows.append(_build_score_row(f"{label}, without re-ranking", scores))
        if untrained := _list_untrained_scores(runs):
            rows.append(_build_score_row(f"{label}, before training", untrained))
    note = "± is Student's 95% interval over a row's seeds, and SD their standard deviation."
    if confirmation.final_run is None:
        note = f"Trained on the training split, with no identities held out for validation. {note}"
    return Table("test", "On the test split", ["trial", *metrics, *deviation_columns], rows, note)


def _build_finalists_table(
    confirmation: Confirmation, trials: list[Trial], confirmation_runs: list[Trial], metric: str
) -> Table:
    runs_by_trial = {
        trial_number: [confirmation_runs[number] for number in run_numbers]
        for trial_number, run_numbers in confirmation.validation.items()
    }
    baseline, baseline_name = confirmation.baseline, _get_baseline_name(confirmation)
    rows: list[list[Cell]] = [
        [
            _format_finalist(confirmation, number),
            trials[number].get_value(metric),
            _estimate_mean_score(runs, metric),
            estimate_paired_gain(runs, runs_by_trial[baseline], metric) if number != baseline else None,
            format_params(trials[number].params),
        ]
        for number, runs in runs_by_trial.items()
    ]
    columns = ["trial", f"{metric} in the search", f"{metric} on fresh seeds", f"Δ from {baseline_name}", "parameters"]
    note = "Only these scores selected the winner. ± is a 95% interval over seeds, and for Δ also over identities."
    return Table("finalists", "Finalists on validation", columns, rows, note)
