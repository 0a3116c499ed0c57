"""A common interface, from images to tokens, for timm models, the toy network and user-defined modules."""

import itertools
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import PatchDropout
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from reidsearch.config.plugins import load_object
from reidsearch.config.schema import Config
from reidsearch.errors import UserError
from reidsearch.models.checkpoints import convert_to_timm_layout
from reidsearch.models.conventions import Conventions, get_default_conventions, resolve_conventions
from reidsearch.models.reid.pretrained_on_people import FIXED_SIZE_BACKBONES
from reidsearch.models.resnet_variant import VARIANT_BUFFER, ResNetVariant, apply_variant
from reidsearch.models.skip_init import SkipInitMode
from reidsearch.models.toy import LAST_STAGE, create_toy_network
from reidsearch.models.vit import VitAdapter, is_plain_vit, overlap_patches
from reidsearch.models.weights import StateDict, check_backbone_name, load_strict, read_weights, strip_key_prefix
from reidsearch.utils.console import warn_once


class Backbone(nn.Module):
    """The feature extractor: maps uint8 RGB [batch, height, width, 3] to tokens, [batch, tokens, channels].

    `body` is the wrapped model, and `prefix_count` its number of class and register tokens. Raises UserError if the
    weights or a `model.*` setting are incompatible with it.

    Parameters
    ----------
    config
        Its `model`, `input` and adapters select and modify the model.
    weights
        The file from `resolve_weights_file`, or None for random initialisation.
    """

    def __init__(self, config: Config, weights: Path | None) -> None:
        super().__init__()
        model_config = config.model
        body: Any
        if model_config.is_timm_backbone:
            body, conventions = _create_timm_model(config, weights)
        else:
            body = create_toy_network() if model_config.backbone == "toy" else load_object(model_config.backbone)()
            if weights:
                load_strict(body, strip_key_prefix(read_weights(weights), body))
            conventions = get_default_conventions(body)
        self.mean = nn.Buffer(255 * torch.tensor(conventions.mean).view(3, 1, 1))
        self.deviation = nn.Buffer(255 * torch.tensor(conventions.std).view(3, 1, 1))
        self.prefix_count = getattr(body, "num_prefix_tokens", 0)
        self.channels_last = getattr(body, "output_fmt", "NCHW") == "NHWC"
        self.body = body
        self.name = model_config.backbone
        self.size = config.input.size
        if model_config.is_timm_backbone and model_config.last_stride == 1:
            self._remove_last_stride()
        if conventions.variant:
            self._set_variant(conventions.variant)
        if model_config.is_timm_backbone and model_config.frozen_blocks:
            self._freeze_blocks(model_config.frozen_blocks)
        if model_config.patch_stride or (model_config.is_timm_backbone and model_config.patch_dropout):
            self._apply_patch_settings(config)
        for adapter in config.adapters.values():
            self.body = adapter.create_instance(body=self.body)

    def _set_variant(self, variant: ResNetVariant) -> None:
        apply_variant(self.body, variant)
        self.register_buffer(VARIANT_BUFFER, torch.tensor(variant, device=self.mean.device))

    def _load_from_state_dict(self, state_dict: StateDict, prefix: str, *args: Any, **kwargs: Any) -> None:
        """Restore a saved model's ResNet variant, which its config does not describe."""
        stored_variant = state_dict.get(prefix + VARIANT_BUFFER)
        if stored_variant is not None and not hasattr(self, VARIANT_BUFFER):
            self._set_variant(ResNetVariant(*stored_variant.tolist()))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def normalize_images(self, images: Tensor) -> Tensor:
        """Convert uint8 [batch, height, width, 3] `images` to normalised fp32 [batch, 3, height, width]."""
        # Broadcast over pixel rows: broadcasting over three channels is six times slower on a CPU.
        mean = self.mean.flatten().repeat(images.shape[2])
        deviation = self.deviation.flatten().repeat(images.shape[2])
        return images.flatten(2).float().sub_(mean).div_(deviation).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> Tensor:
        features = getattr(self.body, "forward_features", self.body)(self.normalize_images(images))
        if features.ndim == 4:
            return features.flatten(1, 2) if self.channels_last else features.flatten(2).transpose(1, 2)
        return features if features.ndim == 3 else features[:, None]

    @torch.no_grad()
    def infer_tokens(self, config: Config) -> Tensor:
        """Return the tokens of one blank image, [1, tokens, channels], and leave the backbone in eval mode.

        Raises UserError if the backbone cannot run at `input.size` or `input.crop` of `config`.
        """
        sizes = {"input.crop": config.input.crop or self.size, "input.size": self.size}
        tokens = {}
        for key, size in reversed(sizes.items()):
            try:
                if size not in tokens:
                    tokens[size] = self.eval()(torch.zeros(1, *size, 3, dtype=torch.uint8))
            except (RuntimeError, AssertionError) as error:
                remedy = " Set it to null, and use input.pad for random shifts." if key == "input.crop" else ""
                raise UserError(f"{self.name} cannot run at {key} {list(size)}: {error}{remedy}") from None
        return tokens[self.size]

    def get_last_stage_name(self) -> str:
        """Return the submodule path of the last stage. Raises UserError if the model has no `feature_info`."""
        if self.name == "toy":
            return f"body.{LAST_STAGE}"
        model_path = "body.vit" if isinstance(self.body, VitAdapter) else "body"
        if not (stages := getattr(self.get_submodule(model_path), "feature_info", None)):
            raise UserError(
                f"model.branches=last_stage needs a backbone with known stages, which {self.name} lacks. "
                "Set model.branches to backbone."
            )
        return f"{model_path}.{stages[-1]['module']}"

    @torch.no_grad()
    def find_last_strided_layers(self) -> list[Any]:
        """Return the stride-2 layers with the smallest input: the last downsampling's main path and shortcut."""
        input_heights: dict[Any, int] = {}
        strided_layers = [layer for layer in self.body.modules() if getattr(layer, "stride", None) in (2, (2, 2))]
        hooks = [
            layer.register_forward_pre_hook(lambda layer, inputs: input_heights.update({layer: inputs[0].shape[-2]}))
            for layer in strided_layers
        ]
        if strided_layers:
            self.eval()(torch.zeros(1, max(self.size[0], 64), max(self.size[1], 64), 3, dtype=torch.uint8))
        for hook in hooks:
            hook.remove()
        return [layer for layer, height in input_heights.items() if height == min(input_heights.values())]

    def _remove_last_stride(self) -> None:
        if not (layers := self.find_last_strided_layers()):
            warn_once(f"model.last_stride has no effect on {self.name}, which has no stage with a stride of 2.")
        for layer in layers:
            layer.stride = 1 if layer.stride == 2 else (1, 1)
            if isinstance(layer, nn.AvgPool2d):  # a shortcut's pool would still shrink the map by one
                layer.kernel_size, layer.padding = 1, 0

    def group_parameters(self) -> list[list[nn.Parameter]]:
        """Return a timm model's parameters in groups, ordered from its stem to its last block."""
        body: Any = self.body.vit if isinstance(self.body, VitAdapter) else self.body
        return list(timm.models.group_parameters(body, body.group_matcher(), return_values=True).values())

    def _freeze_blocks(self, block_count: int) -> None:
        """Freeze the stem and the first `block_count` blocks. With no backward pass, they take a third of the time."""
        stem, *blocks = self.group_parameters()
        if block_count >= len(blocks):
            raise UserError(
                f"model.frozen_blocks is {block_count}, but must be less than the {len(blocks)} blocks of {self.name}. "
                "Leave one block trainable."
            )
        for parameter in itertools.chain(stem, *blocks[:block_count]):
            parameter.requires_grad_(False)

    def _apply_patch_settings(self, config: Config) -> None:
        """Apply `model.patch_dropout` and `model.patch_stride`."""
        vit, model_config = self.body, config.model
        if not is_plain_vit(vit):
            raise UserError(
                f"model.patch_stride and model.patch_dropout need a plain ViT, but model.backbone is {self.name}. "
                "Set model.patch_stride to null and model.patch_dropout to 0."
            )
        if model_config.patch_dropout:
            vit.patch_drop = PatchDropout(model_config.patch_dropout, vit.num_prefix_tokens)
        if model_config.patch_stride:
            overlap_patches(vit, model_config.patch_stride, config.input.size)


def _create_timm_model(config: Config, weights: Path | None) -> tuple[Any, Conventions]:
    """Create the timm model, load `weights` into it, and return it with the conventions of those weights."""
    model_config = config.model
    check_backbone_name(model_config.backbone)
    options: dict[str, Any] = {"drop_path_rate": model_config.drop_path} if model_config.drop_path else {}
    if getattr(timm.models.get_pretrained_cfg(model_config.backbone), "fixed_input_size", False) or (
        model_config.backbone in FIXED_SIZE_BACKBONES
    ):
        options["img_size"] = config.input.size
    if config.input.crop and timm.models.is_model_in_modules(model_config.backbone, ["swin_transformer"]):
        options["strict_img_size"] = False  # attention masks must adapt to both input.crop and input.size
    state = read_weights(weights) if weights else None
    if state and not model_config.weights:  # timm converts its published checkpoints itself
        options |= {"pretrained": True, "pretrained_cfg_overlay": {"state_dict": state}}
    with SkipInitMode() if options.get("pretrained") else nullcontext():
        body = timm.create_model(model_config.backbone, num_classes=0, **options)
    if state and model_config.weights:
        if model_config.patch_stride and isinstance(body, VisionTransformer):  # the file's patches may overlap too
            overlap_patches(body, model_config.patch_stride, config.input.size)
        load_strict(body, convert_to_timm_layout(state, body, model_config.weights_grid))
        return body, resolve_conventions(state, body, model_config.weights_source)
    return body, get_default_conventions(body)
