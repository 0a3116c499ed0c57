"""Other code bases' changes to a ResNet, which alter its features but not the names or shapes of its tensors."""

from typing import Any, NamedTuple

from torch import nn

VARIANT_BUFFER = "resnet_variant"
"""The backbone's buffer with its `ResNetVariant`, so that a saved model loads without the original weights file."""


class ResNetVariant(NamedTuple):
    """The parameter-free layers in which a ResNet differs between code bases. The defaults are torchvision's.

    The first four fields describe the stem: an optional ReLU, then a max pool with stride 2.
    """

    has_relu: bool = True
    kernel_size: int = 3
    padding: int = 1
    ceil_mode: bool = False
    dilates_last_stage: bool = False
    """Whether, at a last stride of 1, a ResNeSt's last stage keeps its 3×3 average pool and has a dilation of 2."""


def apply_variant(resnet: Any, variant: ResNetVariant) -> None:
    """Modify the timm `resnet` in place to match `variant`. Its last stride must already be set."""
    resnet.act1 = nn.ReLU(inplace=True) if variant.has_relu else nn.Identity()
    resnet.maxpool = nn.MaxPool2d(variant.kernel_size, 2, variant.padding, ceil_mode=bool(variant.ceil_mode))
    if variant.dilates_last_stage:
        for stage in _find_stages(resnet.layer4):
            _dilate_stage(stage)


def _find_stages(module: nn.Module) -> list[nn.Sequential]:
    """Return the stage `module`, or its copies if a method's network has duplicated it inside a wrapper."""
    if isinstance(module, nn.Sequential):
        return [module]
    return [stage for child in module.children() for stage in _find_stages(child)]


def _dilate_stage(stage: Any) -> None:
    """Dilate a ResNeSt `stage` as fast-reid does, if its stride is 1."""
    first_block, *later_blocks = stage
    if first_block.avd_last.stride == 1:
        first_block.avd_last = nn.AvgPool2d(3, 1, 1)
        for block in later_blocks:
            block.conv2.conv.dilation = block.conv2.conv.padding = (2, 2)
