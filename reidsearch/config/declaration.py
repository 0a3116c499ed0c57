"""Declarations of losses, poolings, augmentations, networks, adapters and labellers, without implementations."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from reidsearch.config.plugins import load_object
from reidsearch.config.section import Section, create_field

Kind = Literal["loss", "pooling", "augmentation", "network", "adapter", "labeller"]
Role = Literal[
    "identity",
    "miner",
    "needs_identity",
    "needs_pairs",
    "free",
    "pooling",
    "augmentation",
    "network",
    "adapter",
    "labeller",
]


def get_kind(role: Role) -> Kind:
    """Return the kind of a component with `role`. Every role that is not itself a kind is a loss."""
    return role if role in ("pooling", "augmentation", "network", "adapter", "labeller") else "loss"


def format_component_key(kind: Kind, name: str, argument: str) -> str:
    """Return the config key of the constructor `argument` of the component `name`, such as loss.triplet.margin."""
    if kind == "augmentation":
        return f"input.{name}" if argument == "chance" else f"input.{name}_{argument}"
    if kind == "labeller":
        return f"{name}.{argument}"
    prefixes = {"loss": f"loss.{name}.", "pooling": f"model.{name}_", "network": "model.", "adapter": "model."}
    return prefixes[kind] + argument


def create_weight_field(symbol: str | None = None) -> Any:
    """Return the field for a loss term's `weight`. `symbol` is the paper's name for it."""
    return create_field(1.0, "Weight of this term in the total loss", symbol, ge=0)


def create_chance_field(description: str) -> Any:
    """Return the field for an augmentation's `chance`. `description` names the augmentation."""
    return create_field(0.0, f"Probability of {description}", ge=0, le=1)


class LossSettings(Section):
    """The base class of a loss term's settings."""

    weight: float = create_weight_field()


class Component(Section):
    """A component that a config has selected, with its validated settings."""

    name: str
    implementation: str
    role: Role
    settings: dict[str, Any]
    needs_labels: tuple[str, ...] = ()

    @property
    def values(self) -> dict[str, Any]:
        """The settings as flat config values."""
        return {
            format_component_key(get_kind(self.role), self.name, argument): value
            for argument, value in self.settings.items()
        }

    def create_instance(self, **arguments: Any) -> Any:
        """Import and call the constructor, passing those of `arguments` and the settings that are in its signature."""
        constructor = load_object(self.implementation)
        parameters = inspect.signature(constructor).parameters
        return constructor(**{name: value for name, value in (arguments | self.settings).items() if name in parameters})


@dataclass(frozen=True)
class Declaration:
    """A component that a config can select."""

    name: str
    implementation: str
    """`module:object` or `file.py:object`. It is imported only when a network or a loss is built."""
    role: Role
    settings: type[Section] = Section
    """The model of its config keys. The constructor receives those that are in its signature."""
    network: str | None = None
    """For a loss: the name of the network that replaces the standard one."""
    needs_labels: tuple[str, ...] = ()
    """Labels besides the identity that training requires."""
    embeddings: str | None = None
    """For a network: the `Embeddings` subclass that ranks its outputs, as `module:object`."""
    find_conflicts: Callable[[Any], Iterable[str]] | None = None
    """Returns a message for each setting of a `Config` that is incompatible with this component."""
    find_unused_keys: Callable[[Any], dict[str, str]] | None = None
    """Returns this component's keys that have no effect in a `Config`, each with the condition under which it would."""

    @property
    def kind(self) -> Kind:
        return get_kind(self.role)

    @property
    def keys(self) -> dict[str, str]:
        """The field of `settings` for each config key."""
        return {
            format_component_key(self.kind, self.name, argument): argument for argument in self.settings.model_fields
        }
