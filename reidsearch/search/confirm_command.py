"""The `confirm` command: rerun the finalists and a baseline on new seeds, then score the winner on the test split."""

import statistics
from collections.abc import Sequence

from reidsearch.analysis.bootstrap import bootstrap_identity_interval
from reidsearch.config.launch import Launch
from reidsearch.data.prepared_splits import Split, compute_fingerprint
from reidsearch.errors import UserError
from reidsearch.records import Trial
from reidsearch.search.reruns import run_reruns, validate_stored_search
from reidsearch.search.session import Session, open_session
from reidsearch.search.suggesters import TrialRequest
from reidsearch.study.automl_record import compute_setting_key
from reidsearch.study.best_trial import get_full_length_config, rank_trials
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import Confirmation, StudyMetadata
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import format_duration, get_logger

logger = get_logger(__name__)

_TEST_SEED_OFFSET = 1000
"""Test runs use seeds that played no part in the selection, so that selection bias stays out of their scores."""


def run_confirmation(
    directory: StudyDirectory,
    top_count: int,
    seed_count: int,
    data_path: str | None,
    launch: Launch,
) -> None:
    """Select a winner among the best trials on new seeds, test it against the baseline, and record the result.

    Parameters
    ----------
    directory
        The directory of a search or of a run of `auto`.
    top_count
        The number of finalists in addition to the baseline.
    seed_count
        The number of reruns of each finalist on each split.
    data_path
        The current location of the data, if it has moved since the search.
    launch
        The cluster, resources and services.

    Raises
    ------
    UserError
        If `auto` has delivered no model, the data has changed, or a rerun fails.
    """
    with directory.acquire_lock():
        metadata, trials = directory.load_metadata(), directory.load_trials()
        workloads = WorkloadFactory()
        if metadata.auto and not metadata.auto.delivered:
            raise UserError(f"auto has not delivered a model in {directory.path} yet. Run the same auto command first.")
        metadata = validate_stored_search(directory, data_path, workloads)
        assert metadata.space
        recipe = metadata.space.build_config({})
        workloads.prepare_workload(recipe, "test")
        fingerprint = compute_fingerprint(workloads.get_dataset(recipe.data), "test")
        if metadata.confirmation and metadata.confirmation.fingerprint != fingerprint:
            raise UserError(f"The test images of {metadata.data[0].name} have changed since this study was confirmed.")
        finalists = _select_finalists(metadata, trials, top_count)
        baseline = finalists[0]
        validation_seeds = range(recipe.train.seed + 1, recipe.train.seed + 1 + seed_count)
        test_seeds = [seed + _TEST_SEED_OFFSET for seed in validation_seeds]
        with open_session(directory, metadata, launch, workloads) as session:
            validation_runs = _rerun_trials(session, finalists, "validation", validation_seeds)
            winner = _select_winner(metadata, finalists, validation_runs)
            test_runs = _rerun_trials(session, [baseline, winner], "test", test_seeds)
            metadata.confirmation = Confirmation(
                finalists=list(validation_runs),
                seeds=seed_count,
                searched=len(trials),
                winner=winner.number,
                fingerprint=fingerprint,
                validation={number: [run.number for run in runs] for number, runs in validation_runs.items()},
                test={number: [run.number for run in runs] for number, runs in test_runs.items()},
                baseline=baseline.number,
                final_run=metadata.auto.delivered_run if metadata.auto else None,
            )
            session.save_metadata()


def _select_finalists(metadata: StudyMetadata, trials: list[Trial], top_count: int) -> list[Trial]:
    """Return the baseline, followed by the `top_count` best other trials.

    The baseline is trial 0, or the trial on which auto's model is based. Auto's trials of one setting count once.
    """
    if not (metadata.auto and (record := metadata.auto.delivered)):
        return [trials[0], *rank_trials(trials[1:], metadata.metric)[:top_count]]
    trials_by_setting: dict[str, Trial] = {}
    for trial in [trials[record.selection.trials[0]], *rank_trials(trials, metadata.metric)]:
        trials_by_setting.setdefault(compute_setting_key(trial), trial)
    return list(trials_by_setting.values())[: 1 + top_count]


def _select_winner(metadata: StudyMetadata, finalists: list[Trial], validation_runs: dict[int, list[Trial]]) -> Trial:
    """Return the finalist with the best mean. To displace auto's model, its lead must exceed the bootstrap interval."""

    def get_mean_score(trial: Trial) -> float:
        return statistics.mean(run.get_score(metadata.metric) for run in validation_runs[trial.number])

    baseline, best = finalists[0], max(finalists, key=get_mean_score)
    if not metadata.auto:
        return best
    margin = bootstrap_identity_interval(
        validation_runs[best.number], validation_runs[baseline.number], metadata.metric
    )
    return best if get_mean_score(best) > get_mean_score(baseline) + (margin or 0) else baseline


def _rerun_trials(session: Session, trials: list[Trial], split: Split, seeds: Sequence[int]) -> dict[int, list[Trial]]:
    """Run each of `trials` at full length on each of `seeds`, and return the runs by trial number."""
    metadata = session.metadata
    values_by_number = {trial.number: get_full_length_config(metadata, trial) for trial in trials}
    requests = [
        TrialRequest.from_values({"trial": number, "seed": seed}, values | {"train.seed": seed}, split)
        for number, values in values_by_number.items()
        for seed in seeds
    ]
    noun = "trials" if len(values_by_number) > 1 else "trial"
    numbers = ", ".join(map(str, values_by_number))
    logger.info(f"Rerunning {noun} {numbers} on {len(seeds)} new seeds, scored on the {split} split.")
    if metadata.auto and (record := metadata.auto.delivered):
        duration = format_duration(session.get_store("final").trials[record.run].progress.seconds)
        logger.info(f"Each of these {len(requests)} runs has the cost of the final run, which took {duration}.")
    runs = iter(run_reruns(session, requests))
    return {number: [next(runs) for _ in seeds] for number in values_by_number}
