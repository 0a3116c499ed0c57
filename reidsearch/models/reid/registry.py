"""Registration of backbones with timm."""

from collections.abc import Callable
from typing import Any

from timm.models import register_model
from torch import nn


def register_backbone(name: str, factory: Callable[..., nn.Module]) -> None:
    """Register `factory` as the timm model `name`. It receives timm's options, except those for downloads."""

    def create_backbone(**options: Any) -> nn.Module:
        return factory(**{key: value for key, value in options.items() if not key.startswith(("pretrained", "cache"))})

    create_backbone.__name__ = name
    register_model(create_backbone)
