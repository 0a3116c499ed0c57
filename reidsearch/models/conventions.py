"""The input normalisation and stem that a checkpoint's own code base uses, recognised from its tensor names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import SplitAttn
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from reidsearch.config.schema import WeightsSource
from reidsearch.errors import UserError
from reidsearch.models.resnet_variant import VARIANT_BUFFER, ResNetVariant
from reidsearch.models.weights import StateDict
from reidsearch.utils.console import warn_once

_HALF = (0.5, 0.5, 0.5)
_VARIANTS = {
    "fastreid": ResNetVariant(padding=0, ceil_mode=True),
    "transreid": ResNetVariant(has_relu=False, kernel_size=2, padding=0),
    "transreid_ssl": ResNetVariant(kernel_size=2, padding=0),
    "strong_baseline": ResNetVariant(has_relu=False),
}
_STORED_NORMALISATIONS = (("pixel_mean", "pixel_std"), ("backbone.mean", "backbone.deviation"))
"""The names in fast-reid's older checkpoints and in our own model.safetensors. Both are on a scale of 0 to 255."""
_VEHICLE_PATCH_COUNTS = (16 * 16, 21 * 21)
"""TransReID's vehicle models take 256×256 pixels, at a patch stride of 16 or 12."""


class Conventions(NamedTuple):
    """A checkpoint's preprocessing and stem.

    `mean` and `std` are per RGB channel, for pixels from 0 to 1. A `variant` of None leaves the backbone unchanged.
    """

    mean: Sequence[float]
    std: Sequence[float]
    variant: ResNetVariant | None = None


def get_default_conventions(body: Any) -> Conventions:
    """Return the normalisation of the published weights of `body`, or ImageNet's if it has no `pretrained_cfg`."""
    pretrained_config = getattr(body, "pretrained_cfg", {})
    return Conventions(
        pretrained_config.get("mean", IMAGENET_DEFAULT_MEAN), pretrained_config.get("std", IMAGENET_DEFAULT_STD)
    )


def resolve_conventions(state: StateDict, body: Any, source: WeightsSource) -> Conventions:
    """Return the conventions under which `body`, loaded from the checkpoint `state`, gives its original features.

    `source` is `model.weights_source`. Raises UserError if it is `auto`, and code bases with different conventions
    write this layout.
    """
    conventions = get_default_conventions(body)
    if source == "timm":
        return conventions
    if source == "auto" and (source := _detect_source(state, body)) != "timm":
        warn_once(f"Detected the {source} layout in model.weights. If that is wrong, set model.weights_source.")
    if source != "timm" and isinstance(body, VisionTransformer):
        conventions = Conventions(_HALF, _HALF)
    elif source != "timm" and isinstance(body, ResNet):
        conventions = Conventions(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, _select_variant(body, source))
    return _apply_stored_conventions(conventions, state)


def _detect_source(state: StateDict, body: Any) -> WeightsSource:
    """Infer the code base from the tensor names in `state`. Raises UserError if the layout is ambiguous."""
    modules = {name for key in state for name in key.split(".")[:-1]}
    if {"backbone", "heads"} <= modules:
        return "fastreid"
    if _is_transreid_vit(body) and ("base" in modules or {"fc.weight", "cls_token"} <= state.keys()):
        patch_count = next(tensor.shape[1] - 1 for key, tensor in state.items() if key.endswith("pos_embed"))
        if patch_count in _VEHICLE_PATCH_COUNTS and tuple(get_default_conventions(body).mean) != _HALF:
            raise UserError(
                "model.weights is a TransReID model for 256×256 images, and does not record its input normalisation. "
                "Set model.weights_source to transreid for a mean and deviation of 0.5 (its ViT vehicle configs), "
                "or to timm for those of model.backbone (its DeiT vehicle configs use ImageNet's)."
            )
        return "transreid"
    if isinstance(body, ResNet) and {"base", "bottleneck"} <= modules and _select_variant(body, "transreid"):
        raise UserError(
            "model.weights is a ResNet in a layout that several code bases write, each with a different stem. Set "
            "model.weights_source to the one that saved it: strong_baseline (reid-strong-baseline), transreid, "
            "transreid_ssl, or timm for torchvision's stem."
        )
    return "timm"


def _select_variant(resnet: Any, source: WeightsSource) -> ResNetVariant | None:
    """Return the changes that `source` makes to `resnet`, or None if it makes none.

    ResNeXt and ResNeSt keep torchvision's stem in all of these code bases, and IBN-Net in all but fast-reid.
    """
    layers = list(resnet.modules())
    if any(isinstance(layer, SplitAttn) for layer in layers):
        return ResNetVariant(dilates_last_stage=True) if source == "fastreid" else None
    is_grouped = any(isinstance(layer, nn.Conv2d) and layer.groups > 1 for layer in layers)
    has_ibn = any(isinstance(layer, nn.InstanceNorm2d) for layer in layers)
    return None if is_grouped or (has_ibn and source != "fastreid") else _VARIANTS[source]


def _is_transreid_vit(body: Any) -> bool:
    """Return whether `body` could be one of TransReID's ViTs, which have 16-pixel patches and no LayerScale."""
    if not isinstance(body, VisionTransformer) or any(".ls1." in key for key in body.state_dict()):
        return False
    return body.patch_embed.patch_size == (16, 16)


def _apply_stored_conventions(conventions: Conventions, state: StateDict) -> Conventions:
    """Override `conventions` with the normalisation and the ResNet variant in `state`, if it stores them."""
    for names in _STORED_NORMALISATIONS:
        if all(name in state and state[name].numel() == 3 for name in names):
            mean, std = ((state[name].flatten() / 255).tolist() for name in names)
            conventions = conventions._replace(mean=mean, std=std)
    if (stored_variant := state.get(f"backbone.{VARIANT_BUFFER}")) is not None:
        conventions = conventions._replace(variant=ResNetVariant(*stored_variant.tolist()))
    return conventions
