"""Descriptions of the config keys: a table for `reidsearch keys`, and JSON Schemas for editors."""

from typing import Any, Literal, NamedTuple, get_args

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from reidsearch.config.keys import FlatConfig, get_effective_values, get_key_fields, nest_config
from reidsearch.config.schema import Config
from reidsearch.config.space import UNSEARCHABLE_PREFIXES, Range, SpaceFile
from reidsearch.config.sweep import SweepFile

_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


class KeyDescription(NamedTuple):
    """A config key with its symbol in the paper, current value, allowed values and description."""

    key: str
    symbol: str
    value: Any
    allowed_values: str
    description: str


def _build_field_schema(field: FieldInfo) -> FlatConfig:
    return TypeAdapter(field.rebuild_annotation()).json_schema() | {"description": field.description or ""}


def list_searchable_keys(config: Config) -> list[KeyDescription]:
    """Return a description of each key that takes effect in `config` and can be searched."""
    values = get_effective_values(config)
    return [
        KeyDescription(key, field.title or "", values[key], _describe_allowed_values(field), field.description or "")
        for key, field in get_key_fields(values).items()
        if key in values and not key.startswith(UNSEARCHABLE_PREFIXES)
    ]


def _describe_allowed_values(field: FieldInfo) -> str:
    schema = _build_field_schema(field)
    schema = schema.get("anyOf", [schema])[0]
    choices = schema.get("enum") or (["true", "false"] if schema.get("type") == "boolean" else [])
    bounds = [f"{sign} {schema[name]:g}" for name, sign in _BOUNDS.items() if name in schema]
    text = ", ".join(map(str, choices or bounds))
    return f"{text} or null" if text and type(None) in get_args(field.annotation) else text


def build_json_schema(kind: Literal["config", "space", "sweep"]) -> FlatConfig:
    """Return the JSON Schema of a file of `kind`.

    Plugins are not known here, so it accepts any key under `loss` and any name for `model.pooling`.
    """
    key_schemas = {key: _build_field_schema(field) for key, field in get_key_fields({}).items()}
    key_schemas["loss.terms"] = {"type": ["string", "array"], "description": key_schemas["loss.terms"]["description"]}

    key_schemas["model.pooling"] = {"anyOf": [key_schemas["model.pooling"], {"type": "string"}]} | {
        "description": key_schemas["model.pooling"]["description"]
    }

    def build_object_schema(properties: FlatConfig, extra_key_pattern: str = r"^loss\.") -> FlatConfig:
        return {
            "type": "object",
            "properties": properties,
            "patternProperties": {extra_key_pattern: {}},
            "additionalProperties": False,
        }

    def build_tree_schema(tree: FlatConfig, prefix: str) -> FlatConfig:
        children = {
            name: key_schemas.get(prefix + name) or build_tree_schema(subtree, f"{prefix}{name}.")
            for name, subtree in tree.items()
        }
        return build_object_schema(children, "" if prefix == "loss." else r"^loss\.")

    settings = build_tree_schema(nest_config(key_schemas), "")["properties"] | key_schemas
    if kind == "config":
        header = {"format": {"type": "integer"}, "recipe": {"type": "string"}, "plugins": {"type": "object"}}
        return build_object_schema(header | settings | {"set": build_object_schema(settings)})
    schema = (SpaceFile if kind == "space" else SweepFile).model_json_schema()
    schema["properties"]["set"] = build_object_schema(settings)
    if kind == "space":
        dimension_schemas = [Range.model_json_schema(), {"type": "array", "minItems": 1}]
        search_schemas = {
            key: {"anyOf": dimension_schemas, "description": key_schemas[key]["description"]}
            for key in key_schemas
            if not key.startswith(UNSEARCHABLE_PREFIXES)
        }
        schema["properties"]["search"] = build_object_schema(search_schemas)
    return schema
