"""Lookup of built-in files, and loading of a recipe with its parent recipes and overrides."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from reidsearch.config.keys import (
    FlatConfig,
    build_config,
    check_effective_keys,
    drop_prefixes,
    flatten_config,
    get_effective_values,
)
from reidsearch.config.plugins import get_source_file
from reidsearch.config.schema import Config
from reidsearch.config.yaml_files import parse_yaml, read_yaml
from reidsearch.errors import UserError, suggest_closest_name
from reidsearch.migrations.formats import FORMAT, get_implied_values

FileKind = Literal["recipes", "spaces", "sweeps"]

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_BUILTIN_DIRECTORY = next(
    root / "search_spaces"
    for root in (_PACKAGE_DIRECTORY, _PACKAGE_DIRECTORY.parent)
    if (root / "search_spaces").is_dir()
)
_TRAINING_ONLY_PREFIXES = ("model.pretrained", "model.drop", "model.patch_dropout", "model.frozen_blocks")
_RUN_PREFIXES = ("train.steps", "train.refit_steps", "runtime.")
"""When an ensemble is fine-tuned, its further members keep all their settings but these."""


def list_builtin_files(kind: FileKind) -> dict[str, Path]:
    """Return the path of each built-in file of `kind`, by its name."""
    return {path.stem: path for path in sorted((_BUILTIN_DIRECTORY / kind).glob("*.yaml"))}


def locate_file(name: str | Path, kind: FileKind, directory: Path = Path()) -> Path:
    """Return the file `name`, relative to `directory`, or else the built-in file of that name and `kind`.

    Raise UserError if neither exists.
    """
    if (directory / name).expanduser().is_file():
        return (directory / name).expanduser().absolute()
    if str(name) in list_builtin_files(kind):
        return list_builtin_files(kind)[str(name)]
    hint = "" if Path(name).suffix else suggest_closest_name(str(name), list_builtin_files(kind))
    raise UserError(f"{name} is neither a file nor one of the built-in {kind} (see `reidsearch list`). {hint}".strip())


def is_path_value(key: str, value: Any) -> bool:
    """Return whether `value` of the config `key` refers to a local file or directory."""
    if key == "model.backbone" or key.startswith("plugins."):
        return bool(get_source_file(str(value)))
    return value is not None and key in ("data.path", "data.poses", "data.seen_by", "model.weights")


def resolve_paths(values: FlatConfig, directory: Path) -> FlatConfig:
    """Return `values` with absolute paths. Relative paths are resolved against `directory`."""
    paths = {
        key: directory / Path(str(value)).expanduser() for key, value in values.items() if is_path_value(key, value)
    }
    return values | {key: os.path.abspath(path) for key, path in paths.items()}  # noqa: PTH100 (keeps symbolic links)


def resolve_layer(values: FlatConfig, directory: Path) -> FlatConfig:
    """Return the `values` of one file or command, with paths resolved against `directory`.

    If `model.weights` is a model directory, that model's architecture is added, at lower precedence than `values`.
    """
    values = resolve_paths(values, directory)
    if not (model_directory := values.get("model.weights")) or not Path(model_directory, "config.yaml").is_file():
        return values
    stored = read_yaml(Path(model_directory, "config.yaml"))
    implied_values = get_implied_values(stored.pop("format", FORMAT), model_directory)
    config = build_config(implied_values | resolve_paths(flatten_config(stored), Path(model_directory)))
    inherited_keys = {f"plugins.{config.pooling.name}", "input.size", "input.crop", "runtime.precision"}
    inherited_prefixes: tuple[str, ...] = ("model.", "data.contrast", "test.")
    if config.network:
        inherited_prefixes += ("loss.", "plugins.")
    if config.rerank.enabled and "rerank.enabled" not in values:
        inherited_prefixes += ("rerank.",)
    architecture = {
        key: value
        for key, value in get_effective_values(config).items()
        if key in inherited_keys or key.startswith(inherited_prefixes)
    }
    members = [
        drop_prefixes(member, *_RUN_PREFIXES) | {"model.weights_member": index}
        for index, member in enumerate(config.ensemble.members, 1)
    ]
    inherited_values = drop_prefixes(architecture, *_TRAINING_ONLY_PREFIXES, "model.weights_member")
    if members:
        inherited_values |= {"ensemble.members": members, "model.weights_member": 0}
    return inherited_values | {"data.seen_by": model_directory} | values


def read_recipe(name: str | Path, directory: Path = Path(), children: tuple[Path, ...] = ()) -> FlatConfig:
    """Return the flat values of a recipe, merged over those of its parent. Raise UserError if it is invalid.

    Parameters
    ----------
    name
        A file, or the name of a built-in recipe.
    directory
        The directory that a relative `name` is resolved against.
    children
        The recipes that inherit from this one, to detect a cycle.
    """
    path = locate_file(name, "recipes", directory)
    if path in children:
        raise UserError(f"{path} inherits from itself through `recipe`.")
    values = read_yaml(path)
    if values.keys() & {"search", "curves", "variants"}:
        raise UserError(f"{path} is a search space or sweep, not a config. Run it, then `reidsearch export`.")
    implied_values = get_implied_values(values.pop("format", FORMAT), path)
    parent = values.pop("recipe", None)
    inherited_values = read_recipe(str(parent), path.parent, (*children, path)) if parent else {}
    overrides = values.pop("set", None) or {}
    if not isinstance(overrides, dict):
        raise UserError(f"{path}: `set` must be a mapping of keys to values, got {overrides!r}.")
    values = resolve_layer(flatten_config(values) | flatten_config(overrides), path.parent)
    check_effective_keys(values, build_config(inherited_values | values))
    return implied_values | inherited_values | values


def parse_assignments(assignments: Iterable[str]) -> FlatConfig:
    """Return the flat values of `KEY=VALUE` `assignments`. Each value is parsed as YAML."""
    values = {}
    for assignment in assignments:
        key, separator, text = assignment.partition("=")
        if not separator:
            raise UserError(f"--set {assignment}: expected KEY=VALUE, such as train.lr=1e-3.")
        values[key.strip()] = parse_yaml(text, f"--set {key}")
    return values


def resolve_overrides(overrides: FlatConfig | None, data: str | Path | None) -> FlatConfig:
    """Return `overrides` as flat values, with `data` as `data.path`. Paths are relative to the working directory."""
    if data and not Path(data).expanduser().exists():
        raise UserError(f"{data} does not exist. The data must be a directory, or a CSV or Parquet manifest.")
    return resolve_layer(flatten_config(overrides or {}) | ({"data.path": data} if data else {}), Path())


def load_config(
    name: str | Path, overrides: FlatConfig | None = None, data: str | Path | None = None, began_in: int = FORMAT
) -> Config:
    """Load and validate a config. Raise UserError if it is invalid, or if an override has no effect.

    Parameters
    ----------
    name
        A file, or the name of a built-in recipe.
    overrides
        Values that take precedence over the file's.
    data
        The data directory or manifest, which replaces `data.path`.
    began_in
        The format version in which a resumed run began, whose defaults it keeps.
    """
    override_values = resolve_overrides(overrides, data)
    config = build_config(get_implied_values(began_in, name) | read_recipe(name) | override_values)
    check_effective_keys(override_values, config)
    return config
