"""The `sweep` command: controlled runs on paired seeds."""

from collections.abc import Iterable
from pathlib import Path

from reidsearch.config.keys import build_config
from reidsearch.config.launch import Launch
from reidsearch.config.schema import Config
from reidsearch.config.sweep import Option, Sweep
from reidsearch.data.prepared_splits import Split
from reidsearch.errors import UserError
from reidsearch.records import PROXY
from reidsearch.search import preflight
from reidsearch.search.batch_size import fit_sweep_to_data
from reidsearch.search.session import open_session
from reidsearch.search.suggesters import ListSuggester, TrialRequest
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from reidsearch.study.sweep_runs import SweepRuns
from reidsearch.training.workload import WorkloadFactory


def run_sweep(
    name: str | Path, sweep: Sweep, directory: StudyDirectory, seed_count: int, launch: Launch, dry_run: bool
) -> None:
    """Run or resume a sweep: select among each condition's options on validation, then score on `sweep.split`.

    Parameters
    ----------
    name
        The name or path of the sweep file. Its stem names the study.
    sweep
        The conditions to compare.
    directory
        The study directory.
    seed_count
        The number of repeats of each condition.
    launch
        The cluster, resources and services.
    dry_run
        Whether only to validate the sweep and estimate its duration.

    Raises
    ------
    UserError
        If the sweep or its data is invalid, or if a run fails.
    """
    workloads = WorkloadFactory()
    sweep = fit_sweep_to_data(sweep, workloads)
    configs = [build_config(option.config) for condition in sweep.conditions for option in condition.options]
    _check_scores_have_labels(sweep, configs, workloads)
    preflight.check_sweep_data(sweep, seed_count, workloads)
    metadata = preflight.validate_study(name, configs, sweep.split, workloads, sweep=sweep, seeds=seed_count)
    competing_options = [
        option for condition in sweep.conditions if len(condition.options) > 1 for option in condition.options
    ]

    def create_requests_for_all_repeats(options: list[Option], split: Split) -> list[TrialRequest]:
        repeats = [(repeat, option) for repeat in range(metadata.seeds) for option in options]
        return _create_requests(metadata, repeats, split)

    if dry_run:
        requests = create_requests_for_all_repeats(competing_options, "validation")
        first_options = [condition.options[0] for condition in sweep.conditions]
        requests += create_requests_for_all_repeats(first_options, sweep.split)
        run_count = len({request.key for request in requests})
        preflight.run_dry_run(directory, directory.merge_metadata(metadata), launch, workloads, configs[0], run_count)
        return
    with (
        directory.acquire_lock(),
        open_session(directory, metadata := directory.merge_metadata(metadata), launch, workloads) as session,
    ):
        for index, config in enumerate({config.data.path: config for config in configs}.values()):
            preflight.save_splits(directory, config, workloads, f"split-{index + 1}.csv" if index else "split.csv")
        store = session.get_store("trials")
        selection_requests = create_requests_for_all_repeats(competing_options, "validation")
        session.run_trials(store, ListSuggester(store.trials, selection_requests))
        runs = SweepRuns(sweep, metadata.seeds, store.trials)
        selections = (pair for condition in sweep.conditions for pair in runs.select_options(condition).items())
        scoring_requests = _create_requests(metadata, selections, sweep.split)
        suggester = ListSuggester(store.trials, scoring_requests)
        metadata.trials = int(suggester.total)
        session.run_trials(store, suggester)
        if failed_requests := ListSuggester(store.trials, selection_requests + scoring_requests).requests:
            cause = next(trial.cause for trial in reversed(store.trials) if trial.state == "failed")
            raise UserError(f"{len(failed_requests)} runs failed: {cause}\nRun the same command to retry them.")


def _check_scores_have_labels(sweep: Sweep, configs: list[Config], workloads: WorkloadFactory) -> None:
    """Raise UserError if `sweep` would score one of `configs` on a validation split that has only the proxy score."""
    uses_validation = sweep.split == "validation" or any(len(condition.options) > 1 for condition in sweep.conditions)
    if uses_validation and any(workloads.get_dataset(config.data).selection_metric == PROXY for config in configs):
        raise UserError(
            "A sweep file compares mAP, but validation has none unless data.labels is identities. Use `split: test` "
            "without best_of on a labelled test split, or run a search and then sweep --around."
        )


def _create_requests(
    metadata: StudyMetadata, repeats: Iterable[tuple[int, Option]], split: Split
) -> list[TrialRequest]:
    """Return a request for each (repeat, option), ordered by repeat so that an interrupted sweep has full curves."""
    assert metadata.sweep
    dataset_names = {data.path: data.name for data in metadata.data}
    requests = []
    for repeat, option in sorted(repeats, key=lambda pair: pair[0]):
        values = metadata.sweep.get_repeat_config(option, repeat)
        params = option.params | {"seed": values["train.seed"]}
        if len(dataset_names) > 1:
            params["data"] = dataset_names[values["data.path"]]
        requests.append(TrialRequest.from_values(params, values, split))
    return requests
