"""AGW's weighted regularised triplet loss."""

from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.losses.base import MASKED_LOGIT, LossInputs, build_pair_masks, compute_distances


class WeightedTriplet(nn.Module):
    """The mean over anchors of softplus(Σ softmax(d⁺) · d⁺ − Σ softmax(−d⁻) · d⁻), a scalar. It has no margin.

    d⁺ and d⁻ are the Euclidean distances between `features` of an anchor and of its positives and negatives, so the
    hardest pairs have the largest weights. Every anchor must have a positive and a negative.
    """

    def forward(self, inputs: LossInputs) -> Tensor:
        distance = compute_distances(inputs.features, inputs.features)
        positive, negative = build_pair_masks(inputs.labels)
        positive_distance = (distance.masked_fill(~positive, MASKED_LOGIT).softmax(1) * distance).sum(1)
        negative_distance = ((-distance).masked_fill(~negative, MASKED_LOGIT).softmax(1) * distance).sum(1)
        return F.softplus(positive_distance - negative_distance).mean()
