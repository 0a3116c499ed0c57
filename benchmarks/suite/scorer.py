"""The suite's own retrieval scores, which share no code with the product."""

import numpy as np

from benchmarks.suite.datasets import Row


def score_embeddings(vectors: np.ndarray, rows: list[Row]) -> dict[str, float]:
    """Return mAP and rank-1 in percent, and the query count, for the embeddings `vectors`, [rows, dim], of `rows`.

    A query ignores itself and, where there are cameras, the images of its identity from its own camera.
    """
    _, identity, camera, role = map(np.array, zip(*rows, strict=True))
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    queries, gallery = np.flatnonzero(role != "gallery"), np.flatnonzero(role != "query")
    precisions, first_matches = [], []
    for query, similarity in zip(queries, vectors[queries] @ vectors[gallery].T, strict=True):
        ranking = gallery[np.argsort(-similarity)]
        is_match = identity[ranking] == identity[query]
        is_ignored = is_match & (camera[ranking] == camera[query]) if camera[query] else ranking == query
        if len(match_ranks := np.flatnonzero(is_match[~is_ignored]) + 1):
            precisions.append(np.mean(np.arange(1, len(match_ranks) + 1) / match_ranks))
            first_matches.append(match_ranks[0] == 1)
    return {"mAP": 100 * np.mean(precisions), "rank1": 100 * np.mean(first_matches), "queries": len(precisions)}


def measure_false_accept_rate(vectors: np.ndarray, rows: list[Row], threshold: float) -> float:
    """Return the percentage of pairs of different identities among the queries whose cosine reaches `threshold`."""
    _, identity, _, role = map(np.array, zip(*rows, strict=True))
    vectors, identity = vectors[role != "gallery"], identity[role != "gallery"]
    return 100 * np.mean((vectors @ vectors.T)[identity[:, None] != identity] >= threshold)
