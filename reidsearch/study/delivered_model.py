"""Which final run of `auto` is in the study's `model/`, and what happened to the others."""

from collections.abc import Iterator
from pathlib import Path

from reidsearch.config.keys import FlatConfig
from reidsearch.config.recipes import is_path_value
from reidsearch.records import read_run_record
from reidsearch.study.automl_record import MODEL_DIRECTORY, AutoRecord, ModelRecord


def resolve_delivered_run(auto: AutoRecord, study_directory: Path) -> None:
    """Set `auto.delivered_run` from the content of `model/`, which changes before study.json does.

    A copy of the study without `model/` keeps the recorded value.
    """
    if record := find_model_record(auto, study_directory / MODEL_DIRECTORY):
        auto.delivered_run = record.run


def find_model_record(auto: AutoRecord, model_directory: Path) -> ModelRecord | None:
    """Return the record of the model in `model_directory`, or None if no final run has its config."""
    if not (model_config := read_run_record(model_directory)):
        return None
    return next((record for record in auto.models if is_same_run(record.config, model_config)), None)


def is_same_run(config: FlatConfig, other_config: FlatConfig) -> bool:
    """Return whether two flat configs agree on their members and common keys, apart from paths and the thread count."""
    return config.get("ensemble.members") == other_config.get("ensemble.members") and all(
        other_config.get(key, value) == value
        for key, value in config.items()
        if key != "runtime.threads" and not is_path_value(key, value)
    )


def describe_replacement(auto: AutoRecord, record: ModelRecord) -> Iterator[str]:
    """Yield sentences on how a final run compared with the model before it. The first model has none."""
    if not record.archive_directory or record.pending:
        return
    if (incumbent := auto.get_model(record.incumbent_run)) and incumbent.selection == record.selection:
        yield f"Final run {record.run} continued the refit of final run {incumbent.run}."
    elif incumbent:
        yield (
            f"On validation, the trials of final run {record.run} scored {record.selection.score:.2f}, and those "
            f"of final run {incumbent.run} scored {incumbent.selection.score:.2f}."
        )
    if record.accepted:
        yield f"Final run {record.run} replaced the earlier model, which is kept in {record.archive_directory}."
    else:
        cause = "" if incumbent else ", which auto did not train and cannot compare it with"
        yield (
            f"Final run {record.run} did not replace the model in {MODEL_DIRECTORY}/{cause}. "
            f"It is in {record.archive_directory}."
        )
    if record.user_calibration == "repeated":
        yield "Your calibration was repeated for the new model, on the same data."
    elif record.user_calibration:
        yield (
            f"Your calibration stays in {record.archive_directory}, and could not be repeated for the new model. "
            "Run `reidsearch calibrate` again."
        )
