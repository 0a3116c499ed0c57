"""TransReID-SSL's ViT and SOLIDER's Swin, whose person-pretrained weights need changes to timm's architectures."""

from functools import partial
from typing import Any

import timm
from timm.layers import PatchEmbed
from timm.models.swin_transformer import SwinTransformerBlock
from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.models.reid.ibn import IBN
from reidsearch.models.reid.registry import register_backbone

_STEM_WIDTH = 64


class _ConvStem(PatchEmbed):
    """TransReID-SSL's ICS stem (Luo et al. 2021): three convolutions that downsample by 2, then half-size patches."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        layers = [
            (nn.Conv2d(3, _STEM_WIDTH, 7, 2, 3, bias=False), IBN(_STEM_WIDTH)),
            (nn.Conv2d(_STEM_WIDTH, _STEM_WIDTH, 3, 1, 1, bias=False), IBN(_STEM_WIDTH)),
            (nn.Conv2d(_STEM_WIDTH, _STEM_WIDTH, 3, 1, 1, bias=False), nn.BatchNorm2d(_STEM_WIDTH)),
        ]
        self.conv = nn.Sequential(*(layer for pair in layers for layer in (*pair, nn.ReLU())))
        patch_side = self.patch_size[0] // 2
        self.proj = nn.Conv2d(_STEM_WIDTH, options["embed_dim"], patch_side, patch_side)

    def forward(self, images: Tensor) -> Tensor:
        return self.proj(self.conv(images)).flatten(2).transpose(1, 2)


class _PadBeforeShiftBlock(SwinTransformerBlock):
    """A Swin block that pads the feature map to a multiple of the window size before the cyclic shift."""

    def _attn(self, maps: Tensor) -> Tensor:
        (height, width), (window_height, window_width) = maps.shape[1:3], self.window_size
        return super()._attn(F.pad(maps, (0, 0, 0, -width % window_width, 0, -height % window_height)))[
            :, :height, :width
        ]


def _create_solider_swin(swin_name: str, **options: Any) -> nn.Module:
    """Create SOLIDER's Swin (Chen et al. 2023), which pads before it shifts and never shrinks a window."""
    body = timm.create_model(swin_name, always_partition=True, strict_img_size=False, **options)
    for block in body.modules():
        if isinstance(block, SwinTransformerBlock):
            block.__class__ = _PadBeforeShiftBlock
    return body


FIXED_SIZE_BACKBONES = ("vit_small_ics", "vit_base_ics")
"""Backbones that need `img_size` at construction, but have no pretrained config that says so."""
for _size in ("small", "base"):
    register_backbone(
        f"vit_{_size}_ics", partial(timm.create_model, f"vit_{_size}_patch16_224.augreg_in1k", embed_layer=_ConvStem)
    )
for _size in ("tiny", "small", "base"):
    register_backbone(f"swin_{_size}_solider", partial(_create_solider_swin, f"swin_{_size}_patch4_window7_224"))
