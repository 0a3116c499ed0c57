"""The `status` command, whose summary is also printed at the end of a study."""

from pathlib import Path
from typing import TYPE_CHECKING

from reidsearch.cli.job_submission import is_jobs_address
from reidsearch.cli.output import print_rich_table
from reidsearch.utils.console import format_duration

if TYPE_CHECKING:
    from reidsearch.records import Trial
    from reidsearch.study.directory import StudyDirectory
    from reidsearch.study.metadata import StudyMetadata


def show_status(study: str, /, *, follow: bool = False) -> None:
    """Show a study's progress and its best trials.

    Parameters
    ----------
    study
        A study directory, or the address of a submitted job.
    follow
        Stream a job's output until it ends.
    """
    if is_jobs_address(study):
        from reidsearch.execution import submission

        for text in submission.stream_job_logs(study, follow):
            print(text, end="", flush=True)
    else:
        print_status(Path(study))


def print_status(path: Path) -> None:
    """Print the progress and results of the search, sweep or `auto` study in the directory `path`."""
    from reidsearch import api
    from reidsearch.search.progress import format_trial_counts

    directory = api.open_study(path)
    metadata, trials, is_running = directory.load_metadata(), directory.load_trials(), directory.is_running
    if metadata.auto:
        _print_auto_status(directory, metadata, trials)
        return
    dataset_names = ", ".join(dict.fromkeys(dataset.name for dataset in metadata.data))
    state = "running" if is_running else _describe_idle_state(metadata, trials)
    print(f"{metadata.name} on {dataset_names}: {format_trial_counts(trials, metadata.trials, is_running)} ({state})")
    if metadata.sweep:
        from reidsearch.reporting.sweeps import build_sweep_tables

        for table in build_sweep_tables(metadata, trials):
            print(f"\n{table.title}\n{table.to_markdown()}{table.note}")
    else:
        _print_search_results(directory, metadata, trials)


def _describe_idle_state(metadata: "StudyMetadata", trials: "list[Trial]") -> str:
    """Describe a study that no process is running: finished, or stopped with the way to continue it."""
    if all(trial.state != "running" for trial in trials) and len(trials) >= (metadata.trials or 0):
        return "finished"
    if metadata.time_limit:
        return f"stopped after {_format_time_used(metadata.seconds, metadata.time_limit)}; a larger --time extends it"
    return "stopped; the same command resumes it"


def _format_time_used(seconds: float, limit_seconds: float) -> str:
    return f"{format_duration(seconds)} of {format_duration(limit_seconds)}"


def _print_search_results(directory: "StudyDirectory", metadata: "StudyMetadata", trials: "list[Trial]") -> None:
    from reidsearch.analysis.local_sweep import load_local_sweep
    from reidsearch.analysis.range_suggestions import suggest_ranges
    from reidsearch.records import describe_score_context
    from reidsearch.reporting import local_sweep
    from reidsearch.reporting.findings import describe_range_suggestion
    from reidsearch.search.progress import build_progress_table, describe_best_trial
    from reidsearch.study.best_trial import find_untrained_scores, rank_trials, select_best_trial

    around = load_local_sweep(directory, metadata, trials)
    print_rich_table(build_progress_table(trials, metadata.metric, best_first=True))
    summary = describe_best_trial(trials, metadata.metric)
    print(f"{summary[0].upper()}{summary[1:]}.")
    if ranked_trials := rank_trials(trials, metadata.metric):
        best_trial = ranked_trials[0]
        assert metadata.space and best_trial.progress.final
        untrained_scores = find_untrained_scores(best_trial, trials)
        print(describe_score_context(metadata.metric, best_trial.progress.final.to_summary(), untrained_scores))
        for suggestion in suggest_ranges(metadata.space, trials, around.curves if around else ()):
            print(describe_range_suggestion(suggestion))
    if metadata.confirmation:
        from reidsearch.reporting.baseline_comparison import build_verdict

        print(build_verdict(metadata, trials, directory.load_trials("confirm")).text)
    elif len(ranked_trials) > 1:
        print("These scores are from one seed. `reidsearch confirm` tests whether the difference is significant.")
    if around:
        lines = [
            local_sweep.describe_attribution(around),
            *(local_sweep.describe_curve(curve, metadata.metric) for curve in around.curves),
            local_sweep.describe_intervals(around),
            *local_sweep.list_warnings(around, select_best_trial(metadata, trials)[0].number),
        ]
        print(f"\nAround trial {around.plan.winner}, on validation:", *filter(None, lines), sep="\n  ")


def _print_auto_status(directory: "StudyDirectory", metadata: "StudyMetadata", trials: "list[Trial]") -> None:
    from reidsearch.reporting.automl_summary import (
        build_auto_verdict,
        build_trials_table,
        describe_confirmation,
        describe_model_history,
        suggest_improvements,
    )
    from reidsearch.search.progress import format_trial_counts
    from reidsearch.study.automl_description import describe_plan, describe_selection

    assert metadata.auto and metadata.time_limit
    trial_counts = format_trial_counts(trials, None, directory.is_running)
    time_used = _format_time_used(metadata.seconds, metadata.time_limit)
    print(f"{metadata.name} on {metadata.data[0].name}: {trial_counts}, in {time_used}")
    print(
        build_trials_table(metadata.auto, trials).to_markdown(),
        *describe_plan(metadata.auto),
        *describe_selection(metadata.auto, trials),
        "",
        sep="\n",
    )
    final_runs = directory.load_trials("final")
    print(build_auto_verdict(metadata.auto, trials, final_runs).text)
    print(*suggest_improvements(metadata.auto, trials, final_runs))
    confirmation_lines = describe_confirmation(metadata, trials, directory.load_trials("confirm"))
    for line in describe_model_history(metadata.auto) + confirmation_lines:
        print(line)
