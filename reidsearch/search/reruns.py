"""Further runs on a stored study, which repeat a recorded configuration on another seed or split."""

from reidsearch.errors import UserError
from reidsearch.records import Trial
from reidsearch.search.preflight import validate_study
from reidsearch.search.session import Session
from reidsearch.search.suggesters import ListSuggester, TrialRequest
from reidsearch.study.directory import StudyDirectory
from reidsearch.study.metadata import StudyMetadata
from reidsearch.training.workload import WorkloadFactory


def validate_stored_search(
    directory: StudyDirectory, data_path: str | None, workloads: WorkloadFactory
) -> StudyMetadata:
    """Return the metadata of the search or `auto` study in `directory`, with its data at `data_path` if that is set.

    Raise UserError if the data, plugins or weights have changed since the search.
    """
    metadata = directory.load_metadata()
    assert metadata.space
    overrides = {"data.path": data_path} if data_path else {}
    space = metadata.space.model_copy(update={"base": metadata.space.base | overrides})
    configs = [space.build_config({})] if metadata.auto else space.build_boundary_configs(workloads.check_network)
    fields = {"space": space, "auto": metadata.auto, "trials": metadata.trials, "time_limit": metadata.time_limit}
    return directory.merge_metadata(validate_study(metadata.name, configs, "validation", workloads, **fields))


def run_reruns(session: Session, requests: list[TrialRequest]) -> list[Trial]:
    """Return the `confirm` run of each of `requests`, executing those that are not recorded yet.

    Raise UserError if a run fails.
    """
    store = session.get_store("confirm")
    session.run_trials(store, ListSuggester(store.trials, requests))
    runs_by_key = {run.key: run for run in store.trials}
    runs = [runs_by_key[request.key] for request in requests]
    if failed_runs := [run for run in runs if run.state == "failed"]:
        raise UserError(f"{len(failed_runs)} runs failed: {failed_runs[0].cause}\nRun the same command to retry them.")
    return runs
