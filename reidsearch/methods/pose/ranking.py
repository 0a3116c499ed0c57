"""Pose-aware similarity, which follows the loss with the query as the anchor."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from reidsearch.evaluation.embeddings import Embeddings, compute_dot_products


@dataclass(frozen=True)
class PoseEmbeddings(Embeddings):
    """Embeddings whose similarity uses the other image's `cross_embedding` when the two poses differ."""

    cross_embedding: Tensor
    """[images, dim], from the second extractor."""
    pose: Tensor
    """[images], the predicted pose index."""

    symmetric = False

    def compute_similarity(self, others: Self) -> Tensor:
        cross_similarity = compute_dot_products(self.vectors, others.cross_embedding)
        return torch.where(self.pose[:, None] == others.pose, super().compute_similarity(others), cross_similarity)

    def gather_targets(self, anchors: Tensor, others: Tensor) -> Tensor:
        is_same_pose = (self.pose[anchors] == self.pose[others])[:, None]
        return torch.where(is_same_pose, super().gather_targets(anchors, others), self.cross_embedding[others])
