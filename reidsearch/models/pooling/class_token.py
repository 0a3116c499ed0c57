"""Pooling by a transformer's class token."""

import torch
from torch import Tensor, nn

from reidsearch.errors import UserError


class ClassTokenPooling(nn.Module):
    """Select the class token, [batch, channels]. Raises UserError if `prefix` is 0, as there is then none."""

    def __init__(self, prefix: int) -> None:
        super().__init__()
        if not prefix:
            raise UserError("model.pooling=token or joined needs a backbone with a class token. Set it to avg or gem.")
        self.prefix_count = prefix

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0].float()


class JoinedPooling(ClassTokenPooling):
    """Concatenate the class token and the mean of the patch tokens. Returns [batch, 2 · channels]."""

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[:, 0], tokens[:, self.prefix_count :].mean(1)], dim=1).float()
