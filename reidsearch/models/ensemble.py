"""An ensemble: several networks whose unit embeddings are weighted and concatenated."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn

from reidsearch.config.ensemble import get_member_configs, get_member_weights
from reidsearch.config.schema import Config
from reidsearch.models.network import Network, NetworkOutput, build_network, build_uninitialized_network


class EnsembleNetwork(Network):
    """The `members` of `config`. The cosine of two embeddings is the sum of the members' cosines times their weights.

    Its pooled features, which give the untrained baseline, are the first member's.
    """

    def __init__(self, members: Sequence[Network], config: Config) -> None:
        nn.Module.__init__(self)
        self.members = nn.ModuleList(members)
        self.member_weights = get_member_weights(config)
        self.is_fp32_on_cpu = [member.runtime.precision == "auto" for member in get_member_configs(config)]
        self.member_dims = [member.dim for member in members]
        self.dim = sum(self.member_dims)
        self.whitening = None  # each member has its own

    def forward(self, images: Tensor) -> NetworkOutput:
        """Embed uint8 RGB `images`, [batch, height, width, 3]. The embeddings are concatenated unnormalised."""
        outputs = []
        for member, is_fp32 in zip(self.members, self.is_fp32_on_cpu, strict=True):
            leaves_autocast = is_fp32 and torch.is_autocast_enabled("cpu")
            with torch.autocast("cpu", enabled=False) if leaves_autocast else nullcontext():
                outputs.append(member(images))
        return outputs[0]._replace(embedding=torch.cat([output.embedding for output in outputs], dim=1))

    def merge_views(self, views: list[Tensor], layer: str) -> Tensor:
        """Merge each member's part of `views` as that member does, and concatenate the weighted results."""
        if layer != "embedding":
            return super().merge_views(views, layer)
        views_by_member = zip(*(view.split(self.member_dims, dim=1) for view in views), strict=True)
        vectors = [
            member.merge_views(list(member_views), layer)  # type: ignore[operator]
            for member, member_views in zip(self.members, views_by_member, strict=True)
        ]
        return concatenate_vectors(vectors, self.member_weights)


def concatenate_vectors(vectors: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    """Return unit vectors from the members' unit `vectors`, each [images, dim], and `weights` that sum to 1."""
    return torch.cat([math.sqrt(weight) * part for part, weight in zip(vectors, weights, strict=True)], dim=1)


def join_state_dicts(states: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Return the state dict of the result of `build_model_network`, from the `states` of its members."""
    if len(states) == 1:
        return dict(states[0])
    return {f"members.{index}.{name}": tensor for index, state in enumerate(states) for name, tensor in state.items()}


def build_model_network(config: Config, weights: Sequence[Path | None] = ()) -> Network:
    """Build the network of `config`, which is an ensemble if it has `ensemble.members`.

    `weights` has each member's argument of `build_network`. Without it, the caller must load a state dict.
    """
    configs = get_member_configs(config)
    members = list(map(build_network, configs, weights) if weights else map(build_uninitialized_network, configs))
    return EnsembleNetwork(members, config) if len(members) > 1 else members[0]
