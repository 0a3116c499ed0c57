"""The training objective: the weighted sum of a config's loss terms."""

import torch
from torch import Tensor, nn

from reidsearch.config.declaration import Component
from reidsearch.losses.base import LossInputs, compute_class_cosines


class WeightedLossSum(nn.Module):
    """The sum of weight · term over the loss terms. It owns `class_weights`, which all terms share.

    A miner, if there is one, reduces the per-image values of the identity losses. All other values are averaged.
    `names` lists the logged values: the total, each unweighted term and, with an identity loss, the top-1 error in
    percent.

    Parameters
    ----------
    losses
        The config's loss components, by name.
    dim
        Embedding dimension.
    classes
        Number of training identities.
    """

    def __init__(self, losses: dict[str, Component], dim: int, classes: int) -> None:
        super().__init__()
        self.class_weights = nn.Parameter(torch.randn(classes, dim) * 0.01)
        terms = {name: loss for name, loss in losses.items() if loss.role != "miner"}
        self.terms = nn.ModuleList(loss.create_instance(dim=dim, classes=classes) for loss in terms.values())
        miners = (loss.create_instance(dim=dim, classes=classes) for loss in losses.values() if loss.role == "miner")
        self.miner = next(miners, None)
        self.is_identity_term = [loss.role == "identity" for loss in terms.values()]
        self.weights = nn.Buffer(torch.tensor([loss.settings["weight"] for loss in terms.values()]), persistent=False)
        self.names = ["loss.total", *(f"loss.{name}" for name in terms)]
        if any(self.is_identity_term):
            self.names.append("top1_error")

    def forward(self, inputs: LossInputs) -> tuple[Tensor, Tensor]:
        """Return the scalar total, and a detached vector with one value for each of `names`."""
        values = []
        for term, is_identity in zip(self.terms, self.is_identity_term, strict=True):
            value = term(inputs)
            values.append(self.miner(value) if is_identity and self.miner is not None else value.mean())
        total = (self.weights * torch.stack(values)).sum()
        if any(self.is_identity_term):
            values.append(100 * (compute_class_cosines(inputs).argmax(1) != inputs.labels).float().mean())
        return total, torch.stack([total, *values]).detach()
