"""Conversion of other code bases' ViT and Swin checkpoints to timm's layout."""

import re
from contextlib import suppress
from typing import Any

import torch
from timm.layers import resample_abs_pos_embed
from timm.models import swin_transformer, vision_transformer
from torch.nn import functional as F

from reidsearch.models.position_grid import GridSetting, resolve_grid
from reidsearch.models.weights import StateDict, strip_key_prefix
from reidsearch.utils.console import warn_once

_OPENMMLAB_KEY_RULES = (
    (r"stages\.(\d+)\.downsample", lambda match: f"layers.{int(match[1]) + 1}.downsample"),
    (r"stages\.", "layers."),
    (r"attn\.w_msa", "attn"),
    (r"ffn\.layers\.0\.0", "mlp.fc1"),
    (r"ffn\.layers\.1", "mlp.fc2"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"(?<![^.])norm3\.", "norm."),
)
_SEMANTIC_WEIGHT = 0.2
"""SOLIDER's value for re-ID, which weights appearance above body-part semantics."""


def convert_to_timm_layout(state: StateDict, body: Any, grid_setting: GridSetting) -> StateDict:
    """Return the checkpoint `state` with the tensor names and shapes of the timm model `body`.

    `grid_setting` is `model.weights_grid`. Tensors that cannot be converted are returned as they are, for `load_strict`
    to report. For SOLIDER's weights, this also sets the normalisation in `body.pretrained_cfg`.
    """
    if isinstance(body, swin_transformer.SwinTransformer):
        state = _convert_swin(state, body)
    elif isinstance(body, vision_transformer.VisionTransformer):
        state = _convert_vit(state, body, grid_setting)
    return strip_key_prefix(state, body)


def _convert_vit(state: StateDict, vit: Any, grid_setting: GridSetting) -> StateDict:
    """Prefer TransReID's trained copies of the last block and norm, and resample the position embedding."""
    trained_copy_prefixes = {"b1.0.": f"blocks.{len(vit.blocks) - 1}.", "b1.1.": "norm."}
    trained_copies = {
        new + key[len(old) :]: state[key]
        for key in state
        for old, new in trained_copy_prefixes.items()
        if key.startswith(old)
    }
    state = strip_key_prefix(state, vit) | trained_copies
    with suppress(RuntimeError, ValueError, KeyError, AssertionError):
        prefix_count = 0 if vit.no_embed_class else vit.num_prefix_tokens
        if grid := resolve_grid(state["pos_embed"].shape[1] - prefix_count, vit, grid_setting):
            resampled = resample_abs_pos_embed(state["pos_embed"], vit.patch_embed.grid_size, grid, prefix_count)
            return state | {"pos_embed": resampled}
        return vision_transformer.checkpoint_filter_fn(state, vit)
    return state


def _convert_swin(state: StateDict, swin: Any) -> StateDict:
    """Convert a Swin checkpoint in the layout of OpenMMLab, SOLIDER or the original code."""
    is_openmmlab = any(key.endswith("patch_embed.projection.weight") for key in state)
    if is_openmmlab:
        for pattern, replacement in _OPENMMLAB_KEY_RULES:
            state = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
    state = strip_key_prefix(state, swin)
    with suppress(RuntimeError, AttributeError, KeyError, AssertionError):
        for stage in range(1, len(swin.layers) if is_openmmlab else 0):
            state |= _convert_patch_merging(state, stage)
        if "semantic_embed_w.0.weight" in state:
            swin.pretrained_cfg = swin.pretrained_cfg | dict.fromkeys(("mean", "std"), (0.5, 0.5, 0.5))
            if not swin.layers[-1].blocks[0].always_partition:
                warn_once(
                    "model.weights is a SOLIDER checkpoint. To reproduce its window padding, set model.backbone to "
                    "swin_tiny_solider, swin_small_solider or swin_base_solider."
                )
        return swin_transformer.checkpoint_filter_fn(state, swin)
    return state


def _convert_patch_merging(state: StateDict, stage: int) -> StateDict:
    """Return the patch-merging tensors of `stage` in timm's order, with SOLIDER's semantic controller folded in.

    OpenMMLab concatenates the four patches channel by channel, and timm patch by patch, in column-major order.
    """
    names = [f"layers.{stage}.downsample.{name}" for name in ("norm.weight", "norm.bias", "reduction.weight")]
    scale, shift, reduction = (
        state[name].float().unflatten(-1, (-1, 2, 2)).transpose(-1, -3).flatten(-3) for name in names
    )
    if f"semantic_embed_w.{stage - 1}.weight" in state:  # SOLIDER then scales and shifts each channel
        semantic_weights = torch.tensor([_SEMANTIC_WEIGHT, 1 - _SEMANTIC_WEIGHT])
        factor, offset = (
            F.linear(
                semantic_weights,
                *(state[f"semantic_embed_{kind}.{stage - 1}.{part}"].float() for part in ("weight", "bias")),
            )
            for kind in "wb"
        )
        reduction = F.softplus(factor)[:, None] * reduction
        shift = shift + torch.linalg.pinv(reduction) @ offset
    return dict(zip(names, (scale, shift, reduction), strict=True))
