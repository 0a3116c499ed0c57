"""Circle losses: global, against class weights, and local, between images within and across modalities."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.losses.base import (
    MASKED_LOGIT,
    LossInputs,
    build_pair_masks,
    build_target_mask,
    compute_class_cosines,
    compute_masked_mean,
    l2_normalize,
    make_scalar_buffer,
)
from reidsearch.losses.softmax import IdentityLoss


def compute_circle_logits(similarity: Tensor, gamma: Tensor, margin: Tensor) -> tuple[Tensor, Tensor]:
    """Return the logits of each cosine `similarity` s as a positive pair and as a negative pair.

    They are γ · max(0, 1 + m − s) · (s − (1 − m)) and γ · max(0, s + m) · (s − m), for γ = `gamma` and m = `margin`,
    and have the shape of `similarity`. No gradient flows through the max(...) weights.
    """
    detached = similarity.detach()
    positive = F.relu(1 + margin - detached) * (similarity - (1 - margin))
    negative = F.relu(detached + margin) * (similarity - margin)
    return gamma * positive, gamma * negative


class GlobalCircle(IdentityLoss):
    """Circle loss against the class weights: cross-entropy over `compute_circle_logits` of the class cosines.

    The target class is the positive, and all other classes are negatives. Returns [batch].

    Parameters
    ----------
    smoothing
        Label smoothing, in [0, 1).
    gamma
        Scale of the logits.
    margin
        Relaxation margin, in [0, 1].
    """

    def __init__(self, smoothing: float, gamma: float, margin: float) -> None:
        super().__init__(smoothing)
        self.gamma, self.margin = make_scalar_buffer(gamma), make_scalar_buffer(margin)

    def compute_logits(self, inputs: LossInputs) -> Tensor:
        return torch.where(
            build_target_mask(inputs), *compute_circle_logits(compute_class_cosines(inputs), self.gamma, self.margin)
        )


class LocalCircle(nn.Module):
    """Circle loss between the images of a batch: L(visible) + L(infrared) + L(cross-modality), a scalar.

    Each L is the mean over anchors of softplus(logsumexp(negative logits) + logsumexp(−positive logits)), with logits
    from `compute_circle_logits` at scale `gamma` and relaxation `margin`. The cross-modality term averages its two
    directions. An anchor without both a positive and a negative is skipped, and a term with no anchors is zero.
    """

    def __init__(self, gamma: float, margin: float) -> None:
        super().__init__()
        self.gamma, self.margin = make_scalar_buffer(gamma), make_scalar_buffer(margin)

    def forward(self, inputs: LossInputs) -> Tensor:
        vectors = l2_normalize(inputs.embedding)
        positive_logits, negative_logits = compute_circle_logits(vectors @ vectors.T, self.gamma, self.margin)
        positive, negative = build_pair_masks(inputs.labels)
        is_infrared = inputs.modality == 1

        def compute_term(pair_mask: Tensor, anchor_mask: Tensor) -> Tensor:
            positive_term = (-positive_logits).masked_fill(~(positive & pair_mask), MASKED_LOGIT).logsumexp(1)
            negative_term = negative_logits.masked_fill(~(negative & pair_mask), MASKED_LOGIT).logsumexp(1)
            has_pairs = (positive & pair_mask).any(1) & (negative & pair_mask).any(1)
            return compute_masked_mean(F.softplus(positive_term + negative_term), anchor_mask & has_pairs)

        same_modality = is_infrared[:, None] == is_infrared
        cross_modality_term = (
            compute_term(~same_modality, is_infrared) + compute_term(~same_modality, ~is_infrared)
        ) / 2
        return (
            compute_term(same_modality, ~is_infrared) + compute_term(same_modality, is_infrared) + cross_modality_term
        )
