"""Changes to a plain ViT: overlapping patches, and the base class of methods that replace its forward pass."""

from typing import Any

from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn


def overlap_patches(vit: Any, stride: int, size: tuple[int, int]) -> None:
    """Set the patch `stride` of `vit`, in pixels, and resample its position embedding to the new grid, in place.

    `size` is the image's (height, width).
    """
    patch_embed = vit.patch_embed
    grid = tuple(
        (length - patch_side) // stride + 1 for length, patch_side in zip(size, patch_embed.patch_size, strict=True)
    )
    prefix_count = 0 if vit.no_embed_class else vit.num_prefix_tokens
    vit.pos_embed = nn.Parameter(
        resample_abs_pos_embed(vit.pos_embed.detach(), grid, patch_embed.grid_size, prefix_count),
        vit.pos_embed.requires_grad,
    )
    patch_embed.proj.stride, patch_embed.img_size = (stride, stride), size
    patch_embed.grid_size, patch_embed.num_patches = grid, grid[0] * grid[1]


def is_plain_vit(body: nn.Module) -> bool:
    """Return whether `body` is timm's `VisionTransformer` with standard blocks, square patches and a class token."""
    vit: Any = body
    has_standard_blocks = isinstance(body, VisionTransformer) and all(type(block) is Block for block in vit.blocks)
    return has_standard_blocks and hasattr(vit.patch_embed, "patch_size") and vit.cls_token is not None


class VitAdapter(nn.Module):
    """Wraps a plain ViT and replaces its forward pass. `vit` is part of the saved parameter names."""

    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def build_preview_arrays(self, images: Tensor, normalized: Tensor) -> dict[str, Any]:
        """Return the arrays that the report draws for this method.

        Parameters
        ----------
        images
            uint8 RGB, [batch, height, width, 3].
        normalized
            The same images as the ViT's input, [batch, 3, height, width].
        """
        return {}
