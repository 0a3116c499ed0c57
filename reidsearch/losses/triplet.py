"""The batch-hard triplet loss."""

from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.losses.base import (
    MASKED_LOGIT,
    LossInputs,
    build_pair_masks,
    compute_distances,
    l2_normalize,
    make_scalar_buffer,
)


class Triplet(nn.Module):
    """Batch-hard triplet loss on `features`: max(0, max d(anchor, positive) − min d(anchor, negative) + margin).

    d is the Euclidean distance. An anchor with no positive has a positive distance of 0, and one with no negative has a
    loss of 0. Returns a scalar.

    Parameters
    ----------
    margin
        Required gap between the hardest negative and positive distances.
    soft
        Whether softplus replaces the hinge.
    normalize
        Whether the features are L2-normalised first.
    reduction
        "mean" or "sum", over the anchors.
    """

    def __init__(self, margin: float, soft: bool, normalize: bool, reduction: str) -> None:
        super().__init__()
        self.margin = make_scalar_buffer(margin)
        self.soft = soft
        self.normalize = normalize
        self.reduction = reduction

    def compute_pairwise_distances(self, anchors: Tensor, others: Tensor) -> Tensor:
        """Return the distances, [n, m], between `anchors` [n, dim] and `others` [m, dim], honouring `normalize`."""
        return (
            compute_distances(l2_normalize(anchors), l2_normalize(others))
            if self.normalize
            else compute_distances(anchors, others)
        )

    def compute_batch_hard_loss(self, distance: Tensor, labels: Tensor) -> Tensor:
        """Return the reduced loss for a [batch, batch] `distance` matrix, whose rows are the anchors."""
        positive, negative = build_pair_masks(labels)
        gap = distance.masked_fill(~positive, 0).amax(1) - distance.masked_fill(~negative, -MASKED_LOGIT).amin(1)
        losses = F.softplus(gap + self.margin) if self.soft else F.relu(gap + self.margin)
        return losses.sum() if self.reduction == "sum" else losses.mean()

    def forward(self, inputs: LossInputs) -> Tensor:
        return self.compute_batch_hard_loss(
            self.compute_pairwise_distances(inputs.features, inputs.features), inputs.labels
        )
