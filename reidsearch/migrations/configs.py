"""Upgrades of the flat config of a recorded run."""

from reidsearch.migrations.formats import FORMAT_1_VALUES, FORMAT_2_VALUES, StoredRecord

_WITHOUT_CLASS_WEIGHTS = ("triplet", "pose_triplet", "weighted_triplet", "local_circle", "verification", "focal")
_FORMAT_1_LOSSES = ("softmax", "normsoftmax", "lmcl", "arcface", "circle", "ohem", "ratio", *_WITHOUT_CLASS_WEIGHTS)


def get_loss_order(name: str) -> tuple[int, str]:
    """Return the sort key of the loss `name`, which orders both the summation and the text of `loss.terms`.

    The losses of format 1 keep their order. Later losses follow alphabetically.
    """
    return _FORMAT_1_LOSSES.index(name) if name in _FORMAT_1_LOSSES else len(_FORMAT_1_LOSSES), name


def upgrade_config(config: StoredRecord, version: int) -> StoredRecord:
    """Return the flat `config` of a run of format `version`, plus the later keys that take effect in it."""
    values = FORMAT_2_VALUES | (add_format_2_keys(config) if version == 1 else config)
    if values.get("data.individuals") != "known":
        del values["train.refit_steps"]
    if not (values.get("model.weights") and "model.drop_path" in values):  # a timm backbone's local weights
        del values["model.weights_grid"], values["model.weights_source"]
    return values


def add_format_2_keys(config: StoredRecord) -> StoredRecord:
    """Return the flat `config` of a run of format 1, plus the keys of format 2 that take effect in it."""
    values = FORMAT_1_VALUES | config
    if set(config["loss.terms"].split("+")) <= set(_WITHOUT_CLASS_WEIGHTS):
        del values["train.imprint"]
    if "model.branches" not in config:
        del values["model.branch_sharing"]
    if "model.drop_path" in config:  # a timm backbone; format 1 omitted model.last_stride for a ViT
        values.setdefault("model.last_stride", 2)
    return values
