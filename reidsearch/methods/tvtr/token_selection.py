"""Top-K token selection before a ViT's last layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.errors import UserError
from reidsearch.models.vit import VitAdapter, is_plain_vit


def compute_class_attention(queries_and_keys: list[tuple[Tensor, Tensor]]) -> Tensor:
    """Return the class token's row of the attention product A_n ··· A_1 for each head, [batch, heads, tokens].

    `queries_and_keys` has one pair per layer, each [batch, heads, tokens, head_dim]. One row vector is propagated
    backwards through the layers, which avoids multiplying the full matrices.
    """
    row = None
    for query, key in reversed(queries_and_keys):
        query = query[:, :, :1] if row is None else query
        attention = (query @ key.transpose(2, 3) * query.shape[-1] ** -0.5).float().softmax(-1)
        row = attention[:, :, 0] if row is None else (row[..., None] * attention).sum(2)
    assert row is not None
    return row


class TokenSelection(VitAdapter):
    """A ViT whose last block gets only the prefix tokens and each head's `patches_per_head` most attended patches."""

    def __init__(self, vit: Any, patches_per_head: int) -> None:
        super().__init__(vit)
        self.patches_per_head = patches_per_head

    def select_tokens(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run all but the last block on normalised `images`, [batch, 3, height, width].

        Returns the tokens, [batch, tokens, channels], and the selected patch indices, [batch, heads ·
        patches_per_head].
        """
        vit = self.vit
        tokens = vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))
        queries_and_keys = []
        for block in list(vit.blocks)[:-1]:
            attention = block.attn
            projected = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
            query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
            query, key = attention.q_norm(query), attention.k_norm(key)
            queries_and_keys.append((query.detach(), key.detach()))
            if attention.fused_attn:
                attended = F.scaled_dot_product_attention(query, key, value)
            else:
                attended = (query * attention.scale @ key.mT).softmax(-1) @ value
            attended = attended.transpose(1, 2).flatten(2)
            tokens = tokens + block.drop_path1(block.ls1(attention.proj(attention.norm(attended))))
            tokens = tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))
        patch_attention = compute_class_attention(queries_and_keys)[:, :, vit.num_prefix_tokens :]
        return tokens, patch_attention.topk(self.patches_per_head).indices.flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        tokens, patch_indices = self.select_tokens(images)
        prefix_count = self.vit.num_prefix_tokens
        selected_tokens = tokens.gather(1, (patch_indices + prefix_count)[:, :, None].expand(-1, -1, tokens.shape[2]))
        return self.vit.norm(self.vit.blocks[-1](torch.cat([tokens[:, :prefix_count], selected_tokens], dim=1)))

    def build_preview_arrays(self, images: Tensor, normalized: Tensor) -> dict[str, Any]:
        """Return the images, their selected patch indices, and the patch grid's width, stride and patch size."""
        patch_embed = self.vit.patch_embed
        layout = np.array([patch_embed.grid_size[1], patch_embed.proj.stride[0], patch_embed.patch_size[0]])
        return {"patch_images": images, "patches": self.select_tokens(normalized)[1].cpu(), "patch_layout": layout}


def add_token_selection(body: Any, tokens: int | None) -> nn.Module:
    """Wrap the ViT `body` so that each head selects `tokens` patches. With `tokens=None`, return it unchanged.

    Raises UserError if `body` is not a plain ViT, or has fewer than `tokens` patches.
    """
    if not tokens:
        return body
    if not is_plain_vit(body):
        raise UserError(f"model.tokens={tokens} needs a plain ViT as model.backbone. Choose one, or set it to null.")
    if tokens > body.patch_embed.num_patches:
        raise UserError(
            f"model.tokens is {tokens}, but an image has {body.patch_embed.num_patches} patches. "
            "Reduce it, or increase input.size."
        )
    return TokenSelection(body, tokens)
