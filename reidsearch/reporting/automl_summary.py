"""The sentences and tables on a run of `auto`: the model that it selected, and that model's scores."""

import statistics
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from reidsearch.analysis.intervals import estimate_score
from reidsearch.config.keys import FlatConfig
from reidsearch.errors import UserError
from reidsearch.records import (
    PROXY,
    Trial,
    describe_score_context,
    format_params,
    format_untrained_warning,
    get_baseline_name,
    list_metrics,
)
from reidsearch.records.calibration import Calibration
from reidsearch.records.model_files import describe_refit, read_threshold
from reidsearch.reporting.baseline_comparison import Verdict, build_verdict
from reidsearch.reporting.tables import Cell, Table
from reidsearch.reporting.trial_tables import build_trial_list
from reidsearch.study.automl_description import get_changed_params
from reidsearch.study.automl_record import MODEL_DIRECTORY, AutoRecord, compute_setting_key
from reidsearch.study.delivered_model import describe_replacement
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import StudyMetadata

_WIDE_INTERVAL, _LOW_RANK1 = 5, 80
"""In percent."""


def build_auto_verdict(auto: AutoRecord, trials: list[Trial], final_runs: list[Trial]) -> Verdict:
    """Describe the scores of the model that `auto` delivered after its search `trials`.

    That is the model in `model/`, which need not come from the last of the `final_runs`.
    """
    if not (record := auto.delivered):
        return Verdict("There is no model yet.", "If `auto` is not running, the same command resumes it.")
    run = final_runs[record.run]
    progress, final = run.progress, run.progress.final
    assert final
    summary = final.to_summary()
    score = estimate_score(final, run.metric)
    subject = "Before its refit on all photos, the model" if final.before_refit else "The model"
    if run.metric == PROXY:
        headline = f"{subject} has a proxy score of {score} on the {run.split} split."
    else:
        headline = f"{subject} scores {score} mAP and {estimate_score(final, 'rank1')} rank-1 on the {run.split} split."
    if warning := format_untrained_warning(run.metric, summary, progress.untrained):
        headline += f" That is {warning}."
    if "rank1" in final.scores:
        correct_count = final.scores["rank1"] / 100 * final.queries
        headline += f" Its first match is correct for {correct_count:,.0f} of {final.queries:,} photos."
    sentences = [
        "This is an interim model, selected on the same images."
        if record.is_interim
        else "No selection used the test split."
    ]
    if score.half_width is not None:
        sentences.append("The ± is the 95% confidence interval for the sample of identities.")
    if final.before_refit:
        sentences.append(describe_refit(progress.steps, progress.refit_steps))
        if len(record.selection.trials) > 1:
            sentences.append("Those steps are the sums over its networks.")
    elif progress.refit_steps:
        sentences.append("The model has trained on the validation images too.")
    if not progress.untrained and (validation_untrained := trials[0].progress.untrained):
        sentences.append(
            f"On validation, the {get_baseline_name(summary)} of trial 0 scores "
            f"{validation_untrained[trials[0].metric]:.2f} {trials[0].metric}, "
            f"against {record.selection.score:.2f} for the selected trials."
        )
    if progress.skipped_steps:
        sentences.append(
            f"Throughput dropped, so {progress.skipped_steps:,} of its {progress.steps:,} steps were skipped to meet "
            "the time budget. Retraining runs all steps, and so gives a different score."
        )
    return Verdict(
        headline, " ".join(sentences), context=describe_score_context(run.metric, summary, progress.untrained)
    )


def suggest_improvements(auto: AutoRecord, trials: list[Trial], final_runs: list[Trial]) -> Iterator[str]:
    """Yield what `trials` and `final_runs` suggest for a better model than the one that `auto` delivered."""
    if not (record := auto.delivered) or not (final := final_runs[record.run].progress.final):
        return
    members = [trials[number] for number in record.selection.trials]
    extended_keys = {compute_setting_key(member): member.progress.steps for member in members}
    has_stopped_improving = all(
        any(compute_setting_key(trial) == key and trial.progress.steps > steps for trial in trials)
        for key, steps in extended_keys.items()
    )
    if has_stopped_improving:
        yield "Longer training scored no higher on validation, so more identities or photos would help more than time."
    else:
        yield "Training was ended by the time budget. The same command with a longer --time continues it."
    if PROXY in final.scores:
        yield "A few labelled identities as a test split would measure the accuracy, which the proxy does not."
        return
    if (estimate_score(final, "mAP").half_width or 0) > _WIDE_INTERVAL:
        yield f"The score rests on {final.identities:,} identities. More identities would make it more precise."
    if final.scores["rank1"] < _LOW_RANK1:
        yield (
            f"A true match is among the first 10 for {final.scores['rank10']:.0f}% of the photos, so review several "
            "candidates of each match. Check the errors in the report for wrong labels and loose crops."
        )


def describe_model_history(auto: AutoRecord) -> list[str]:
    """Return sentences on each model of `auto` that replaced another or lost to it, and on an unfinished search."""
    sentences = [sentence for record in auto.models for sentence in describe_replacement(auto, record)]
    if auto.delivered and (not auto.is_finished or auto.models[-1].pending):
        sentences.append("The search for a better model is unfinished. Unless it is running, the same command resumes.")
    return sentences


def describe_confirmation(metadata: StudyMetadata, trials: list[Trial], confirmation_runs: list[Trial]) -> list[str]:
    """Return the verdict of `confirm` on a run of `auto`, or nothing if `confirm` has not been run.

    The parameters are those of `build_verdict`.
    """
    if metadata.current_confirmation:
        return [build_verdict(metadata, trials, confirmation_runs).text]
    if metadata.confirmation:
        return ["`confirm` was run on short trials or for an earlier model. Run it again for a verdict on this one."]
    return []


def read_delivered_threshold(directory: StudyDirectory, final_run: Trial) -> Calibration | None:
    """Return the threshold in `model/` of `directory`, which the user may have set, or else that of `final_run`."""
    with suppress(UserError):  # a damaged file is reported by the commands that use it
        return read_threshold(directory.path / MODEL_DIRECTORY) or final_run.progress.calibration
    return None


def build_final_table(final_run: Trial) -> Table:
    """Tabulate the scores of the complete `final_run`."""
    final = final_run.progress.final
    assert final
    row: list[Cell] = [estimate_score(final, metric) for metric in list_metrics(final.scores)]
    subject = "The model before its refit" if final.before_refit else "The model"
    note = "One seed. The ± is the 95% confidence interval for the sample of identities."
    return Table("final", f"{subject}, on the {final_run.split} split", list(list_metrics(final.scores)), [row], note)


def build_trials_table(auto: AutoRecord, trials: list[Trial]) -> Table:
    """Tabulate the `trials` of `auto`, each with its candidate and the parameters that differ from it."""

    def get_settings(trial: Trial) -> FlatConfig:
        return {
            "candidate": auto.get_candidate(trial.config).name,
            "changed from it": format_params(get_changed_params(auto, trial)),
        }

    note = "On the validation split, with one shared seed. Only trials of similar duration are comparable."
    if auto.dataset:
        note += " A longer trial of the same setting continues the shorter one, and its seconds include that one's."
    if any(trial.state == "pruned" and trial.cause for trial in trials):
        note += " A pruned trial's network embeds too slowly for the time budget."
    metric = auto.candidates[0].space.strategy.metric
    return replace(build_trial_list(trials, metric, get_settings), note=note)


def select_comparable_trials(auto: AutoRecord, trials: list[Trial], reference: Trial) -> list[Trial]:
    """Return the `trials` of `auto` with the candidate and `input.flip` of `reference`, at their most common length.

    They differ only in the tuned parameters, so their scores can be used to estimate importance.
    """
    candidate = auto.get_candidate(reference.config)
    candidate_trials = [
        trial
        for trial in trials
        if candidate.contains_config(trial.config)
        and trial.config["input.flip"] == reference.config["input.flip"]
        and (trial.state != "pruned" or trial.progress.history)
    ]
    step_count = statistics.mode(trial.config["train.steps"] for trial in candidate_trials)
    return [trial for trial in candidate_trials if trial.config["train.steps"] == step_count]
