"""Fitting and saving a network's whitening."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from reidsearch import api
from reidsearch.models.whitening import Whitening
from reidsearch.training.whitening import _sample_rows
from tests.helpers import train_tiny_model

IDENTITY = torch.arange(200) // 2


@pytest.fixture
def vectors():
    """Two for each of 100 identities, with strong noise in the first dimension."""
    generator = torch.Generator().manual_seed(0)
    vectors = torch.randn(100, 16, generator=generator)[IDENTITY] + 0.1 * torch.randn(200, 16, generator=generator)
    vectors[:, 0] += 6 * torch.randn(200, generator=generator)
    return F.normalize(vectors)


def compute_rank1(vectors):
    return ((vectors[::2] @ vectors[1::2].T).argmax(1) == torch.arange(len(vectors) // 2)).float().mean()


def test_whitening_removes_a_noise_direction(vectors):
    whitening = Whitening(16, 0.95)
    whitening.fit(vectors[:100], IDENTITY[:100])
    assert compute_rank1(whitening(vectors[100:])) > compute_rank1(vectors[100:]) + 0.3


def test_whitening_without_positive_pairs_changes_nothing(vectors):
    whitening = Whitening(16, 0.95)
    whitening.fit(vectors[:100], torch.arange(100))
    torch.testing.assert_close(whitening(vectors), vectors)


def test_sample_spreads_over_identities_that_have_pairs():
    identity = np.repeat(np.arange(30), [1] * 20 + [50] * 10)
    assert np.bincount(identity[_sample_rows(identity, 40, 0)]).tolist() == [0] * 20 + [4] * 10


@pytest.mark.parametrize("recipe", ["ratio-cpu", "pose-cpu"])
def test_saved_whitened_model_reproduces_its_score(people, tmp_path, recipe):
    metrics = train_tiny_model(people, tmp_path / "model", recipe, model__whitening=0.8)
    api.embed(tmp_path / "model", people, tmp_path / "embeddings.parquet")
    assert api.evaluate(tmp_path / "embeddings.parquet")["mAP"] == pytest.approx(metrics["mAP"], abs=0.05)
    assert api.load_model(tmp_path / "model").embedder.network.whitening.mean.any()
