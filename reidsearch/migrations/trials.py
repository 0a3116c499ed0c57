"""Upgrades of trial records, and of their copies in checkpoints."""

from reidsearch.migrations.configs import upgrade_config
from reidsearch.migrations.formats import FORMAT, StoredRecord, check_format


def upgrade_trial(trial: StoredRecord, source: object) -> StoredRecord:
    """Return a stored `trial` in the current format. Raise UserError, naming `source`, if it is of a later one."""
    version = trial.get("format", 1)  # format 1 stored no version in a trial
    if version > FORMAT:
        check_format(version, source)
    trial = {name: value for name, value in trial.items() if name != "length"}  # always 1, and no longer stored
    if version == FORMAT:
        return trial
    if version == 1:
        is_repeat = "seed" in trial["params"]  # in a sweep or confirmation, out of memory is a failure, not a result
        if is_repeat and trial["state"] == "diverged" and trial["cause"].startswith("out of memory"):
            trial["state"] = "failed"
        trial["progress"] = upgrade_progress(trial["progress"])
    return trial | {"format": FORMAT, "config": upgrade_config(trial["config"], version)}


def upgrade_progress(progress: StoredRecord) -> StoredRecord:
    """Return the stored `progress` of a run in the current format. Format 1 stored `history` as `checks`."""
    return {"history" if name == "checks" else name: value for name, value in progress.items()}


def resolve_untrained_scores(
    trial_scores: dict[str, float] | None, first_trial_scores: dict[str, float] | None
) -> dict[str, float] | None:
    """Return a trial's untrained-backbone scores, or else those of trial 0, the only trial with any in format 1."""
    return trial_scores or first_trial_scores
