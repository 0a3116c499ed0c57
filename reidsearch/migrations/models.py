"""Upgrades of the files in a model directory."""

from reidsearch.migrations.configs import add_format_2_keys
from reidsearch.migrations.formats import StoredRecord
from reidsearch.utils.secret import hash_with_secret


def upgrade_run(run: StoredRecord) -> StoredRecord:
    """Return the content of a run.json with a `format`, which stays the version whose defaults the run began with."""
    return run if "format" in run else add_format_2_keys(run) | {"format": 1}


def upgrade_training_set(training_set: StoredRecord, key_id: str) -> StoredRecord:
    """Return an entry of trained_on.json with keyed hashes. Format 2 stored unkeyed hashes, and no `key_id`.

    `key_id` identifies the user's secret key, which is applied to the unkeyed hashes.
    """
    if training_set.get("key_id"):
        return training_set
    return training_set | {
        "path": hash_with_secret(training_set["path"]),
        "identities": sorted(map(hash_with_secret, training_set["identities"])),
        "images": sorted(training_set["images"]),
        "key_id": key_id,
    }
