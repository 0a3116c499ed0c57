"""Top-k search over a gallery's identities. An identity's similarity is that of its nearest image."""

from collections.abc import Iterator

import torch
from torch import Tensor

from reidsearch.evaluation.embeddings import Embeddings, iter_row_blocks

_CHUNK_IMAGE_COUNT = 2048
"""The gallery images in one matrix product, so that its result stays in the CPU cache."""
_MASKED_SIMILARITY = -2


def find_candidates(queries: Embeddings, gallery: Embeddings, top_k: int) -> tuple[Tensor, Tensor]:
    """Return the cosine similarities and indices of the nearest identities, both [queries, top_k], nearest first.

    Parameters
    ----------
    queries
        The query embeddings. A query whose identity is not −1 is not matched with that identity.
    gallery
        Embeddings sorted by identity, which counts from 0. It is fastest if identities of equal size are adjacent.
    top_k
        The number of candidates for each query. It is limited to the number of identities.
    """
    image_counts, results = gallery.identity.bincount(), []
    for query_rows in iter_row_blocks(len(queries), len(image_counts) // 8, image_counts.device):
        query_block = queries[query_rows]
        identity_similarity = torch.cat(
            [
                _compute_similarity(query_block, gallery[gallery_rows]).unflatten(0, (-1, image_count)).amax(1)
                for gallery_rows, image_count in _iter_gallery_chunks(image_counts)
            ]
        )
        labelled_queries = (query_block.identity >= 0).nonzero()[:, 0]
        identity_similarity[query_block.identity[labelled_queries], labelled_queries] = _MASKED_SIMILARITY
        results.append(identity_similarity.topk(min(top_k, len(image_counts)), dim=0))
    return torch.cat([result.values.T for result in results]), torch.cat([result.indices.T for result in results])


def _compute_similarity(queries: Embeddings, gallery: Embeddings) -> Tensor:
    """Return [gallery, queries], so that an identity's maximum is a reduction over contiguous rows."""
    return gallery.compute_similarity(queries) if gallery.symmetric else queries.compute_similarity(gallery).T


def _iter_gallery_chunks(image_counts: Tensor) -> Iterator[tuple[slice, int]]:
    """Yield slices of rows that hold complete identities with the same number of images, and that number."""
    start = 0
    distinct_counts, run_lengths = image_counts.unique_consecutive(return_counts=True)
    for image_count, identity_count in zip(distinct_counts.tolist(), run_lengths.tolist(), strict=True):
        end = start + image_count * identity_count
        chunk_size = image_count * max(1, _CHUNK_IMAGE_COUNT // image_count)
        for chunk_start in range(start, end, chunk_size):
            yield slice(chunk_start, min(chunk_start + chunk_size, end)), image_count
        start = end
