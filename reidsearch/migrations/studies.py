"""Upgrades of study.json."""

from collections.abc import Callable, Iterable
from pathlib import Path

from reidsearch.migrations.configs import upgrade_config
from reidsearch.migrations.formats import FORMAT, StoredRecord, get_implied_values


def upgrade_study(study: StoredRecord, source: object) -> StoredRecord:
    """Return a stored `study` with its configs in the current format. Nested records are modified in place.

    Raise UserError, naming `source`, if it is of a later format.
    """
    if not (implied_values := get_implied_values(study.get("format"), source)):
        return study
    version, auto = study["format"], study.get("auto") or {}
    for space in filter(None, [study.get("space"), *(candidate["space"] for candidate in auto.get("starts", []))]):
        space["base"] = implied_values | space["base"]
    if decision := auto.get("decision"):
        decision["config"] = upgrade_config(decision["config"], version)
    if sweep := study.get("sweep"):
        if version == 1:
            sweep["conditions"] = sweep.pop("cells")
        for option in (option for condition in sweep["conditions"] for option in condition["options"]):
            option["config"] = upgrade_config(option["config"], version)
    return {"began_in_format": version} | study | {"format": FORMAT}


def drop_invalid_confirmation(study: StoredRecord, reruns: Iterable[StoredRecord]) -> None:
    """Remove the confirmation of an upgraded `study` if it counted a failed run, as format 1 did after out of memory.

    `reruns` are the upgraded trials of the `confirm` stage. They are read only for a study that began in format 1.
    """
    if study.get("began_in_format") != 1 or not (confirmation := study.get("confirmation")):
        return
    numbers = {number for split in ("validation", "test") for runs in confirmation[split].values() for number in runs}
    if any(run["state"] == "failed" and run["number"] in numbers for run in reruns):
        study["confirmation"] = None


def upgrade_auto(
    study: StoredRecord,
    trials: Iterable[StoredRecord],
    final_runs: Iterable[StoredRecord],
    model_directory: Path,
    *,
    read_run_record: Callable[[Path], StoredRecord | None],
    is_same_run: Callable[[StoredRecord, StoredRecord], bool],
) -> None:
    """Replace the `auto` record of an upgraded `study`, if format 2 stored it.

    Format 2 overwrote the model directory with each complete final run, and wrote metrics.json last.

    Parameters
    ----------
    trials, final_runs
        The upgraded trials of the `trials` and `final` stages. They are read only for a record of format 2.
    model_directory
        The study's `model/`. If it does not exist, the last complete final run counts as delivered.
    read_run_record
        Returns the flat config that the model in a directory was trained with, or None.
    is_same_run
        Returns whether two flat configs describe the same run.
    """
    if "asked" not in (old := study.get("auto") or {}):
        return
    candidates = [
        {"space": start["space"], "latency": start["pace"]["latency"], "seconds_per_step": start["pace"]["step"]}
        for start in old["starts"]
    ]
    study["auto"] = auto = {"overrides": old["asked"], "notes": old["notes"], "candidates": candidates}
    runs = [run for run in final_runs if run["state"] == "complete"]
    if model_directory.exists():
        model_config = (model_directory / "metrics.json").is_file() and read_run_record(model_directory)
        runs = [run for run in runs if model_config and is_same_run(run["config"], model_config)]
    if not runs:
        return
    run, decision = runs[-1], old.get("decision")
    if not (decision and is_same_run(decision["config"], run["config"])):  # a longer --time discarded the decision
        decision = {"trial": run["params"]["trial"], "config": run["config"], "reasons": []}
    scores = [trial["progress"]["final"]["scores"]["mAP"] for trial in trials if trial["number"] == decision["trial"]]
    selection = {"trials": [decision["trial"]], "weights": [1], "score": max(scores, default=0)}
    model = {"run": run["number"], "config": decision["config"], "selection": selection, "notes": decision["reasons"]}
    auto |= {"models": [model], "delivered_run": run["number"]}
