"""The inputs of a loss term, and the tensor operations that several terms use."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MASKED_LOGIT = -1e4
"""A logit that softmax and logsumexp ignore. Unlike −inf, it keeps the gradients of a fully masked row finite."""


class LossInputs(NamedTuple):
    """The inputs of every loss term for one batch. Floats are fp32, and the images of an identity are adjacent."""

    features: Tensor
    """[batch, dim], before the head's last BN."""
    embedding: Tensor
    """[batch, dim], after the head's last BN. Ranking uses this."""
    class_weights: Tensor
    """[classes, dim], the classifier's weights."""
    labels: Tensor
    """[batch], class indices."""
    modality: Tensor
    """[batch], 0 for visible and 1 for infrared."""
    pose: Tensor
    """[batch], 0 to 2, or −1 if unlabelled."""
    extras: dict[str, Tensor]
    """Additional outputs of a method's network, by name."""
    class_mask: Tensor | None = None
    """Boolean [batch, classes], false where a pseudo-class may be the image's own identity. None if none may be."""


def make_scalar_buffer(value: float) -> Tensor:
    """Wrap the hyperparameter `value` in a non-persistent buffer, so that changing it causes no recompilation."""
    return nn.Buffer(torch.tensor(float(value)), persistent=False)


def l2_normalize(vectors: Tensor) -> Tensor:
    """Scale `vectors` to unit length along the last dimension. A zero vector stays zero."""
    return F.normalize(vectors, dim=-1, eps=1e-6)


def compute_class_cosines(inputs: LossInputs) -> Tensor:
    """Return the cosine similarity of each embedding to each class weight, [batch, classes]."""
    return l2_normalize(inputs.embedding) @ l2_normalize(inputs.class_weights).T


def build_target_mask(inputs: LossInputs) -> Tensor:
    """Return a boolean [batch, classes] mask that is true at each image's target class."""
    return inputs.labels[:, None] == torch.arange(len(inputs.class_weights), device=inputs.labels.device)


def build_pair_masks(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the [batch, batch] masks of positive and of negative pairs. An image is not its own positive."""
    is_same_identity = labels[:, None] == labels
    return is_same_identity & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device), ~is_same_identity


def compute_distances(anchors: Tensor, others: Tensor) -> Tensor:
    """Return the Euclidean distances, [n, m], between `anchors` [n, dim] and `others` [m, dim].

    Distances are at least 1e-6, which keeps the gradient finite between duplicates.
    """
    squared = anchors.square().sum(1)[:, None] + others.square().sum(1) - 2 * anchors @ others.T
    return squared.clamp(min=1e-12).sqrt()


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true, or zero if it is false everywhere."""
    return (values * mask).sum() / mask.sum().clamp(min=1)
