"""Clustering and grouping of generated embeddings."""

import itertools

import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

from reidsearch.evaluation import clustering
from reidsearch.evaluation.grouping import group_embeddings
from tests.inference.synthetic import make_embeddings


def make_vectors(identities, noise=0.4):
    return make_embeddings(identities, noise=noise).vectors


@pytest.mark.parametrize(("identity_count", "image_count"), [(2, 20), (4, 60), (20, 8), (100, 2)])
def test_grouping_recovers_identities_of_any_size_without_settings(identity_count, image_count):
    identities = np.repeat(np.arange(identity_count), image_count)
    labels = group_embeddings(make_vectors(identities))
    assert adjusted_rand_score(identities, labels) > 0.95


@pytest.mark.parametrize("cluster", [group_embeddings, clustering.cluster_embeddings])
def test_partitions_keep_identities_whole_and_respect_constraints(cluster, monkeypatch):
    monkeypatch.setattr(f"{cluster.__module__}.MAX_PARTITION_SIZE", 130)
    identities = np.tile(np.arange(12), 30)
    cannot_link = np.array([[5, 359], [17, 347]])
    labels = cluster(make_vectors(identities), cannot_link=cannot_link)
    assert adjusted_rand_score(identities, labels) > 0.9
    assert all(first != second or first < 0 for first, second in labels[cannot_link].T)


def test_cannot_link_holds_transitively_and_tracks_stay_whole():
    tracks = np.repeat(np.arange(30), 4)
    labels = group_embeddings(make_vectors(tracks // 3), tracks=tracks, cannot_link=np.array([[2], [0]]))
    track_labels = labels.reshape(30, 4)
    assert (track_labels == track_labels[:, :1]).all()
    assert track_labels[0, 0] != track_labels[2, 0]
    assert track_labels[1, 0] in track_labels[[0, 2], 0]
    assert adjusted_rand_score(tracks[12:] // 3, labels[12:]) == 1


def test_images_below_min_similarity_are_left_out():
    identities = np.concatenate([np.repeat(np.arange(8), 6), np.arange(8, 14)])
    labels = group_embeddings(make_vectors(identities, 0.3), min_similarity=0.7)
    assert (labels[48:] == -1).all()
    assert adjusted_rand_score(identities[:48], labels[:48]) == 1


def test_tracks_of_different_identities_keep_their_own_groups():
    tracks = np.repeat(np.arange(10), 3)
    labels = group_embeddings(make_vectors(tracks, 0.3), tracks=tracks, min_similarity=0.7)
    assert labels.min() == 0
    assert adjusted_rand_score(tracks, labels) == 1


def test_concurrent_tracks_raise_min_similarity_within_their_camera():
    tracks = np.repeat(np.arange(24), 3)
    vectors, cannot_link = make_vectors(tracks, 0.3), np.array(list(itertools.combinations(range(12), 2))).T
    group_counts = [
        group_embeddings(vectors, tracks=tracks, cannot_link=pairs).max() + 1 for pairs in (None, cannot_link)
    ]
    assert group_counts[0] < group_counts[1]


@pytest.mark.parametrize("image_count", [1, 2, 3])
def test_identical_embeddings_form_one_group(image_count):
    labels = group_embeddings(F.normalize(torch.ones(image_count, 8)))
    assert labels.shape == (image_count,)
    assert labels.max() == (0 if image_count > 1 else -1)


def test_subtracting_camera_means_links_identities_across_cameras():
    identities, cameras = np.repeat(np.arange(10), 12), np.tile([3, 7], 60)
    vectors = F.normalize(make_vectors(identities) + 2 * F.one_hot(torch.tensor(cameras), 32))
    scores = [
        adjusted_rand_score(identities, clustering.cluster_embeddings(points, k1=8, k2=3))
        for points in (vectors, clustering.normalize_cameras(vectors, cameras))
    ]
    assert scores[0] < 0.7
    assert scores[1] > 0.95


def test_concurrent_tracks_match_plain_loop():
    rng = np.random.default_rng(0)
    tracks = np.repeat(np.arange(40), 3)
    cameras, times = tracks % 3 - 1, (rng.integers(30, size=40)[tracks] + rng.integers(5, size=120)).astype(float)
    times[:4] = np.nan
    expected = {
        (first, second)
        for first, second in itertools.combinations(range(1, 40), 2)
        if first % 3 == second % 3
        and np.nanmin(times[tracks == first]) <= np.nanmax(times[tracks == second])
        and np.nanmin(times[tracks == second]) <= np.nanmax(times[tracks == first])
    }
    pairs = clustering.find_concurrent_tracks(tracks, cameras, times)
    assert sorted(map(tuple, np.sort(pairs, axis=0).T.tolist())) == sorted(expected)
