"""A gallery's thresholds, on generated embeddings."""

import numpy as np
import pytest

from reidsearch.errors import UserError
from reidsearch.evaluation.label_audit import audit_labels
from reidsearch.evaluation.open_set import compute_impostor_scores, estimate_thresholds
from reidsearch.evaluation.threshold import calibrate_threshold
from tests.inference.synthetic import inject_label_errors, make_embeddings

UNKNOWN = make_embeddings(np.arange(2000), center_seed=1000)


def estimate_gallery_thresholds(gallery, calibration=None, *, trained_count=0, rate=0.05):
    gallery = gallery[gallery.identity.argsort(stable=True)]
    image_counts = gallery.identity.bincount().numpy()
    is_unseen = np.arange(len(image_counts)) >= trained_count
    scores = compute_impostor_scores(gallery, is_unseen, audit_labels(gallery))
    return estimate_thresholds(scores, image_counts, is_unseen, calibration, rate)


def make_gallery(identity_count, image_count, seed=0):
    return make_embeddings(np.arange(identity_count).repeat(image_count), seed=seed, center_seed=seed)


def measure_false_accept_rate(gallery, threshold):
    return float((UNKNOWN.compute_similarity(gallery).amax(1) > threshold).double().mean())


@pytest.mark.parametrize(("identity_count", "image_count"), [(1, 1), (5, 3), (10, 8), (40, 2), (100, 1), (400, 4)])
def test_false_accept_rate_is_near_stated_rate_at_any_gallery_size(identity_count, image_count):
    rates = []
    for seed in range(1, 7):
        gallery = make_gallery(identity_count, image_count, seed)
        thresholds = estimate_gallery_thresholds(gallery, calibrate_threshold(make_gallery(50, 8, 100 + seed)))
        rates.append(measure_false_accept_rate(gallery, thresholds.unseen))
    assert 0.025 < np.mean(rates) < 0.075


def test_small_calibration_set_with_similar_identities_does_not_override_gallery():
    similar_pair = make_embeddings(np.array([0, 0, 1, 2]).repeat(8), np.arange(4).repeat(8))
    galleries = [make_gallery(20, 5, seed) for seed in range(1, 7)]
    rates = [
        measure_false_accept_rate(
            gallery, estimate_gallery_thresholds(gallery, calibrate_threshold(similar_pair)).unseen
        )
        for gallery in galleries
    ]
    assert 0.02 < np.mean(rates) < 0.08


@pytest.mark.parametrize(("trained_count", "group"), [(0, "unseen"), (40, "trained")])
def test_wrong_labels_do_not_raise_threshold(trained_count, group):
    identity = np.arange(40).repeat(20)
    clean, noisy = (
        getattr(estimate_gallery_thresholds(make_embeddings(identity, labels), trained_count=trained_count), group)
        for labels in (identity, inject_label_errors(identity, 20)[0])
    )
    assert noisy == pytest.approx(clean, abs=0.01)


def test_identity_under_two_names_does_not_raise_threshold():
    identity = np.arange(20).repeat(10)
    clean = estimate_gallery_thresholds(make_embeddings(identity))
    split = estimate_gallery_thresholds(make_embeddings(identity, np.where(np.arange(200) < 5, 20, identity)))
    assert split.unseen == pytest.approx(clean.unseen, abs=0.01)
    assert split.unseen_count == 20


def test_unseen_identities_are_accepted_in_a_mostly_trained_gallery():
    identity = np.arange(43).repeat(10)
    noise = np.where(identity < 40, 0.2, 0.6)
    gallery, queries = (make_embeddings(identity, noise=noise, seed=seed) for seed in (0, 1))
    thresholds, new_gallery = estimate_gallery_thresholds(gallery, trained_count=40), gallery[identity >= 40]
    similarity = queries[identity >= 40].compute_similarity(new_gallery).amax(1)
    assert (similarity > thresholds.unseen).all()
    assert not (similarity > thresholds.trained).any()
    assert measure_false_accept_rate(new_gallery, thresholds.unseen) < 0.05


def test_interval_narrows_with_identities_and_not_with_images():
    few, few_with_many_images, many = (
        estimate_gallery_thresholds(make_gallery(*size)) for size in ((20, 2), (20, 30), (100, 2))
    )
    assert few.interval == few_with_many_images.interval
    assert not few_with_many_images.is_supported
    assert few.interval[0] < many.interval[0] < 0.05 < many.interval[1] < few.interval[1]
    assert many.is_supported


def test_trained_identities_do_not_support_a_rate():
    thresholds = estimate_gallery_thresholds(make_gallery(100, 2), trained_count=100)
    assert thresholds.interval == (0, 1)
    assert not thresholds.is_supported


def test_one_image_without_calibration_is_rejected():
    with pytest.raises(UserError, match="No threshold"):
        estimate_gallery_thresholds(make_gallery(1, 1))
