"""Progress output: a live table on a terminal, and otherwise a log line for each finished trial."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from reidsearch.records import Trial, format_params
from reidsearch.study.best_trial import get_untrained_warning, rank_trials
from reidsearch.study.metadata import StudyMetadata
from reidsearch.utils.console import console, escape_control_characters, format_duration, get_logger

logger = get_logger(__name__)

_MAX_ROWS = 14
_STATE_STYLES = {"running": "cyan", "pruned": "dim", "diverged": "yellow", "failed": "red"}
_SUMMARY_INTERVAL_SECONDS = 60


def format_trial_counts(trials: list[Trial], total: float | None, is_running: bool = True) -> str:
    """Return the number of finished `trials` out of `total`, followed by the count of each state.

    Unless the study `is_running`, its unfinished trials are shown as paused.
    """
    state_counts = Counter(trial.state if is_running or trial.state != "running" else "paused" for trial in trials)
    finished_count = sum(trial.state != "running" for trial in trials)
    total_suffix = f" of {total:g}" if total and total < math.inf else ""
    return f"{finished_count}{total_suffix} trials done" + "".join(
        f", {count} {state}" for state, count in sorted(state_counts.items())
    )


def describe_best_trial(trials: list[Trial], metric: str) -> str:
    """Return a phrase with the best validation `metric` among `trials`, and its difference from trial 0."""
    if not (ranked_trials := rank_trials(trials, metric)):
        return "no complete trial yet"
    best, recipe_score = ranked_trials[0], trials[0].get_value(metric)
    if warning := get_untrained_warning(best, trials, metric):
        return f"the leading trial, {best.number}, is {warning}"
    text = f"best validation {metric} {best.get_score(metric):.2f}"
    if best.progress.final and (scores_without_rerank := best.progress.final.without_rerank):
        text += f" ({scores_without_rerank[metric]:.2f} without re-ranking)"
    text += f" in trial {best.number}"
    if best.number == 0:
        return f"{text}, the recipe"
    return text if recipe_score is None else f"{text}, {best.get_score(metric) - recipe_score:+.2f} over trial 0"


def build_progress_table(trials: list[Trial], metric: str, best_first: bool) -> Table:
    """Return a table of the running `trials`, trial 0 and the newest others, with their latest `metric`.

    With `best_first`, the three best trials are always included, and the best one is highlighted.
    """
    running = [trial for trial in trials if trial.state == "running"][: _MAX_ROWS // 2]
    best_trials = rank_trials(trials, metric)[:3] if best_first else []
    winner = best_trials[0] if best_trials and not get_untrained_warning(best_trials[0], trials, metric) else None
    trials_by_number = {
        trial.number: trial for trial in [*best_trials, *running, *trials[:1], *trials[::-1][:_MAX_ROWS]]
    }
    table = Table("trial", "state", "steps", metric, "time", "parameters", box=box.SIMPLE_HEAD, pad_edge=False)
    for trial in sorted(list(trials_by_number.values())[:_MAX_ROWS], key=lambda trial: trial.number):
        progress = trial.progress
        trial_metric = trial.resolve_metric(metric)
        score = f"{progress.history[-1][1][trial_metric]:.2f}" if progress.history and not trial.cause else ""
        score += f" {trial_metric}" if score and trial_metric != metric else ""
        steps = f"{progress.steps}/{trial.config['train.steps']}"
        cells = (
            str(trial.number),
            trial.state,
            f"{steps} + {progress.refit_steps}" if progress.refit_steps else steps,
            score,
        )
        style = "bold green" if trial is winner else _STATE_STYLES.get(trial.state)
        parameters = Text(escape_control_characters(format_params(trial.params)))
        table.add_row(*cells, format_duration(progress.seconds), parameters, style=style)
    return table


class ProgressDisplay:
    """Display the progress of `trials`, a list that the store keeps extending.

    If the stage `is_search`, the best trial is shown too, except for `auto`, whose trials differ in length. With
    `has_deadlines`, the runs fill the study's time budget, which gives the remaining time.
    """

    def __init__(
        self, metadata: StudyMetadata, trials: list[Trial], is_search: bool, has_deadlines: bool = False
    ) -> None:
        self.metadata, self.has_deadlines = metadata, has_deadlines
        self.metric = metadata.metric
        self.trials = trials
        self.is_search = is_search
        # Runs and reruns have a `trial` parameter, so they need another noun.
        self.noun = "trial" if is_search or metadata.sweep else "run" if metadata.auto else "rerun"
        self.has_comparable_scores = not metadata.auto
        self.is_live = console.is_terminal and logger.isEnabledFor(logging.INFO)
        self.live = Live(console=console, auto_refresh=False, transient=True)
        self.unreported_numbers = {trial.number for trial in trials if trial.state == "running"}
        self.trial_count = len(trials)
        self.last_summary_time = time.monotonic()

    @contextmanager
    def start_display(self) -> Iterator[None]:
        """Show the live table for the duration of the block, if the console is a terminal and not quiet."""
        if not self.is_live:
            yield
            return
        with self.live:
            yield

    def update_display(self, total: float, slot_count: int, budget_seconds: float) -> None:
        """Redraw the table, or log the newly finished trials.

        The remaining time is estimated for `total` trials on `slot_count` workers, and capped at `budget_seconds`.
        """
        if self.is_live:
            footer = Text("\n".join(self._format_summary(total, slot_count, budget_seconds)))
            self.live.update(
                Group(build_progress_table(self.trials, self.metric, self.is_search), footer), refresh=True
            )
            return
        self.unreported_numbers.update(range(self.trial_count, len(self.trials)))
        self.trial_count = len(self.trials)
        finished = [self.trials[number] for number in sorted(self.unreported_numbers) if self.trials[number].finished]
        for trial in finished:
            self.unreported_numbers.remove(trial.number)
            metric = trial.resolve_metric(self.metric)
            result = trial.cause or f"{trial.split} {metric} {trial.get_value(metric):.2f}"
            if trial.state == "pruned":
                result += f" at step {trial.progress.steps}"
            logger.info(f"{self.noun} {trial.number} {trial.state}: {result} | {format_params(trial.params)}")
        if finished or time.monotonic() - self.last_summary_time > _SUMMARY_INTERVAL_SECONDS:
            self.last_summary_time = time.monotonic()
            logger.info("  " + " | ".join(self._format_summary(total, slot_count, budget_seconds)))

    def _format_summary(self, total: float, slot_count: int, budget_seconds: float) -> list[str]:
        """Return a line with the trial counts, throughput and remaining time, and one with the best trial."""
        recent_runs = [trial.progress for trial in self.trials[-50:] if trial.progress.seconds]
        running = [trial for trial in self.trials if trial.state == "running"]
        fields = [format_trial_counts(self.trials, total)]
        if self.has_deadlines and self.metadata.time_limit:
            fields.append(f"about {format_duration(max(0, self.metadata.time_limit - self.metadata.seconds))} left")
        elif recent_runs and (remaining_count := len(running) + total - len(self.trials)) > 0:
            images_per_second = sum(run.images for run in recent_runs) / sum(run.seconds for run in recent_runs)
            fields.append(f"{images_per_second * min(slot_count, remaining_count):,.0f} images/s")
            durations = [trial.progress.seconds for trial in self.trials[-50:] if trial.finished] or [
                trial.progress.seconds * trial.config["train.steps"] / trial.progress.steps
                for trial in running
                if trial.progress.steps
            ]
            if durations and (mean_seconds := sum(durations) / len(durations)):
                running_seconds = sum(max(0, mean_seconds - trial.progress.seconds) for trial in running)
                remaining_seconds = min(
                    budget_seconds, (running_seconds + mean_seconds * (total - len(self.trials))) / max(1, slot_count)
                )
                if remaining_seconds < math.inf:
                    fields.append(f"about {format_duration(max(0, remaining_seconds))} left")
        lines = [" | ".join(fields)]
        if self.is_search and self.has_comparable_scores:
            lines.append(describe_best_trial(self.trials, self.metric))
        return lines
