"""When to use torch.compile, and on which part of the model."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from timm.layers import DropPath
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from reidsearch.config.schema import Config
from reidsearch.models.vit import VitAdapter

F = TypeVar("F", bound=Callable[..., Any])

MIN_STEPS_TO_COMPILE_MODEL, MIN_STEPS_TO_COMPILE_BLOCKS = 12_000, 1500
"""The break-even GPU steps, over all runs that reuse the compiled code. The first is measured, the second estimated."""


def find_repeated_blocks(network: nn.Module) -> list[Block]:
    """Return the transformer blocks of `network` if it is a plain ViT, and otherwise an empty list.

    They take nearly all of the step time, and one compiled graph serves all of them.
    """
    if any(isinstance(layer, VitAdapter) for layer in network.modules()):  # it calls the blocks' layers directly
        return []
    return [layer for layer in network.modules() if type(layer) is Block]


def should_compile(config: Config, device: torch.device, run_count: int, by_block: bool) -> bool:
    """Return `runtime.compile` if it is set, or else whether `run_count` runs on `device` amortise the compilation.

    `by_block` says that only the repeated blocks would be compiled.
    """
    if config.runtime.compile is not None:
        return config.runtime.compile
    min_steps = MIN_STEPS_TO_COMPILE_BLOCKS if by_block else MIN_STEPS_TO_COMPILE_MODEL
    return device.type == "cuda" and config.train.steps * run_count >= min_steps


@cache
def compile_forward(forward: F) -> F:
    """Compile the unbound method `forward` once. The module is an argument, so all trials reuse the compiled code."""
    _configure_compiler()
    return torch.compile(forward, dynamic=False)  # type: ignore[return-value]


def compile_blocks(blocks: list[Block], device: torch.device) -> None:
    """Compile `blocks`, which are on `device`, in place. Their copies, such as an embedder's, run eagerly."""
    _configure_compiler()
    has_drop_path = any(type(block.drop_path1) is DropPath for block in blocks)
    for block in blocks:
        if has_drop_path:
            drop_probability = getattr(block.drop_path1, "drop_prob", 0)
            block.drop_path1 = block.drop_path2 = _BufferDropPath(drop_probability).to(device)
        block.compile(dynamic=False)


def reset_compiled_blocks(blocks: list[Block]) -> None:
    """Return `blocks` to eager execution."""
    for block in blocks:
        block._compiled_call_impl = None


def _configure_compiler() -> None:
    torch._dynamo.config.recompile_limit = 64  # one for each architecture that a search may sample
    warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")  # the head and the losses are deliberately in fp32


class _BufferDropPath(nn.Module):
    """Stochastic depth with its probability in a buffer. timm's Python float would recompile for every block."""

    def __init__(self, drop_probability: float) -> None:
        super().__init__()
        self.keep_probability = nn.Buffer(torch.tensor(1.0 - drop_probability), persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        if not self.training:
            return tokens
        keep_mask = torch.rand(len(tokens), 1, 1, device=tokens.device) < self.keep_probability
        return tokens * (keep_mask / self.keep_probability).to(tokens.dtype)
