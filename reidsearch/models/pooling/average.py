"""Global average pooling."""

from torch import Tensor, nn


class AveragePooling(nn.Module):
    """Average the patch tokens, which follow `prefix` class and register tokens. Returns [batch, channels]."""

    def __init__(self, prefix: int) -> None:
        super().__init__()
        self.prefix_count = prefix

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, self.prefix_count :].mean(1).float()
