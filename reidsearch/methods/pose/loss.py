"""The pose-aware triplet loss."""

import torch
from torch import Tensor
from torch.nn import functional as F

from reidsearch.losses.base import LossInputs, compute_masked_mean
from reidsearch.losses.triplet import Triplet


class PoseTriplet(Triplet):
    """`Triplet` with pose-dependent distances, plus the pose head's cross-entropy. Returns a scalar.

    The distance from anchor a to image j is d(f0(a), f0(j)) if their poses are equal, and d(f0(a), f1(j)) otherwise. f0
    is `features`, and f1 is `extras["cross_features"]`, from the second extractor. An unlabelled image gets the pose
    that `extras["pose_logits"]` predicts. The cross-entropy is averaged over the labelled images, is zero if there are
    none, and trains only the pose head. The arguments are those of `Triplet`.
    """

    def forward(self, inputs: LossInputs) -> Tensor:
        is_labelled = inputs.pose >= 0
        logits = inputs.extras["pose_logits"]
        pose = torch.where(is_labelled, inputs.pose, logits.argmax(1))
        distance = torch.where(
            pose[:, None] == pose,
            self.compute_pairwise_distances(inputs.features, inputs.features),
            self.compute_pairwise_distances(inputs.features, inputs.extras["cross_features"]),
        )
        pose_loss = compute_masked_mean(F.cross_entropy(logits, pose, reduction="none"), is_labelled)
        return self.compute_batch_hard_loss(distance, inputs.labels) + pose_loss
