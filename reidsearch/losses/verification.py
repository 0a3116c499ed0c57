"""JL-SN's verification loss: a binary classifier on pairs of embeddings, with cross-entropy or the focal loss."""

import torch
from torch import Tensor, nn

from reidsearch.losses.base import LossInputs, build_pair_masks, l2_normalize, make_scalar_buffer


def select_pair_indices(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices of one positive and one negative for each image, each [batch].

    The positive is the next image with the same label, cyclically. The negative is half a batch away, which is another
    identity because the images of an identity are adjacent.
    """
    batch_size = len(labels)
    indices = torch.arange(batch_size, device=labels.device)
    offsets = (indices - indices[:, None]) % batch_size
    return offsets.masked_fill(~build_pair_masks(labels)[0], batch_size).argmin(1), indices.roll(batch_size // 2)


class Verification(nn.Module):
    """Mean cross-entropy of a same/different classifier over one positive and one negative pair per image.

    The classifier is BN, dropout and a linear layer on a comparison of the unit embeddings a and b. The batch must have
    at least two identities, with at least two images each. Returns a scalar.

    Parameters
    ----------
    dim
        Embedding dimension.
    layer
        The comparison: "square" for (a − b)², "product" for a · b elementwise, or "mean" for the mean of both.
    dropout
        Dropout probability before the linear layer.
    """

    def __init__(self, dim: int, layer: str, dropout: float) -> None:
        super().__init__()
        self.layer = layer
        # A product of unit vectors has entries near 1/dim, so the input is scaled to well above BN's epsilon.
        self.scale = float(dim)
        self.classifier = nn.Sequential(nn.BatchNorm1d(dim), nn.Dropout(dropout), nn.Linear(dim, 2))

    def compare_embeddings(self, first: Tensor, second: Tensor) -> Tensor:
        """Apply the comparison layer to `first` and `second`. Inputs and output are [batch, dim]."""
        square, product = (first - second).square(), first * second
        return {"square": square, "product": product, "mean": (square + product) / 2}[self.layer]

    def compute_log_probabilities(self, inputs: LossInputs) -> Tensor:
        """Return the log-probability of the correct class, [2, batch]: positive pairs, then negative pairs."""
        vectors = l2_normalize(inputs.embedding)
        comparisons = torch.cat(
            [
                self.compare_embeddings(vectors, vectors[pair_indices])
                for pair_indices in select_pair_indices(inputs.labels)
            ]
        )
        positive, negative = self.classifier(self.scale * comparisons).log_softmax(1).chunk(2)
        return torch.stack([positive[:, 1], negative[:, 0]])

    def forward(self, inputs: LossInputs) -> Tensor:
        return -self.compute_log_probabilities(inputs).mean()


class FocalVerification(Verification):
    """`Verification` with the focal loss: the mean of −w · (1 − p)^`gamma` · log p, a scalar.

    p is the probability of the correct class. w is `alpha` for positive pairs and 1 − `alpha` for negative pairs. 1 − p
    is at least 1e-7, which keeps the gradient finite for `gamma` < 1. The other arguments are those of `Verification`.
    """

    def __init__(self, dim: int, layer: str, dropout: float, alpha: float, gamma: float) -> None:
        super().__init__(dim, layer, dropout)
        self.alpha, self.gamma = make_scalar_buffer(alpha), make_scalar_buffer(gamma)

    def forward(self, inputs: LossInputs) -> Tensor:
        log_probabilities = self.compute_log_probabilities(inputs)
        focal_weights = (1 - log_probabilities.exp()).clamp(min=1e-7) ** self.gamma
        return -(torch.stack([self.alpha, 1 - self.alpha])[:, None] * focal_weights * log_probabilities).mean()
