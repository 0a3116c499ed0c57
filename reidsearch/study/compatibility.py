"""Whether a study can resume with changed settings. Its space may grow or shrink if the scores stay comparable."""

from pathlib import Path
from typing import NamedTuple

from reidsearch.config.keys import FlatConfig, diff_configs, drop_prefixes, fill_defaults, get_neutral_values
from reidsearch.config.space import SearchSpace
from reidsearch.config.sweep import Sweep
from reidsearch.records import Trial
from reidsearch.study.metadata import StudyMetadata

_SCORING_FIELDS = {"metric", "evaluations", "latency"}
"""The fields of a `Strategy` that determine what is measured. The others only determine which points are tried."""


class StudyChanges(NamedTuple):
    """Lines that describe changes to a study, by whether its scores stay comparable."""

    comparable: list[str]
    incomparable: list[str]


def compare_studies(old: StudyMetadata, new: StudyMetadata, trials: list[Trial]) -> StudyChanges:
    """Return the changes from the `old` to the `new` metadata of a study with the recorded `trials`.

    Files are compared by content, so they may move.
    """
    comparable: list[str] = []
    incomparable = diff_configs(_describe_kind_and_data(old), _describe_kind_and_data(new))
    if old.sweep and new.sweep:
        incomparable += diff_configs(
            _describe_conditions(old.sweep) | old.files, _describe_conditions(new.sweep) | new.files
        )
    if old.space and new.space:
        comparable = diff_configs(_describe_search(old.space), _describe_search(new.space))
        scoring_settings = (space.strategy.model_dump(include=_SCORING_FIELDS) for space in (old.space, new.space))
        incomparable += diff_configs(*scoring_settings)
        if "train.images" in new.space.search and (old.space.reference_batch or new.space.reference_batch):
            incomparable += diff_configs(_describe_batch_size(old.space), _describe_batch_size(new.space))
        neutral_values = get_neutral_values(new.space.base)
        old_values, new_values = neutral_values | _describe_base_values(old.space), _describe_base_values(new.space)
        effective_keys = {key for trial in trials for key in neutral_values | trial.config}
        fixed_keys = effective_keys - old.space.search.keys() - new.space.search.keys()
        for key in old_values.keys() & new_values.keys():
            (incomparable if key in fixed_keys else comparable).extend(
                diff_configs({key: old_values[key]}, {key: new_values[key]})
            )
        for name, content_keys in old.files.items():  # a file may be added or removed with a choice, but not edited
            if set(content_keys) - set(new.files[name]) and set(new.files[name]) - set(content_keys):
                incomparable += diff_configs({name: content_keys}, {name: new.files[name]})
    return StudyChanges(comparable, sorted(incomparable))


def _describe_kind_and_data(metadata: StudyMetadata) -> FlatConfig:
    data = ", ".join(data.fingerprint[:8] for data in metadata.data)
    return {"kind": metadata.kind, "the data's images and labels, as they are read": data}


def _describe_search(space: SearchSpace) -> FlatConfig:
    dimensions = {f"search.{key}": str(dimension) for key, dimension in space.search.items()}
    return dimensions | space.strategy.model_dump(exclude=_SCORING_FIELDS)


def _describe_batch_size(space: SearchSpace) -> FlatConfig:
    """Return the settings that determine every trial's batch size, given a fixed P."""
    is_constant = bool(space.reference_batch) or "train.images" not in space.search
    return {"constant_batch_size": is_constant, "the recipe's train.images": space.base["train.images"]}


def _describe_base_values(space: SearchSpace) -> FlatConfig:
    """Return the base values without file locations. They already include the plugins' keys, so no plugin is loaded."""
    path_names = {key: Path(path).name.partition(":")[2] or "a file" for key, path in space.paths.items()}
    return fill_defaults(drop_prefixes(space.base, "plugins.")) | space.base | path_names


def _describe_conditions(sweep: Sweep) -> FlatConfig:
    description: FlatConfig = {"split": sweep.split, "folds": sweep.folds}
    description["rows"] = [f"{condition.group} {condition.label}" for condition in sweep.conditions]
    configs = [option.config for condition in sweep.conditions for option in condition.options]
    for key in {key for config in configs for key in config}:
        values = [config.get(key) for config in configs]
        description[key] = values[0] if values.count(values[0]) == len(values) else values
    return description
