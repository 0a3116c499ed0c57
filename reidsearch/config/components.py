"""The registry of components: the built-in declarations, and those derived from plugins' constructors."""

import importlib
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, get_args

from pydantic import PydanticUserError, create_model

from reidsearch.config.declaration import Declaration, Role, create_chance_field, create_weight_field, get_kind
from reidsearch.config.plugins import load_object
from reidsearch.config.section import Section
from reidsearch.errors import UserError
from reidsearch.migrations.configs import get_loss_order

_DECLARATION_MODULES = (
    "reidsearch.losses.declarations",
    "reidsearch.models.pooling.declarations",
    "reidsearch.data.augmentations.declarations",
    "reidsearch.methods.pose.declarations",
    "reidsearch.methods.pseudo_labels.declarations",
    "reidsearch.methods.tvtr.declarations",
)
"""Each has a `DECLARATIONS` tuple. They are imported by name because they belong to higher layers."""
_TRAINER_ARGUMENTS = {"loss": ("dim", "classes"), "pooling": ("dim", "prefix")}
"""Constructor arguments that the trainer supplies. They need no default, and are not config keys."""


@cache
def list_builtin_components() -> list[Declaration]:
    """Return the built-in declarations, with losses in the order in which they are summed."""
    modules = map(importlib.import_module, _DECLARATION_MODULES)
    declarations = [declaration for module in modules for declaration in module.DECLARATIONS]
    return sorted(declarations, key=lambda declaration: get_loss_order(declaration.name))


def list_declarations(plugins: dict[str, str]) -> list[Declaration]:
    """Return the built-in declarations, then one for each of `plugins`, which maps names to `file.py:Name`.

    Raise UserError if a plugin cannot be loaded, or has an invalid name, role or signature.
    """
    plugin_declarations = [
        _create_plugin_declaration(name, reference, load_object(reference)) for name, reference in plugins.items()
    ]
    reserved_names = {(builtin.kind, builtin.name) for builtin in list_builtin_components()} | {
        ("loss", "terms"),
        ("loss", "total"),
    }
    for plugin in plugin_declarations:
        if (plugin.kind, plugin.name) in reserved_names or not (plugin.name.isidentifier() and plugin.name.isascii()):
            raise UserError(
                f"plugins.{plugin.name}: the name must be an ASCII identifier that no built-in {plugin.kind} has. "
                "Rename the plugin."
            )
    return list_builtin_components() + plugin_declarations


@cache
def _create_plugin_declaration(name: str, reference: str, constructor: Callable[..., Any]) -> Declaration:
    role: Any = getattr(constructor, "role", "free")
    if role not in get_args(Role) or get_kind(role) not in ("loss", "pooling", "augmentation"):
        raise UserError(f"plugins.{name}: unknown role {role!r}. Use identity, pooling or augmentation.")
    try:
        settings = _infer_settings(name, role, constructor)
        settings.model_json_schema()
    except (NameError, TypeError, ValueError, PydanticUserError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise UserError(
            f"plugins.{name}: its arguments must be numbers, strings, booleans or lists. {reason}"
        ) from None
    return Declaration(name, reference, role, settings, needs_labels=getattr(constructor, "needs_labels", ()))


def _infer_settings(name: str, role: Role, constructor: Callable[..., Any]) -> type[Section]:
    """Build a settings model from the constructor's arguments, plus a loss's `weight` or an augmentation's `chance`."""
    fields: dict[str, Any] = {}
    if role == "augmentation":
        fields["chance"] = float, create_chance_field(name)
    elif get_kind(role) == "loss" and role != "miner":
        fields["weight"] = float, create_weight_field()
    name_constraint = "".join(f", and none may be called {field}" for field in fields)
    for argument, parameter in inspect.signature(constructor).parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if is_variadic or argument in _TRAINER_ARGUMENTS.get(get_kind(role), ()):
            continue
        if argument in fields or parameter.default is parameter.empty:
            raise UserError(f"{constructor.__name__}({argument}): every argument needs a default{name_constraint}.")
        annotation = type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
        fields[argument] = annotation, parameter.default
    # Pydantic resolves annotations that are written as strings in the plugin's module.
    return create_model(constructor.__name__, __base__=Section, __module__=constructor.__module__, **fields)
