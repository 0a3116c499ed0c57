"""The `sweep --around` command: curves and an ablation around a search's winner, stored in the search's directory."""

from reidsearch.config.budget import SearchBudget
from reidsearch.config.keys import build_config
from reidsearch.config.launch import Launch
from reidsearch.errors import UserError
from reidsearch.search import preflight
from reidsearch.search.local_sweep_plan import LocalSweepSuggester, plan_local_sweep
from reidsearch.search.reruns import validate_stored_search
from reidsearch.search.session import open_session
from reidsearch.study.best_trial import select_best_trial
from reidsearch.study.directory import StudyDirectory
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

DEFAULT_SEEDS = 2


def run_local_sweep(
    directory: StudyDirectory,
    seed_count: int | None,
    data_path: str | None,
    budget: SearchBudget,
    launch: Launch,
    dry_run: bool,
) -> None:
    """Run or resume the sweep around the trial that `export` would select.

    Parameters
    ----------
    directory
        The directory of a search.
    seed_count
        The number of runs of each point. It never decreases on resuming. Default: `DEFAULT_SEEDS`.
    data_path
        The current location of the data, if it has moved since the search.
    budget
        The limit on the total duration of the sweep around this winner, apart from that of the search.
    launch
        The cluster, resources and services.
    dry_run
        Whether only to validate the sweep and estimate its duration.

    Raises
    ------
    UserError
        If the data has changed, or if a run fails.
    """
    with directory.acquire_lock():
        workloads = WorkloadFactory()
        metadata = validate_stored_search(directory, data_path, workloads)
        space, trials, confirmation_runs = metadata.space, directory.load_trials(), directory.load_trials("confirm")
        assert space
        winner, _ = select_best_trial(metadata, trials)
        previous = metadata.around if metadata.around and metadata.around.winner == winner.number else None
        seed_count = max(seed_count or 0, previous.seeds if previous else 0) or DEFAULT_SEEDS
        plan = plan_local_sweep(space, winner, trials[0], seed_count, workloads.check_network)
        plan.seconds, plan.time_limit = previous.seconds if previous else 0, budget.seconds
        if dry_run:
            suggester = LocalSweepSuggester(space, plan, trials, confirmation_runs, directory.load_trials("around"))
            config = build_config(space.relocate_paths(winner.config))
            preflight.run_dry_run(
                directory, metadata, launch, workloads, config, len(suggester.list_pending_requests())
            )
            return
        metadata.around = plan
        with open_session(directory, metadata, launch, workloads) as session:
            store = session.get_store("around")
            earlier_count = len(store.trials)
            suggester = LocalSweepSuggester(space, plan, trials, confirmation_runs, store.trials)
            plan.runs = int(suggester.total)
            reuse = f" {suggester.reused_count} earlier runs are reused as points." if suggester.reused_count else ""
            logger.info(
                f"Sweeping {len(plan.curves)} keys around trial {winner.number}, on {plan.seeds} fresh seeds: "
                f"{plan.runs - earlier_count} runs to start.{reuse}"
            )
            unfinished_runs = [run for run in store.trials if run.state == "running"]
            session.run_trials(store, suggester, budget.start_time)
            if failed_runs := [run for run in unfinished_runs + store.trials[earlier_count:] if run.state == "failed"]:
                raise UserError(
                    f"{len(failed_runs)} runs failed: {failed_runs[0].cause}\nRun the same command to retry them."
                )
