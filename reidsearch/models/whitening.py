"""Within-class covariance normalisation (Hatch et al. 2006), as a model's last layer.

It shrinks the directions in which one identity's images still differ after training.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Whitening(nn.Module):
    """Map unit embeddings, [batch, `dim`], to whitened unit embeddings. It is the identity until it is fitted.

    The within-class covariance C is shrunk to `strength` · C / mean eigenvalue + (1 − `strength`) · I.
    """

    def __init__(self, dim: int, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.mean = nn.Buffer(torch.zeros(dim))
        self.matrix = nn.Buffer(torch.eye(dim))

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.normalize((embeddings - self.mean) @ self.matrix)

    def reset(self) -> None:
        """Restore the identity transform."""
        self.mean.zero_()
        nn.init.eye_(self.matrix)

    def fit(self, embeddings: Tensor, identity: Tensor) -> None:
        """Fit to `embeddings`, [images, dim], with labels `identity`, [images].

        The transform is left unchanged if the within-class variance is zero or NaN.
        """
        _, identity, counts = identity.unique(return_inverse=True, return_counts=True)
        class_sums = embeddings.new_zeros(len(counts), len(self.mean)).index_add_(0, identity, embeddings)
        residuals = (embeddings - (class_sums / counts[:, None])[identity]).double()
        if not residuals.square().sum() > 0:  # no identity has two different images, or the run has diverged
            return
        self.mean.copy_(embeddings.mean(0))
        self.matrix.copy_(compute_whitening_matrix(residuals, self.strength))


def compute_whitening_matrix(residuals: Tensor, strength: float) -> Tensor:
    """Return the inverse square root, [dim, dim], of the covariance of `residuals`, shrunk as in `Whitening`."""
    variances, eigenvectors = torch.linalg.eigh(residuals.T @ residuals)
    shrunk_variances = strength * variances / variances.mean().clamp(min=1e-30) + 1 - strength
    return (eigenvectors * shrunk_variances.rsqrt()) @ eigenvectors.T
