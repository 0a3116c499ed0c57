"""Error analysis of a ranking: the worst queries, and the most confused pairs of identities."""

from typing import NamedTuple

import numpy as np
import torch

from reidsearch.config.schema import Protocol
from reidsearch.evaluation.embeddings import Embeddings, iter_row_blocks
from reidsearch.evaluation.scores import mask_ignored

_MASKED_SIMILARITY = -2


class Neighbours(NamedTuple):
    """For each query: its row, and the rows of its nearest true match and nearest impostor. Each array is [queries]."""

    query_row: np.ndarray
    genuine_row: np.ndarray
    impostor_row: np.ndarray
    genuine_similarity: np.ndarray
    impostor_similarity: np.ndarray
    rank: np.ndarray
    """The rank of the nearest true match, from 1."""

    def take(self, indices: np.ndarray) -> "Neighbours":
        """Return the queries that `indices`, an index array or a mask, selects."""
        return Neighbours(*(column[indices] for column in self))


def find_neighbours(embeddings: Embeddings, query: np.ndarray, gallery: np.ndarray, protocol: Protocol) -> Neighbours:
    """Find each query's nearest true match and nearest impostor under `protocol`, omitting queries that lack either.

    `query` and `gallery` are row indices into `embeddings`, as are the rows in the result.
    """
    gallery_embeddings = embeddings[gallery]
    device = embeddings.vectors.device
    block_results = []
    for block in iter_row_blocks(len(query), len(gallery), device):
        query_embeddings = embeddings[query[block]]
        rows = torch.arange(len(query_embeddings), device=device)[:, None]
        columns = torch.arange(len(gallery_embeddings), device=device)
        similarity = query_embeddings.compute_similarity(gallery_embeddings)  # [block, gallery]
        is_ignored = mask_ignored(protocol, query_embeddings, gallery_embeddings, rows, columns)
        similarity.masked_fill_(is_ignored, _MASKED_SIMILARITY)
        is_same_identity = query_embeddings.identity[:, None] == gallery_embeddings.identity
        genuine = similarity.where(is_same_identity, _MASKED_SIMILARITY).max(1)
        impostor = similarity.masked_fill_(is_same_identity, _MASKED_SIMILARITY).max(1)
        rank = 1 + (similarity >= genuine.values[:, None]).count_nonzero(1)
        block_results.append([genuine.indices, impostor.indices, genuine.values, impostor.values, rank])
    genuine_columns, impostor_columns, *scores = (
        torch.cat(blocks).cpu().numpy() for blocks in zip(*block_results, strict=True)
    )
    neighbours = Neighbours(query, gallery[genuine_columns], gallery[impostor_columns], *scores)
    return neighbours.take(
        (neighbours.genuine_similarity > _MASKED_SIMILARITY) & (neighbours.impostor_similarity > _MASKED_SIMILARITY)
    )


def select_worst_queries(queries: Neighbours, max_count: int) -> Neighbours:
    """Return at most `max_count` of the `queries` that fail at rank 1, the worst rank first."""
    order = np.argsort(-queries.rank, kind="stable")[:max_count]
    return queries.take(order[queries.rank[order] > 1])


def find_confused_pairs(queries: Neighbours, identity: np.ndarray, max_count: int) -> tuple[Neighbours, np.ndarray]:
    """Find the `max_count` pairs of identities that `queries` confuse most often. `identity` is each row's code.

    Return the most similar example of each pair, and how many queries of either identity rank the other one first.
    """
    failures = queries.take(queries.rank > 1)
    failures = failures.take(np.argsort(-failures.impostor_similarity, kind="stable"))
    pairs = np.sort(np.column_stack([identity[failures.query_row], identity[failures.impostor_row]]))  # [failures, 2]
    _, first_indices, counts = np.unique(pairs, axis=0, return_index=True, return_counts=True)
    order = np.lexsort([first_indices, -counts])[:max_count]
    return failures.take(first_indices[order]), counts[order]
