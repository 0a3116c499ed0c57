"""P×K batch sampling."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reidsearch.data.sampling import PKBatchSampler


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    image_counts=st.lists(st.sampled_from([1, 2, 5, 200]), min_size=4, max_size=12),
    p=st.integers(2, 4),
    k=st.integers(1, 6),
    seed=st.integers(0, 99),
    by_images=st.booleans(),
)
def test_batch_has_p_identities_with_k_images_and_is_reproducible(image_counts, p, k, seed, by_images):
    identity = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(image_counts)), image_counts))
    sampler = PKBatchSampler(identity, p, k, seed, by_images=by_images)
    for step in range(8):
        batch = sampler.sample_batch(step).reshape(p, k)
        assert (identity[batch] == identity[batch[:, :1]]).all()
        assert len(set(identity[batch[:, 0]])) == p
        assert all(len(set(rows)) == min(k, image_counts[identity[rows[0]]]) for rows in batch)
        assert (batch.ravel() == PKBatchSampler(identity, p, k, seed, by_images=by_images).sample_batch(step)).all()


@pytest.mark.parametrize(("by_images", "expected_ratio"), [(False, 4), (True, 1)])
def test_images_of_small_identities_are_oversampled_unless_by_images(by_images, expected_ratio):
    identity = np.repeat(np.arange(100), [5, 20] * 50)
    sampler = PKBatchSampler(identity, 4, 4, 0, by_images=by_images)
    sample_counts = np.bincount(np.concatenate([sampler.sample_batch(step) for step in range(3000)]))
    is_small = identity % 2 == 0
    assert sample_counts.min() > 0
    assert sample_counts[is_small].mean() / sample_counts[~is_small].mean() == pytest.approx(expected_ratio, rel=0.08)


@pytest.mark.parametrize("by_images", [False, True])
def test_modalities_are_balanced_if_an_identity_has_both(by_images):
    identity = np.repeat([0, 1, 2], 8)
    modality = np.array([0] * 7 + [1] + [0, 1] * 4 + [1] * 8)
    batch = PKBatchSampler(identity, 3, 4, 0, modality, by_images).sample_batch(0).reshape(3, 4)
    assert {identity[rows[0]]: modality[rows].sum() for rows in batch} == {0: 2, 1: 2, 2: 4}
