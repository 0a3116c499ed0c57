"""The network of the pose-aware triplet loss."""

import torch
from torch import Tensor, nn

from reidsearch.config.schema import Config
from reidsearch.data.dataset import POSES
from reidsearch.methods.pose.twin import TwinModule
from reidsearch.models.backbone import Backbone
from reidsearch.models.network import Network, NetworkOutput, create_bn_neck


class PoseNetwork(Network):
    """A network with two extractors, each with its own FC transfer, and a head that predicts the pose.

    Parameters
    ----------
    config, backbone
        As for `Network`.
    branches
        The layers that are duplicated: "last_stage" or "backbone".
    branch_sharing
        The `sharing` of each `TwinModule`, from 0 (independent) to 1 (tied).
    """

    def __init__(self, config: Config, backbone: Backbone, branches: str, branch_sharing: float) -> None:
        super().__init__(config, backbone)
        if branches == "backbone":
            self.backbone = TwinModule(backbone, branch_sharing)
        else:
            stage = backbone.get_last_stage_name()
            backbone.set_submodule(stage, TwinModule(backbone.get_submodule(stage), branch_sharing))
        self.transfer = TwinModule(self.transfer, branch_sharing, doubled_input=True)
        self.pose_head = nn.Sequential(create_bn_neck(self.pooled_dim), nn.Linear(self.pooled_dim, len(POSES)))

    def forward(self, images: Tensor) -> NetworkOutput:
        """Return the first extractor's outputs. `extras` has the second's, as `cross_*`, and `pose_logits`."""
        stacked = super().forward(images)
        pooled, cross_pooled = stacked.pooled.unflatten(0, (2, -1)).unbind()
        features, cross_features = stacked.features.unflatten(0, (2, -1)).unbind()
        embedding, cross_embedding = stacked.embedding.unflatten(0, (2, -1)).unbind()
        with torch.autocast(images.device.type, enabled=False):
            extras = {"pose_logits": self.pose_head(pooled.detach())}
        extras |= {"cross_pooled": cross_pooled, "cross_features": cross_features, "cross_embedding": cross_embedding}
        return NetworkOutput(pooled, features, embedding, extras)

    def collect_outputs(self, views: list[NetworkOutput], layer: str) -> dict[str, Tensor]:
        """Add `cross_embedding`, [batch, dim], and the predicted `pose`, [batch], to the standard outputs."""
        return super().collect_outputs(views, layer) | {
            "cross_embedding": self.merge_views([view.extras[f"cross_{layer}"] for view in views], layer),
            "pose": torch.stack([view.extras["pose_logits"] for view in views]).sum(0).argmax(1),
        }
