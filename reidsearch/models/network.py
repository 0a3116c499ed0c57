"""The embedding network: backbone, pooling and head, built from a config."""

import copy
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.config.schema import Config, ModelConfig
from reidsearch.models.backbone import Backbone
from reidsearch.models.skip_init import SkipInitMode
from reidsearch.models.weights import is_trained_model_weights, load_network, read_weights
from reidsearch.models.whitening import Whitening
from reidsearch.utils.files import compute_content_key

_backbone_cache: dict[str, Backbone] = {}


class NetworkOutput(NamedTuple):
    """The activations of a batch at each stage of the head, in fp32."""

    pooled: Tensor
    """[batch, pooled_dim], after pooling."""
    features: Tensor
    """[batch, dim], before the BN neck."""
    embedding: Tensor
    """[batch, dim], after the BN neck."""
    extras: dict[str, Tensor]
    """Additional outputs of a method's network, by name."""


class Network(nn.Module):
    """`backbone`, followed by the pooling and head that `config` selects. `dim` is the embedding dimension.

    The head is `transfer` (dropout, with an optional BN and FC layer), then an optional BN `neck`. `whitening` applies
    only in `merge_views`.
    """

    def __init__(self, config: Config, backbone: Backbone) -> None:
        super().__init__()
        model_config = config.model
        tokens = backbone.infer_tokens(config)
        self.backbone: nn.Module = backbone
        self.pooling = config.pooling.create_instance(dim=tokens.shape[2], prefix=backbone.prefix_count)
        with torch.no_grad():
            self.pooled_dim = self.pooling.eval()(tokens).shape[1]
        self.dim = model_config.width if "fc" in model_config.head else self.pooled_dim
        self.transfer: nn.Module = _create_transfer(model_config, self.pooled_dim)
        self.neck = create_bn_neck(self.dim) if model_config.head.endswith("bn") else nn.Identity()
        self.whitening = Whitening(self.dim, model_config.whitening) if model_config.whitening else None

    def forward(self, images: Tensor) -> NetworkOutput:
        """Embed uint8 RGB `images`, [batch, height, width, 3]. Only the backbone runs under autocast."""
        tokens = self.backbone(images)
        with torch.autocast(images.device.type, enabled=False):
            pooled = self.pooling(tokens).float()
            features = self.transfer(pooled)
            return NetworkOutput(pooled, features, self.neck(features), {})

    def collect_outputs(self, views: list[NetworkOutput], layer: str) -> dict[str, Tensor]:
        """Return the inference outputs of a batch by name, each with one row per image.

        `views` has one output for each test-time augmentation. `layer` is "embedding" or "pooled".
        """
        return {"embedding": self.merge_views([getattr(view, layer) for view in views], layer)}

    def merge_views(self, views: list[Tensor], layer: str) -> Tensor:
        """Average the L2-normalised `views`, each [batch, dim], into unit vectors of the same shape.

        They are whitened if the network has whitening and `layer` is "embedding".
        """
        mean = F.normalize(torch.stack([F.normalize(view) for view in views]).sum(0))
        return self.whitening(mean) if self.whitening and layer == "embedding" else mean


def build_network(config: Config, weights: Path | None) -> Network:
    """Build the network of `config`. Randomly initialised values depend only on `train.seed`.

    `weights` is a backbone's or a trained model's file from `resolve_weights_file`, or None. This reseeds torch's
    global generator. Raises UserError if the weights do not match the config.
    """
    if weights and is_trained_model_weights(weights):
        prefix = "" if config.model.weights_member is None else f"members.{config.model.weights_member}."
        state = {
            key.removeprefix(prefix): value for key, value in read_weights(weights).items() if key.startswith(prefix)
        }
        load_network(network := build_network(config, None), state)
        return network
    backbone = _get_backbone_copy(config, weights)
    torch.manual_seed(config.train.seed)
    return _wrap_backbone(config, backbone)


def build_uninitialized_network(config: Config) -> Network:
    """Build the network of `config` with arbitrary parameter values, which the caller must overwrite."""
    with SkipInitMode() if config.model.is_timm_backbone else nullcontext():  # a plugin may derive state from them
        backbone = Backbone(config, None)
    return _wrap_backbone(config, backbone)


def _wrap_backbone(config: Config, backbone: Backbone) -> Network:
    if config.network:
        return config.network.create_instance(config=config, backbone=backbone)
    return Network(config, backbone)


def create_bn_neck(width: int) -> nn.BatchNorm1d:
    """Create a BN layer of `width` channels whose bias is frozen at zero, so that embeddings stay centred."""
    norm = nn.BatchNorm1d(width)
    norm.bias.requires_grad_(False)
    return norm


def _get_backbone_copy(config: Config, weights: Path | None) -> Backbone:
    """Return a copy of the backbone. The last one built is cached, as copying is far faster than loading."""
    backbone_settings = config.model.model_dump(exclude={"pooling", "head", "width", "dropout", "whitening"})
    adapters = [adapter.settings for adapter in config.adapters.values()]
    key = compute_content_key([backbone_settings, adapters, config.input.size, config.train.seed, str(weights)])
    if key not in _backbone_cache:
        _backbone_cache.clear()
        torch.manual_seed(config.train.seed)
        _backbone_cache[key] = Backbone(config, weights)
    return copy.deepcopy(_backbone_cache[key])


def _create_transfer(model_config: ModelConfig, input_dim: int) -> nn.Sequential:
    input_norm = [nn.BatchNorm1d(input_dim)] if model_config.head == "bn_fc_bn" else []
    linear = [nn.Linear(input_dim, model_config.width)] if "fc" in model_config.head else []
    return nn.Sequential(*input_norm, nn.Dropout(model_config.dropout), *linear)
