"""Ranking scores, against stored answers and a reference that sorts the gallery."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from reidsearch import api
from reidsearch.evaluation import embeddings
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.scores import score_ranking
from tests.evaluation.random_embeddings import make_random_embeddings

FIXTURE_DIRECTORY = Path(__file__).with_name("ranking")


@pytest.mark.parametrize("block_elements", [2**23, 3000])
@pytest.mark.parametrize("case", json.loads((FIXTURE_DIRECTORY / "expected.json").read_text()))
def test_scores_equal_the_stored_answers(case, block_elements, monkeypatch):
    monkeypatch.setitem(embeddings._MAX_BLOCK_ELEMENTS, "cpu", block_elements)
    rerank = api.Rerank(**case["rerank"]) if case["rerank"] else False
    result = api.evaluate(FIXTURE_DIRECTORY / case["file"], protocol=case["protocol"], rerank=rerank)
    assert {name: result[name] for name in case["expected"]} == pytest.approx(case["expected"], abs=0.01)
    assert ("without_rerank" in result) == bool(rerank)


def score_by_sorting(similarity, query, gallery, protocol):
    """Return [mAP, mINP, rank1, rank5] and the number of skipped queries, with ties counted against the query."""
    query_metrics = []
    cameras = gallery.camera.tolist()
    for row in range(len(query)):
        is_match = (gallery.identity == query.identity[row]).tolist()
        is_ignored = {
            "all": [False] * len(gallery),
            "cross-camera": [
                match and camera == query.camera[row] for match, camera in zip(is_match, cameras, strict=True)
            ],
            "sysu": [camera == 2 and query.camera[row] == 3 for camera in cameras],
        }[protocol]
        columns = [
            column
            for column in range(len(gallery))
            if not is_ignored[column] and gallery.content[column] != query.content[row]
        ]
        order = sorted(columns, key=lambda column: (-similarity[row, column], is_match[column]))
        if ranks := [rank for rank, column in enumerate(order, 1) if is_match[column]]:
            cmc_rank = len(set(gallery.identity[order[: ranks[0]]].tolist())) if protocol == "sysu" else ranks[0]
            ap = np.mean([hits / rank for hits, rank in enumerate(ranks, 1)])
            query_metrics.append((ap, len(ranks) / ranks[-1], cmc_rank <= 1, cmc_rank <= 5))
    return 100 * np.mean(query_metrics, 0), len(query) - len(query_metrics)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.sampled_from(["all", "cross-camera", "sysu"]), st.integers(2, 25))
def test_scores_equal_a_full_sort_with_ties_and_queries_in_the_gallery(seed, protocol, identity_count):
    gallery = make_random_embeddings(seed, identity_count=identity_count)
    query = gallery[:12]
    similarity = (query.compute_similarity(gallery) * 4).round() / 4
    result = score_ranking(query, gallery, protocol, similarity=lambda rows: similarity[rows].clone())
    expected_scores, expected_skipped = score_by_sorting(similarity, query, gallery, protocol)
    assert [result.mAP, result.mINP, result.cmc[0], result.cmc[4]] == pytest.approx(expected_scores)
    assert result.skipped == expected_skipped


@pytest.mark.parametrize(("trapezoid", "expected"), [(False, 83.33), (True, 79.17)])
def test_average_precision_of_matches_at_ranks_1_and_3(trapezoid, expected):
    pool = Embeddings(torch.ones(4, 1), torch.tensor([0, 0, 1, 0]), torch.arange(4), torch.arange(4))
    result = score_ranking(pool[:1], pool[1:], "all", trapezoid, lambda _: torch.tensor([[0.9, 0.5, 0.1]]))
    assert result.mAP == pytest.approx(expected, abs=0.01)


def test_nan_gallery_image_ranks_first_for_other_identities():
    """An embeddings file with NaN is refused, but NaN must not improve a score in training either."""
    rows = torch.arange(60)
    vectors = torch.eye(20)[rows % 20]
    vectors[-1] = torch.nan
    pool = Embeddings(vectors, rows % 20, rows, rows)
    result = score_ranking(pool[:20], pool[20:], "all").to_metrics()
    assert (result["rank1"], result["rank5"]) == (5, 100)


def test_pose_similarity_uses_the_cross_embedding_between_poses():
    pool = make_random_embeddings(0, with_poses=True)
    similarity = pool.compute_similarity(pool)
    for anchor, other in np.ndindex(5, 40):
        target = (pool.vectors if pool.pose[anchor] == pool.pose[other] else pool.cross_embedding)[other]
        assert similarity[anchor, other].item() == pytest.approx((pool.vectors[anchor] @ target).item(), abs=1e-6)
