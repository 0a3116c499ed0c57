"""Flat configs, keyed by `section.key`: conversion to and from `Config`, validation and comparison."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from reidsearch.config.components import list_declarations
from reidsearch.config.declaration import Component, Declaration, Kind
from reidsearch.config.rules import find_conflicts, find_unused_keys
from reidsearch.config.schema import Config, LossSelection, Sections
from reidsearch.config.section import format_validation_error
from reidsearch.errors import UserError, suggest_closest_name
from reidsearch.migrations.formats import FORMAT, NEUTRAL_VALUES

FlatConfig = dict[str, Any]
"""Config values by dotted key, such as {"train.lr": 0.001}."""
ModelT = TypeVar("ModelT", bound=BaseModel)


def flatten_config(nested: Mapping[Any, Any], prefix: str = "") -> FlatConfig:
    """Return `nested` with dotted keys that start with `prefix`. Raise UserError if a key occurs twice."""
    flat: FlatConfig = {}
    for key, value in nested.items():
        child_values = (
            flatten_config(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        )
        if duplicate_keys := child_values.keys() & flat.keys():
            raise UserError(f"{min(duplicate_keys)} is given twice. Remove one of the two values.")
        flat |= child_values
    return flat


def nest_config(flat: Mapping[str, Any]) -> FlatConfig:
    """Return `flat` as nested dicts, by splitting its keys at the dots."""
    nested: FlatConfig = {}
    for key, value in flat.items():
        *parents, leaf = key.split(".")
        branch = nested
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return nested


def parse_model(model: type[ModelT], values: Any, prefix: str = "") -> ModelT:
    """Validate `values` as the pydantic `model`. Raise UserError, with `prefix` before each key that it names."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise format_validation_error(error, model, prefix) from None


def get_plugins(values: FlatConfig) -> dict[str, str]:
    """Return the reference of each plugin in `values`, by its name."""
    return {key.removeprefix("plugins."): str(value) for key, value in values.items() if key.startswith("plugins.")}


def get_key_fields(values: FlatConfig) -> dict[str, FieldInfo]:
    """Return the pydantic field of every valid key, including the keys of the plugins in `values`."""
    sections = {name: type(field.default) for name, field in Sections.model_fields.items()} | {"loss": LossSelection}
    fields = {
        f"{prefix}.{field.alias or name}": field
        for prefix, section in sections.items()
        for name, field in section.model_fields.items()
    }
    declarations = list_declarations(get_plugins(values))
    for declaration in declarations:
        if duplicate_keys := declaration.keys.keys() & fields.keys():
            raise UserError(
                f"plugins.{declaration.name} would have the existing key {min(duplicate_keys)}. Rename the plugin."
            )
        fields |= {key: declaration.settings.model_fields[argument] for key, argument in declaration.keys.items()}
    pooling_field = copy.copy(fields["model.pooling"])
    pooling_field.annotation = Literal[
        *(declaration.name for declaration in declarations if declaration.kind == "pooling")
    ]
    return fields | {"model.pooling": pooling_field}


def fill_defaults(values: FlatConfig) -> FlatConfig:
    """Return `values` with a default for every missing key, so that a stored study is independent of later defaults."""
    return to_jsonable_python({key: field.default for key, field in get_key_fields(values).items()} | values)


def check_known_keys(keys: Iterable[str], values: FlatConfig) -> None:
    """Raise UserError if one of `keys` is not a config key, given the plugins in `values`."""
    fields = get_key_fields(values)
    unknown_keys = [key for key in keys if key not in fields and not key.startswith("plugins.")]
    if unknown_keys:
        raise UserError("\n".join(f"Unknown key {key}. {suggest_closest_name(key, fields)}" for key in unknown_keys))


def build_config(values: FlatConfig) -> Config:
    """Validate the flat `values` and return their `Config`. Settings of disabled components are ignored.

    Raise UserError for an unknown key, an invalid value, or settings that conflict.
    """
    check_known_keys(values, values)
    declarations = list_declarations(plugins := get_plugins(values))
    component_keys = {key for declaration in declarations for key in declaration.keys}
    nested = nest_config(
        {key: value for key, value in drop_prefixes(values, "plugins.").items() if key not in component_keys}
    )
    terms = parse_model(LossSelection, nested.pop("loss", {}), "loss.").terms
    pooling = parse_model(Sections, nested).model.pooling
    losses = _select_declarations(declarations, "loss", terms, "loss.terms")
    network_names = [loss.network for loss in losses]
    networks = [
        declaration
        for declaration in declarations
        if declaration.kind == "network" and declaration.name in network_names
    ]
    adapters = [declaration for declaration in declarations if declaration.kind == "adapter"]
    augmentations = [declaration for declaration in declarations if declaration.kind == "augmentation"]
    [labeller] = (declaration for declaration in declarations if declaration.kind == "labeller")
    components = {
        "labeller": _build_component(labeller, values),
        "adapters": {adapter.name: _build_component(adapter, values) for adapter in adapters},
        "losses": {loss.name: _build_component(loss, values) for loss in losses},
        "pooling": _build_component(
            _select_declarations(declarations, "pooling", [pooling], "model.pooling")[0], values
        ),
        "augmentations": [_build_component(augmentation, values) for augmentation in augmentations],
        "network": next((_build_component(network, values) for network in networks), None),
    }
    config = parse_model(Config, nested | components | {"plugins": plugins})
    rules = [
        find_conflicts,
        *(declaration.find_conflicts for declaration in losses + networks + adapters if declaration.find_conflicts),
    ]
    if problems := [problem for rule in rules for problem in rule(config)]:
        raise UserError("\n".join(problems))
    return config


def _select_declarations(declarations: list[Declaration], kind: Kind, names: list[str], key: str) -> list[Declaration]:
    """Return the declarations of `names` in declaration order, so that a+b and b+a are the same config."""
    available = {declaration.name: declaration for declaration in declarations if declaration.kind == kind}
    for name in names:
        if name not in available:
            raise UserError(f"{key}: unknown {kind} {name!r}. {suggest_closest_name(name, available)}")
    return [declaration for name, declaration in available.items() if name in names]


def _build_component(declaration: Declaration, values: FlatConfig) -> Component:
    arguments = {argument: values[key] for key, argument in declaration.keys.items() if key in values}
    try:
        settings = declaration.settings.model_validate(arguments).model_dump(mode="json")
    except ValidationError as error:
        keys = {argument: key for key, argument in declaration.keys.items()}
        raise format_validation_error(error, declaration.settings, keys=keys) from None
    if declaration.kind == "augmentation" and not settings["chance"]:
        settings = {"chance": 0.0}
    return Component(
        name=declaration.name,
        implementation=declaration.implementation,
        role=declaration.role,
        settings=settings,
        needs_labels=declaration.needs_labels,
    )


def get_effective_values(config: Config) -> FlatConfig:
    """Return the flat values that take effect in `config`, from which `build_config` builds an equivalent config."""
    values = flatten_config(config.model_dump(mode="json", include=set(Sections.model_fields)))
    implementations = {component.implementation for component in config.components}
    values |= {
        f"plugins.{name}": reference for name, reference in config.plugins.items() if reference in implementations
    }
    values["loss.terms"] = "+".join(config.losses)
    for component in config.components:
        values |= component.values
    unused_keys = find_unused_keys(config)
    return {key: value for key, value in values.items() if key not in unused_keys}


def _describe_requirement(key: str, config: Config) -> str:
    """Return the condition under which `key`, which has no effect in `config`, would take effect."""
    declarations = list_declarations(config.plugins)
    if requirement := find_unused_keys(config).get(key):
        return requirement
    owner = next(declaration for declaration in declarations if key in declaration.keys)
    loss_names = [declaration.name for declaration in declarations if declaration.network == owner.name]
    return {
        "loss": f"{owner.name} in loss.terms, which is {'+'.join(config.losses)}",
        "pooling": f"model.pooling: {owner.name}",
        "augmentation": f"input.{owner.name} above 0",
        "network": f"{' or '.join(loss_names)} in loss.terms",
    }[owner.kind]


def check_effective_keys(keys: Iterable[str], *configs: Config) -> None:
    """Raise UserError if one of `keys` takes effect in none of `configs`."""
    effective_keys = {key for config in configs for key in get_effective_values(config)}
    lines = []
    for key in keys:
        if key not in effective_keys and not key.startswith("plugins."):
            requirement, hint = _describe_requirement(key, configs[0]), suggest_closest_name(key, effective_keys)
            lines.append(f"{key} would have no effect: it needs {requirement}. {hint}")
    if lines:
        raise UserError("\n".join(lines))


def to_document(values: FlatConfig) -> FlatConfig:
    """Return the flat `values` as the nested document of an exported config, with its format version."""
    return {"format": FORMAT} | nest_config(values)


def drop_prefixes(values: FlatConfig, *prefixes: str) -> FlatConfig:
    """Return `values` without the keys that start with one of `prefixes`."""
    return {key: value for key, value in values.items() if not key.startswith(prefixes)}


def get_neutral_values(values: FlatConfig) -> FlatConfig:
    """Return the value that a recorded run implicitly had for each augmentation or later key that it lacks.

    `values` supplies the plugins, whose augmentations are included.
    """
    disabled_augmentations = {
        f"input.{declaration.name}": 0.0
        for declaration in list_declarations(get_plugins(values))
        if declaration.kind == "augmentation"
    }
    return disabled_augmentations | NEUTRAL_VALUES


def drop_neutral_values(values: FlatConfig) -> FlatConfig:
    """Return `values` without disabled augmentations and later keys at their neutral value, which equal absent keys."""
    neutral_values = {key: 0 for key in values if key.startswith("input.")} | NEUTRAL_VALUES
    return {key: value for key, value in values.items() if key not in neutral_values or value != neutral_values[key]}


def list_changed_keys(old: FlatConfig, new: FlatConfig) -> list[str]:
    """Return the keys whose values differ between `old` and `new`. An absent key equals its neutral value."""
    before, after = drop_neutral_values(old), drop_neutral_values(new)
    return [key for key in before | after if before.get(key) != after.get(key)]


def diff_configs(old: FlatConfig, new: FlatConfig) -> list[str]:
    """Return a line with the old and the new value of each changed key."""
    changed_keys = list_changed_keys(old, new)
    return [f"{key}: was {old.get(key, 'not set')}, is now {new.get(key, 'not set')}" for key in changed_keys]
