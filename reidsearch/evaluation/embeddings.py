"""Embeddings with their labels, and the blockwise tensor helpers that the metrics share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reidsearch.config.components import list_builtin_components
from reidsearch.config.plugins import load_object

_MAX_BLOCK_ELEMENTS = {"cpu": 2**23, "cuda": 2**27}
_ONEDNN_MIN_ELEMENTS = 2**16
_IS_ONEDNN_FASTER = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
"""Torch's BLAS does not use AVX-512 on AMD. Without AVX-512, copying into oneDNN's layout costs more than it saves."""


@dataclass(frozen=True)
class Embeddings:
    """The embeddings of a set of images, and their label codes, each [images]. Indexing selects images.

    A method with its own similarity adds the network outputs that it needs as the fields of a subclass.
    """

    vectors: Tensor
    """L2-normalised, [images, dim]."""
    identity: Tensor
    camera: Tensor
    content: Tensor
    """Equal for copies of one image and for the images of one burst, which never retrieve each other."""

    symmetric: ClassVar[bool] = True
    """Whether the similarity of two images is independent of which one is the anchor."""

    @classmethod
    def get_extra_output_names(cls) -> list[str]:
        """Return the names of the network outputs that this class needs besides the embedding."""
        return [field.name for field in fields(cls)[len(fields(Embeddings)) :]]

    def __len__(self) -> int:
        return len(self.vectors)

    def __getitem__(self, rows: Any) -> Self:
        rows = torch.tensor(rows) if isinstance(rows, np.ndarray) else rows  # arrays from Ray are read-only
        return type(self)(**{name: tensor[rows] for name, tensor in self.to_tensors().items()})

    def drop_vectors(self) -> "Embeddings":
        """Return the labels with zero-width vectors, which are cheap to index."""
        return Embeddings(self.vectors[:, :0], self.identity, self.camera, self.content)

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the fields by name. `create_embeddings` is the inverse."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def compute_similarity(self, others: Self) -> Tensor:
        """Return the cosine similarity of these images, as anchors, to `others`: [images, others]."""
        return compute_dot_products(self.vectors, others.vectors)

    def compute_paired_similarity(self, anchors: Tensor, others: Tensor) -> Tensor:
        """Return the similarity of row `anchors[i]` to row `others[i]` for each i. All three are [pairs]."""
        return self.gather_targets(anchors, others).mul_(self.vectors.index_select(0, anchors)).sum(1)

    def gather_targets(self, anchors: Tensor, others: Tensor) -> Tensor:
        """Return a copy of the vector of row `others[i]` that row `anchors[i]` is compared with: [pairs, dim]."""
        return self.vectors.index_select(0, others)


def list_embedding_types() -> list[type[Embeddings]]:
    """Return the subclasses of `Embeddings` that the built-in methods declare."""
    references = (declaration.embeddings for declaration in list_builtin_components())
    return [load_object(reference) for reference in references if reference]  # type: ignore[misc]


def create_embeddings(**tensors: Tensor) -> Embeddings:
    """Create an instance of the subclass whose extra outputs are all in `tensors`, or else of `Embeddings`."""
    matching_types = (
        embedding_type
        for embedding_type in list_embedding_types()
        if tensors.keys() >= set(embedding_type.get_extra_output_names())
    )
    return next(matching_types, Embeddings)(**tensors)


def compute_dot_products(first: Tensor, second: Tensor) -> Tensor:
    """Return the dot products, [m, n], of `first`, [m, dim], and `second`, [n, dim], with the fastest backend."""
    if first.is_cpu and _IS_ONEDNN_FASTER and len(first) * len(second) > _ONEDNN_MIN_ELEMENTS:
        return F.linear(first.to_mkldnn(), second.to_mkldnn()).to_dense()
    return first @ second.T


def iter_row_blocks(row_count: int, column_count: int, device: torch.device) -> Iterator[slice]:
    """Yield consecutive slices of `row_count` rows, sized so that [slice, `column_count`] is a block for `device`."""
    block_rows = max(1, _MAX_BLOCK_ELEMENTS[device.type] // max(1, column_count))
    return (slice(start, min(start + block_rows, row_count)) for start in range(0, row_count, block_rows))


def split_into_tiles(row_count: int, device: torch.device) -> list[slice]:
    """Return consecutive slices of `row_count` rows, sized so that [slice, slice] is a block for `device`."""
    return list(iter_row_blocks(row_count, math.isqrt(_MAX_BLOCK_ELEMENTS[device.type]), device))


def concatenate_ranges(starts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate `arange(starts[i], starts[i] + counts[i])` for each i.

    Return the values, and the i of each value. Both are [sum of `counts`].
    """
    range_indices = torch.repeat_interleave(counts)
    offsets = starts - (counts.cumsum(0) - counts)
    return torch.arange(len(range_indices), device=range_indices.device) + offsets[range_indices], range_indices
