import pytest
import torch
from torch.nn import functional as F

from reidsearch.config.schema import Rerank
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.proxy import ProxyEvaluator
from reidsearch.records import PROXY

CENTRES = torch.eye(32)[torch.arange(25).repeat_interleave(11)]


def compute_proxy(centres, noise):
    generator = torch.Generator().manual_seed(0)
    vectors = F.normalize(centres.repeat(2, 1) + noise * torch.randn(550, 32, generator=generator))
    codes = torch.arange(275).repeat(2)
    return ProxyEvaluator(Embeddings(vectors, codes, codes, codes)).build_evaluation(Rerank()).scores[PROXY]


def test_proxy_falls_as_identities_overlap():
    separate, overlapping, random = (compute_proxy(CENTRES, noise) for noise in (0.01, 0.25, 100))
    assert separate == 100
    assert separate > overlapping > random
    assert random < 100 * 10 / 275  # the overlap of two random sets of 10 neighbours


@pytest.mark.parametrize("centres", [CENTRES[[0] * 275], CENTRES[[0, 11] * 137 + [0]]], ids=["one point", "two points"])
def test_collapsed_model_scores_zero(centres):
    assert compute_proxy(centres, 1e-6) == 0
