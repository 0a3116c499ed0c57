"""Locating, reading and loading pretrained weights. Weights that are already downloaded need no network access."""

import argparse
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn

from reidsearch.cache.entries import copy_to_cache
from reidsearch.config.schema import ModelConfig
from reidsearch.errors import UserError, suggest_closest_name
from reidsearch.models import reid as reid
from reidsearch.models.resnet_variant import VARIANT_BUFFER
from reidsearch.utils.files import get_cache_directory

StateDict = dict[str, Tensor]

_TRAINED_MODEL_SUFFIX = ".network"
"""The suffix of a trained model's weights in the cache."""
_SAVE_REMEDY = "Save the backbone alone with torch.save(backbone.state_dict(), FILE)."
_BACKBONE_REMEDY = "Set model.backbone to the network that the file was saved from, with timm's names or your module's."
_INPUT_TENSORS = ("cls_token", "reg_token", "dist_token", "pos_embed", "norm_pre")
"""Tensors that precede the blocks in some transformers, and are absent in others."""


class WeightsUnavailableError(UserError):
    """Published weights cannot be downloaded."""


def check_backbone_name(name: str) -> None:
    """Raise UserError, with the closest valid name, if timm has no model or no pretrained tag called `name`."""
    if not timm.is_model(name):
        raise UserError(f"model.backbone: timm has no model {name}. {suggest_closest_name(name, timm.list_models())}")
    try:
        timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tags = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise UserError(
            f"model.backbone: timm has no weights called {name}. {suggest_closest_name(name, tags)}"
        ) from None


def resolve_weights_file(model_config: ModelConfig) -> Path | None:
    """Return the local weights file for `model_config`, downloading it if necessary, or None for random weights.

    If `model.weights` is a trained model's directory, its weights are copied to the cache. Raises
    WeightsUnavailableError if the download fails, and UserError if the file does not exist or no weights are published.
    """
    if model_config.weights:
        if (trained_file := Path(model_config.weights, "model.safetensors")).is_file():
            return get_cache_directory() / copy_to_cache(trained_file, _TRAINED_MODEL_SUFFIX)
        if not Path(model_config.weights).is_file():
            raise UserError(f"model.weights: {model_config.weights} is not a file or a model directory.")
        return Path(model_config.weights)
    if not model_config.is_timm_backbone or not model_config.pretrained:
        return None
    check_backbone_name(model_config.backbone)
    pretrained_config = timm.models.get_pretrained_cfg(model_config.backbone)
    remedy = "Pass a local file with --set model.weights=FILE, or train from scratch with --set model.pretrained=false."
    if not pretrained_config or not pretrained_config.hf_hub_id:
        raise UserError(f"{model_config.backbone} has no weights on the Hugging Face hub. {remedy}")
    source = pretrained_config.hf_hub_id, pretrained_config.hf_hub_filename or "model.safetensors"
    if isinstance(cached_path := try_to_load_from_cache(*source), str):
        return Path(cached_path)
    try:
        return Path(hf_hub_download(*source))
    except Exception as error:  # the hub's client raises many kinds
        raise WeightsUnavailableError(
            f"Cannot download {model_config.backbone} ({type(error).__name__}). {remedy}"
        ) from error


def is_trained_model_weights(weights: str | Path | None) -> bool:
    """Return whether `weights`, a result of `resolve_weights_file`, is a trained model's, including its head."""
    return str(weights).endswith(_TRAINED_MODEL_SUFFIX)


def load_network(network: nn.Module, state: StateDict) -> None:
    """Load a trained model's `state` into `network`. Raises UserError if tensor names or shapes differ.

    Either may lack whitening, which is refitted after training. A ResNet variant is restored from `state`.
    """
    saved_shapes, expected_shapes = (
        {
            key: tensor.shape
            for key, tensor in tensors.items()
            if _get_top_module(key) != "whitening" and not key.endswith(VARIANT_BUFFER)
        }
        for tensors in (state, network.state_dict())
    )
    all_keys = saved_shapes | expected_shapes
    if mismatched_keys := [key for key in all_keys if saved_shapes.get(key) != expected_shapes.get(key)]:
        raise UserError(
            f"The model in model.weights does not fit this config: tensor {mismatched_keys[0]} differs. Keep its "
            "model.backbone, model.pooling and model.head, and for a transformer its input.size."
        )
    network.load_state_dict(state, strict=False)


def read_weights(file: Path) -> StateDict:
    """Read the tensors of a safetensors or PyTorch `file`, joining the keys of nested dicts with dots.

    If the file has a `state_dict`, `model` or `teacher` entry, only the first of these with tensors is read. Raises
    UserError if the file is corrupt, has no named tensors, or would execute code when loaded.
    """
    with file.open("rb") as stream:
        is_safetensors = stream.read(9)[8:] == b"{"  # safetensors: the header's length, then its JSON
    try:
        with torch.serialization.safe_globals(_list_safe_globals()), warnings.catch_warnings(action="ignore"):
            if is_safetensors:
                content = safetensors.torch.load(file.read_bytes())
            else:
                content = torch.load(file, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception:  # unpickling raises many kinds
        raise UserError(f"model.weights is not a plain file of tensors: {_diagnose_file(file)}") from None
    preferred_parts = (
        [content.get(key) for key in ("state_dict", "model", "teacher")] if isinstance(content, Mapping) else []
    )
    for part in (*preferred_parts, content):
        if state := dict(_iter_named_tensors(part)):
            return timm.models.clean_state_dict(state)
    description = f"a {type(content).__name__}"
    if isinstance(content, Mapping):
        description += f" with the keys {list(content)[:5]}"
    raise UserError(f"model.weights holds {description}, and no tensors with names. {_SAVE_REMEDY}")


def strip_key_prefix(state: StateDict, body: nn.Module) -> StateDict:
    """Return the entries of `state` under the prefix that best matches the keys of `body`, without that prefix.

    An example is `model_state_dict.backbone.`. `state` is returned unchanged if it needs no prefix, or none matches
    half of the keys. Raises UserError if several prefixes match equally well.
    """
    backbone_keys, votes = set(body.state_dict()), Counter[str]()
    for key in state:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", key))]
        votes.update(key[:start] for start in starts if key[start:] in backbone_keys)
    max_votes = max(votes.values(), default=0)
    prefixes = [prefix for prefix, count in votes.items() if count == max_votes]
    if "" in prefixes or 2 * max_votes < len(backbone_keys) or not prefixes:
        return state
    if len(prefixes) > 1:
        raise UserError(
            f"model.weights has several matching networks, under {' and '.join(prefixes[:4])} {_SAVE_REMEDY}"
        )
    return {key.removeprefix(prefixes[0]): tensor for key, tensor in state.items() if key.startswith(prefixes[0])}


def load_strict(body: nn.Module, state: StateDict) -> None:
    """Load `state` into the backbone `body`, ignoring heads and classifiers.

    Raises UserError if a tensor of `body` is missing, has another shape or is not finite, or if `state` has additional
    backbone layers.
    """
    expected = body.state_dict()
    missing_keys = [key for key in expected if key not in state and not key.endswith("num_batches_tracked")]
    mismatched_keys = [
        key for key in expected if key in state and state[key].shape != expected[key].shape and expected[key].ndim
    ]
    problems = []
    if missing_keys:
        problems.append(f"it lacks {len(missing_keys)} of the backbone's tensors, such as {missing_keys[0]}")
    if mismatched_keys:
        key = mismatched_keys[0]
        shapes = f"{[*state[key].shape]} instead of {[*expected[key].shape]}"
        problems.append(f"{len(mismatched_keys)} differ in shape, such as {key}: {shapes}")
    if extra_keys := _find_extra_keys(body, state):
        problems.append(f"{len(extra_keys)} belong to layers that the backbone lacks, such as {extra_keys[0]}")
    if problems:
        modules = list(dict.fromkeys(map(_get_top_module, state)))
        description = f"It holds {len(state)} tensors, under {', '.join(modules[:8])}."
        raise UserError(
            f"model.weights does not fit the backbone: {'; '.join(problems)}. {description} {_BACKBONE_REMEDY}"
        )
    try:
        body.load_state_dict({key: state[key] for key in expected if key in state}, strict=False)
    except RuntimeError as error:
        raise UserError(
            f"model.weights cannot be loaded: {str(error).splitlines()[-1].strip()} {_SAVE_REMEDY}"
        ) from None
    if non_finite_keys := [key for key, tensor in body.named_parameters() if not tensor.isfinite().all()]:
        raise UserError(f"model.weights has NaN or infinite values in {non_finite_keys[0]}. Use an earlier checkpoint.")


def _find_extra_keys(body: nn.Module, state: StateDict) -> list[str]:
    """Return the keys of `state` that belong to backbone layers which `body` lacks, such as a deeper model's."""
    backbone_keys = {*body.state_dict(), *dict(body.named_buffers())}
    modules = set(map(_get_top_module, backbone_keys))
    module_stems = {module.rstrip("0123456789") for module in modules}

    def is_backbone_key(key: str) -> bool:
        module_name = _get_top_module(key)
        if module_name in ("head", "fc", "classifier") or not state[key].is_floating_point() or ".IN.running_" in key:
            return False
        if module_name.startswith("NL_"):  # fast-reid's non-local blocks
            return True
        return (
            module_name in modules
            or module_name in _INPUT_TENSORS
            or (module_name.rstrip("0123456789") in module_stems and state[key].ndim > 2)
        )

    return [key for key in state if key not in backbone_keys and is_backbone_key(key)]


def _get_top_module(key: str) -> str:
    return key.partition(".")[0]


def _iter_named_tensors(content: Any, prefix: str = "", depth: int = 3) -> Iterator[tuple[str, Tensor]]:
    """Yield the dotted name and value of each tensor in nested containers, down to `depth` levels."""
    if isinstance(content, list | tuple):
        content = {index: item for index, item in enumerate(content) if isinstance(item, Mapping)}
    if depth and isinstance(content, Mapping):
        for key, value in content.items():
            if isinstance(value, Tensor):
                yield f"{prefix}{key}", value
            else:
                yield from _iter_named_tensors(value, f"{prefix}{key}.", depth - 1)


def _list_safe_globals() -> list[Any]:
    """List the non-tensor types that training scripts commonly save, and that unpickle without executing code."""
    constructors: list[Any] = [np.float64().__reduce__()[0], np.empty(0).__reduce__()[0]]
    numpy_1_aliases = [(constructor, f"numpy.core.multiarray.{constructor.__name__}") for constructor in constructors]
    dtype_classes = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
    return [*constructors, *numpy_1_aliases, *dtype_classes, np.dtype, np.ndarray, argparse.Namespace]


def _diagnose_file(file: Path) -> str:
    """Explain why `file` cannot be loaded, and how to convert it."""
    with suppress(Exception), zipfile.ZipFile(file) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            conversion = "torch.save(torch.jit.load(FILE).state_dict(), NEW)"
            return f"it is TorchScript, which contains code. If you trust it, convert it with {conversion}."
        with torch.serialization.safe_globals(_list_safe_globals()):
            unsafe_globals = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
        if unsafe_globals:
            return (
                f"it holds Python objects that could run code ({', '.join(unsafe_globals[:3])}). "
                f"If you trust it, open it with torch.load(FILE, weights_only=False). {_SAVE_REMEDY}"
            )
    with file.open("rb") as stream:
        first_bytes = stream.read(24)
    return (
        "it is truncated, holds Python objects, or is not a PyTorch or safetensors file "
        f"({file.stat().st_size:,} bytes, starting with {first_bytes!r}). "
        f"Download it again, or convert it. {_SAVE_REMEDY}"
    )
