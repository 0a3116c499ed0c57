"""The base class of config sections, and the formatting of their validation errors."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from reidsearch.errors import UserError, suggest_closest_name


class Section(BaseModel):
    """An immutable group of settings that forbids unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


def create_field(default: Any, description: str, symbol: str | None = None, **constraints: Any) -> Any:
    """Return a pydantic field for a config key.

    Parameters
    ----------
    description
        The help text that `reidsearch keys` shows.
    symbol
        The paper's symbol for the value.
    constraints
        Arguments of `pydantic.Field`, such as `ge`.
    """
    return Field(default, description=description, title=symbol, **constraints)


def format_validation_error(
    error: ValidationError, model: type[BaseModel], prefix: str = "", keys: dict[str, str] | None = None
) -> UserError:
    """Return a UserError with one line for each failure in the pydantic `error`.

    Parameters
    ----------
    model
        The validated model, whose field names are suggested for an unknown key.
    prefix
        Text before each key, such as "train.".
    keys
        The config key of each field whose name differs from it.
    """
    lines = []
    for detail in error.errors():
        key = prefix + ".".join((keys or {}).get(part, part) for part in map(str, detail["loc"]))
        if detail["type"] == "extra_forbidden":
            hint = suggest_closest_name(key, model.model_fields) if len(detail["loc"]) == 1 else ""
            lines.append(f"Unknown key {key}. {hint}".strip())
        elif detail["type"] == "value_error":
            lines.append(f"{key.rstrip('.')}: {detail['ctx']['error']}".removeprefix(": "))
        elif detail["type"] == "missing":
            lines.append(f"{key} is missing.")
        else:
            lines.append(f"{key.rstrip('.')}: {detail['msg']}, got {detail['input']!r}.")
    return UserError("\n".join(lines))
