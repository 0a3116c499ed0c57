"""The small CNN of the MNIST toy experiment."""

from torch import nn

LAST_STAGE = "2"
"""The name of the last block."""


def create_toy_network() -> nn.Sequential:
    """Create a CNN of three blocks, each with two 3×3 convolutions. The last feature map is flattened, not pooled."""
    blocks = [
        nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.PReLU(),
            nn.Conv2d(out_channels, out_channels, 3, padding=1),
            nn.PReLU(),
            nn.MaxPool2d(2),
        )
        for in_channels, out_channels in ((3, 32), (32, 64), (64, 128))
    ]
    return nn.Sequential(*blocks, nn.Flatten())
