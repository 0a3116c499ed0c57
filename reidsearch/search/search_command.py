"""The `search` command: sample a space, scoring each trial on held-out identities."""

import math
import time
from pathlib import Path

from reidsearch.config.budget import SearchBudget
from reidsearch.config.keys import FlatConfig
from reidsearch.config.launch import Launch
from reidsearch.config.space import SearchSpace
from reidsearch.errors import UserError
from reidsearch.records import Trial
from reidsearch.search import preflight
from reidsearch.search.batch_size import fit_space_to_data
from reidsearch.search.metric_selection import fit_metric_to_data
from reidsearch.search.samplers.optuna_adapter import get_params_in_space
from reidsearch.search.sampling_suggester import SamplingSuggester
from reidsearch.search.session import open_session
from reidsearch.search.store import TrialStore
from reidsearch.study.directory import StudyDirectory
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import format_duration, get_logger

logger = get_logger(__name__)


def run_search(
    name: str | Path,
    space: SearchSpace,
    initial_points: list[FlatConfig],
    directory: StudyDirectory,
    budget: SearchBudget,
    launch: Launch,
    dry_run: bool,
) -> None:
    """Run, resume or extend a search.

    Parameters
    ----------
    name
        The name or path of the space file. Its stem names the study.
    space
        The space, with the sampler and pruner to use.
    initial_points
        Points to try after the recipe and before sampling.
    directory
        The study directory.
    budget
        The limits on the study's total trial count and duration.
    launch
        The cluster, resources and services.
    dry_run
        Whether only to validate the search and estimate its duration.

    Raises
    ------
    UserError
        If the space or its data is invalid, or if no trial completes.
    """
    workloads = WorkloadFactory()
    recipe = space.build_config({})
    # This reports errors in the data before downloading any weights.
    space = fit_metric_to_data(space, workloads.get_dataset(recipe.data))
    space = fit_space_to_data(space, workloads)
    fields = {"space": space, "starts": initial_points, "trials": budget.trials, "time_limit": budget.seconds}
    boundary_configs = space.build_boundary_configs(workloads.check_network)
    metadata = preflight.validate_study(name, boundary_configs, "validation", workloads, **fields)
    preflight.check_searched_keys_effective(space, boundary_configs, workloads)
    if dry_run:
        preflight.run_dry_run(directory, directory.merge_metadata(metadata), launch, workloads, recipe, budget.trials)
        return
    with (
        directory.acquire_lock(),
        open_session(directory, directory.merge_metadata(metadata), launch, workloads) as session,
    ):
        preflight.save_splits(directory, recipe, workloads)
        store, metadata = session.get_store("trials"), session.metadata
        metadata.trials = budget.trials and max(budget.trials, len(store.trials))
        _fail_unfinished_trials_outside_space(store, space)
        suggester = SamplingSuggester(store.trials, space, budget.trials, metadata.starts, workloads.check_network)
        session.run_trials(store, suggester, budget.start_time)
        if suggester.total < (budget.trials or math.inf):
            metadata.trials = len(store.trials)
            logger.info(f"Every point of the space has been tried, in {len(store.trials)} trials.")
        if not any(trial.state == "complete" for trial in store.trials):
            raise UserError(_describe_missing_results(store.trials, budget))


def _fail_unfinished_trials_outside_space(store: TrialStore, space: SearchSpace) -> None:
    """Mark unfinished trials outside `space` as failed, so that narrowing it drops a trial that keeps crashing."""
    for trial in store.trials[1:]:
        if trial.state == "running" and get_params_in_space(space, trial) is None:
            trial.state, trial.cause, trial.finished = "failed", "it left the space before it ended", time.time()
            store.save_trial(trial)


def _describe_missing_results(trials: list[Trial], budget: SearchBudget) -> str:
    """Return the error message for a search in which no trial completed."""
    if not budget.seconds or (trials and trials[0].cause):
        return f"No trial completed. Trial 0: {trials[0].cause}"
    detail = "Startup used the entire budget."
    if trials and (progress := trials[0].progress).steps:
        steps = trials[0].config["train.steps"]
        duration = format_duration(progress.seconds * steps / progress.steps)
        detail = f"Trial 0 is saved at step {progress.steps} of {steps}, and needs about {duration} in total."
    time_limit = format_duration(budget.seconds)
    return f"No trial could finish in --time {time_limit}. {detail} Resume with a larger --time."
