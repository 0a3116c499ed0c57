"""The closed form of a random ranking's expected scores."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from reidsearch.evaluation.chance import compute_chance_scores
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.scores import score_ranking


def iter_random_rankings(identity_count, protocol):
    generator = torch.Generator().manual_seed(0)
    identity, camera = (torch.randint(count, (90,), generator=generator) for count in (identity_count, 4))
    for _ in range(300):
        images = Embeddings(F.normalize(torch.randn(90, 64, generator=generator)), identity, camera, torch.arange(90))
        yield images[:30], images[30:], protocol


@pytest.mark.parametrize("protocol", ["all", "cross-camera", "sysu"])
@pytest.mark.parametrize("identity_count", [2, 20])
def test_chance_scores_equal_the_mean_of_random_rankings(identity_count, protocol):
    rankings = list(iter_random_rankings(identity_count, protocol))
    scores, expected = [score_ranking(*ranking) for ranking in rankings], compute_chance_scores(*rankings[0])
    assert np.mean([score.mAP for score in scores]) == pytest.approx(expected["mAP"], abs=0.5)
    assert np.mean([score.cmc[0] for score in scores]) == pytest.approx(expected["rank1"], abs=1.5)


def test_weighted_mean_of_identity_scores_equals_the_overall_score():
    scores = score_ranking(*next(iter_random_rankings(20, "cross-camera")))
    for name in ("mAP", "mINP", "rank1"):
        weighted_mean = np.average(scores.by_identity[name], weights=scores.by_identity["queries"])
        assert weighted_mean == pytest.approx(scores.to_metrics()[name])
