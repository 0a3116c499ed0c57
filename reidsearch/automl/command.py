"""The `auto` command: plan the candidates, search, refit the selection, and deliver models on the way."""

import uuid
from pathlib import Path

from reidsearch.automl import delivery, stored_runs
from reidsearch.automl.model_selection import ModelSelector
from reidsearch.automl.planning import build_combined_space, check_data, plan_candidates
from reidsearch.automl.refit import decide_refit, run_refit
from reidsearch.automl.request import TimeBudget
from reidsearch.automl.run_history import RunHistory
from reidsearch.automl.successive_halving import SuccessiveHalvingSuggester, list_histories
from reidsearch.automl.time_estimates import ImageCounts
from reidsearch.config.keys import FlatConfig, diff_configs, drop_prefixes
from reidsearch.config.launch import Launch
from reidsearch.config.schema import DataConfig
from reidsearch.data.mot.footage import prepare_footage
from reidsearch.data.prepared_splits import plan_splits
from reidsearch.errors import UserError
from reidsearch.execution.capacity import Capacity
from reidsearch.search import preflight
from reidsearch.search.session import Session, open_session
from reidsearch.study.automl_description import describe_plan
from reidsearch.study.automl_record import ARCHIVE_DIRECTORY, MODEL_DIRECTORY, AutoRecord
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from reidsearch.training.loop import THREAD_EFFICIENCY
from reidsearch.training.workload import WorkloadFactory
from reidsearch.utils.console import format_duration, get_logger
from reidsearch.utils.files import compute_content_key

logger = get_logger(__name__)

_TRIALS_PER_NODE = 4
"""A node with more cores gives each trial several, so that the leading runs get longer."""
_MIN_ADDED_FRACTION = 0.2
"""A finished study continues only if this fraction of the new time budget is left."""


def run_auto(
    data: DataConfig,
    overrides: FlatConfig,
    directory: StudyDirectory,
    budget: TimeBudget,
    launch: Launch,
    recalibrate: delivery.Recalibrate,
) -> None:
    """Run or resume `auto` in the study `directory`.

    `overrides` are the user's flat settings, plus any latency limit under `MAX_LATENCY_KEY`. `recalibrate` repeats the
    user's calibration for a model that replaces the delivered one.
    """
    assert data.path
    crop_directory = directory.path / f"crops-{compute_content_key(data.path)[:8]}"  # never another source's crops
    data = data.model_copy(update={"path": str(prepare_footage(Path(data.path), crop_directory))})
    workloads = WorkloadFactory()
    check_data(workloads, data, overrides, budget.limit)  # before the study is written, and before Ray starts
    with directory.acquire_lock():
        metadata = (
            _load_resumed_metadata(directory, data, overrides, workloads)
            if directory.exists
            else _create_metadata(directory, overrides)
        )
        auto = metadata.auto
        assert auto
        budget.previous_seconds = metadata.seconds
        with open_session(directory, metadata, launch, workloads) as session:
            delivery.install_pending_model(session, recalibrate)
            delivery.restore_delivered_model(session)
            if _has_work(metadata, auto, budget):
                _continue_study(session, auto, data, budget, recalibrate)


def _create_metadata(directory: StudyDirectory, overrides: FlatConfig) -> StudyMetadata:
    if names := [name for name in (MODEL_DIRECTORY, ARCHIVE_DIRECTORY) if (directory.path / name).exists()]:
        raise UserError(f"{directory.path} is not a study, and its {names[0]} would be replaced. Use another --out.")
    auto = AutoRecord(overrides=overrides)
    return directory.merge_metadata(StudyMetadata(id=uuid.uuid4().hex[:16], name="auto", data=[], auto=auto))


def _load_resumed_metadata(
    directory: StudyDirectory, data: DataConfig, overrides: FlatConfig, workloads: WorkloadFactory
) -> StudyMetadata:
    """Load the stored study and check that it matches this request. Files may move if their content is unchanged."""
    stored = directory.load_metadata()
    if not (stored.auto and stored.space):
        raise UserError(f"{directory.path} holds a {stored.kind}, not a run of auto. Use another --out.")
    paths = {key: value for key, value in overrides.items() if key in stored.space.paths} | {"data.path": data.path}
    if changed := diff_configs(drop_prefixes(stored.auto.overrides, *paths), drop_prefixes(overrides, *paths)):
        raise UserError("\n  ".join([f"{directory.path} holds a different run. Use another --out, or undo:", *changed]))
    space = stored.space.model_copy(update={"base": stored.space.base | paths})
    stored.auto.overrides = overrides
    for candidate in stored.auto.candidates:
        candidate.space.base.update(paths)
    preserved = {"space": space, "auto": stored.auto, "time_limit": stored.time_limit}
    return directory.merge_metadata(
        preflight.validate_study(stored.name, [space.build_config({})], "validation", workloads, **preserved)
    )


def _has_work(metadata: StudyMetadata, auto: AutoRecord, budget: TimeBudget) -> bool:
    """Return whether the study is unfinished, or `budget` adds enough time to improve its model."""
    if not auto.is_finished:
        return True
    # A model of release 0.3.0 has no checkpoint, so a new search needs at least as long as it had.
    added_fraction = _MIN_ADDED_FRACTION if auto.dataset else 0.6
    min_limit = max(metadata.time_limit or 0, metadata.seconds) / (1 - added_fraction)
    if budget.limit < min_limit and budget.limit != metadata.time_limit:
        logger.info(f"This run has finished. To train a better model, set --time above {format_duration(min_limit)}.")
    return budget.limit >= min_limit


def _continue_study(
    session: Session, auto: AutoRecord, data: DataConfig, budget: TimeBudget, recalibrate: delivery.Recalibrate
) -> None:
    metadata, selector = session.metadata, ModelSelector(session, auto)
    capacity = session.cluster[0].widen_trials(_TRIALS_PER_NODE)
    budget.reserve_closing_time()
    if budget.limit != metadata.time_limit or not auto.dataset:
        _plan_search(session, auto, data, capacity, budget)
    assert metadata.space
    if len(auto.candidates) == 1 and capacity.count_slots() == 2:  # one other worker cannot catch up with the leader
        capacity = capacity.widen_trials(1)
    counts, store = _count_images(session, capacity), session.get_store("trials")

    def deliver_interim_model(histories: list[RunHistory]) -> None:
        if not auto.delivered or auto.delivered.is_interim:
            selection = selector.select_model([history.leader for history in histories if history.leader])
            if selection and (not auto.delivered or selection.score > auto.delivered.selection.score):
                delivery.deliver_model(session, selection, None, recalibrate)
        running = [trial for trial in store.trials if trial.state == "running"]
        retained = [trial for history in histories for trial in history.list_retained()]
        stored_runs.remove_other_runs(session.storage, "trials", running + retained)

    if not (auto.decision and auto.decision.time_limit == budget.limit):
        suggester = SuccessiveHalvingSuggester(
            store.trials, auto, metadata.space, counts, budget, deliver_interim_model
        )
        metadata.seconds = budget.elapsed_seconds
        session.run_trials(store, suggester, capacity=capacity)
        auto.decision = decide_refit(selector, suggester.histories, counts, budget)
    histories = list_histories(auto, store.trials, counts)
    while True:
        metadata.seconds = budget.elapsed_seconds
        runs = run_refit(session, auto, histories, counts, budget)
        if all(run.state == "complete" for run in runs):
            break
        auto.decision = decide_refit(selector, histories, counts, budget)  # without the trials that diverged
    delivery.deliver_model(session, auto.decision.selection, runs, recalibrate)
    auto.decision.is_finished, metadata.seconds = True, budget.elapsed_seconds
    session.save_metadata()
    stored_runs.remove_other_runs(session.storage, "refit", runs)
    stored_runs.remove_other_runs(session.storage, "trials", filter(None, (history.leader for history in histories)))


def _plan_search(session: Session, auto: AutoRecord, data: DataConfig, capacity: Capacity, budget: TimeBudget) -> None:
    """Plan the candidates for a new time `budget`, and close the runs that an earlier one left unfinished."""
    metadata = session.metadata
    plan_candidates(session, auto, data, capacity, budget.limit)
    if auto.decision:
        auto.decision.is_finished = False
    is_new = not metadata.space
    metadata.space, metadata.time_limit = build_combined_space(auto), budget.limit
    config = metadata.space.build_config({})
    if is_new:
        validated = preflight.validate_study(metadata.name, [config], "validation", session.workloads)
        metadata.data, metadata.files = validated.data, validated.files
        preflight.save_splits(session.directory, config, session.workloads)
    session.get_store("trials").space = metadata.space
    for store in (session.get_store("refit"), session.get_store("final")):
        for run in (run for run in store.trials if run.state == "running"):
            run.state, run.cause = "failed", "superseded by another --time"
            store.save_trial(run)
    logger.info("\n".join(describe_plan(auto)))


def _count_images(session: Session, capacity: Capacity) -> ImageCounts:
    assert session.metadata.auto
    data = session.metadata.auto.candidates[-1].space.build_config({}).data
    validation, test = (
        plan_splits(session.workloads.get_dataset(data), data, split) for split in ("validation", "test")
    )
    counts = ImageCounts(len(validation.train), len(validation.scored), len(test.scored), len(test.calibration or ()))
    shares_cores = capacity.is_local and not capacity.request["GPU"] and capacity.count_slots() > 1
    if shares_cores and not test.refits_on_test and "runtime.threads" not in session.metadata.auto.overrides:
        return counts._replace(test_speedup=2 * THREAD_EFFICIENCY)
    return counts
