"""The format version of stored data, and the config values that each earlier version implies."""

from typing import Any

from reidsearch.errors import UserError

FORMAT = 3
"""The format version of study directories, exported configs and saved models."""

FORMAT_1_VALUES = {
    "data.calibration": 0.0,
    "data.contrast": "bit_depth",
    "model.branch_sharing": 0.0,
    "train.sampling": "identities",
    "train.imprint": False,
}
"""Config keys that format 1 lacks, with the values that reproduce its behaviour."""

FORMAT_2_VALUES = {
    "data.labels": "identities",
    "data.split_version": 1,
    "model.weights_grid": "portrait",
    "model.weights_source": "timm",
    "runtime.winograd": False,
    "train.refit_steps": 0,
}
"""Config keys that formats 1 and 2 lack, with the values that reproduce their behaviour."""

NEUTRAL_VALUES = FORMAT_2_VALUES | {
    "data.hold_out_validation": False,
    "data.individuals": "unseen",
    "data.seen_by": None,
    "model.frozen_blocks": 0,
    "model.patch_dropout": 0.0,
    "model.whitening": 0.0,
    "runtime.workers": 1,
    "train.imprint_images": 8,
    "train.layer_decay": 1.0,
}
"""Config keys that were added later. A config that lacks one of them equals a config that has this value."""

StoredRecord = dict[str, Any]
"""A parsed JSON or YAML object, before validation."""


def check_format(version: object, source: object) -> None:
    """Raise UserError unless this release reads format `version`. `source` names the file in the message."""
    if version not in range(1, FORMAT + 1):
        raise UserError(
            f"{source} has format {version}, but this release reads formats 1 to {FORMAT}. Upgrade reidsearch."
        )


def get_implied_values(version: object, source: object) -> StoredRecord:
    """Return the flat config values that a file of format `version` implies for the keys that it omits.

    Raise UserError, naming `source`, if a later release wrote the file.
    """
    check_format(version, source)
    return (FORMAT_1_VALUES if version == 1 else {}) | (FORMAT_2_VALUES if version in (1, 2) else {})
