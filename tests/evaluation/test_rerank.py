"""Sparse k-reciprocal re-ranking, against a dense reference."""

from pathlib import Path

import numpy as np
import pytest

from reidsearch import api
from reidsearch.evaluation import embeddings
from reidsearch.evaluation.rerank import Reranker
from tests.evaluation.random_embeddings import make_random_embeddings


def compute_dense_reranked_distance(pool, query_count, k1, k2, weight):
    """Return the re-ranked distances, [queries, gallery], for a `pool` whose first `query_count` rows are queries."""
    distance = 1 - pool.compute_similarity(pool).double().numpy()
    distance /= distance.max(1, keepdims=True)
    order = distance.argsort(1)

    def find_reciprocal_set(row, k):
        return {neighbour for neighbour in order[row, : k + 1] if row in order[neighbour, : k + 1]}

    encoding = np.zeros_like(distance)
    for row in range(len(pool)):
        full_set = find_reciprocal_set(row, k1)
        half_sets = [find_reciprocal_set(member, round(k1 / 2)) for member in full_set]
        merged_sets = [half_set for half_set in half_sets if len(half_set & full_set) > 2 / 3 * len(half_set)]
        members = list(full_set.union(*merged_sets))
        encoding[row, members] = np.exp(-distance[row, members]) / np.exp(-distance[row, members]).sum()
    encoding = encoding[order[:, :k2]].mean(1)
    intersection = np.minimum(encoding[:query_count, None], encoding[query_count:]).sum(2)
    return (1 - weight) * (1 - intersection / (2 - intersection)) + weight * distance[:query_count, query_count:]


@pytest.mark.parametrize("block_elements", [2**23, 700])
@pytest.mark.parametrize(("image_count", "with_poses"), [(60, False), (60, True), (14, False)])
def test_reused_reranker_equals_the_dense_reference(image_count, with_poses, block_elements, monkeypatch):
    monkeypatch.setitem(embeddings._MAX_BLOCK_ELEMENTS, "cpu", block_elements)
    pool = make_random_embeddings(1, image_count, with_poses=with_poses)
    reranker = Reranker(pool[:10], pool[10:])
    for k1, k2, weight in [(20, 6, 0.3), (20, 6, 0.0), (5, 1, 0.5), (1, 3, 0.2), (45, 40, 0.3), (20, 6, 1.0)]:
        distance = -reranker.build_similarity(k1, k2, weight)(slice(0, 10))
        np.testing.assert_allclose(distance, compute_dense_reranked_distance(pool, 10, k1, k2, weight), atol=1e-5)


def test_reranking_with_lambda_1_preserves_the_score():
    file = Path(__file__).with_name("ranking") / "single_modal.parquet"
    result = api.evaluate(file, rerank=api.Rerank(**{"lambda": 1}))
    assert result["mAP"] == pytest.approx(result["without_rerank"]["mAP"], abs=1e-4)
