"""Clustering with no settings: the neighbourhood size and the linkage distance are chosen from the embeddings.

A candidate clustering is scored by Hubert's Γ, the correlation over all pairs between being in one cluster and a power
of the cosine's excess over its median. The exponent is −ln of the fraction of pairs that are in one cluster: with more
identities, a pair needs a higher cosine to be genuine. That fraction depends on the candidate, so the two are iterated.
Partitions all use the median of the settings that three of them choose.
"""

from collections.abc import Iterator
from statistics import median_low
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reidsearch.evaluation import clustering
from reidsearch.evaluation.embeddings import compute_dot_products

MAX_PARTITION_SIZE = 1000
"""Among more points, the exponent grows until Γ prefers clusters of near-duplicates to whole identities."""
_NEIGHBOURHOODS = ((3, 1), (6, 2), (12, 3), (24, 6), (48, 12))
"""The candidates for k1 and k2."""
_JACCARD_DISTANCES = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
_IMPOSTOR_QUANTILE, _MIN_IMPOSTOR_PAIRS = 0.95, 40
"""With fewer pairs, one individual that a tracker followed twice at once would set the quantile."""
_MIN_EXPONENT, _INITIAL_EXPONENT, _MAX_EXPONENT = 2, 3, 4


class _Candidate(NamedTuple):
    settings: tuple[int, int, float]
    labels: np.ndarray


def group_embeddings(
    vectors: Tensor,
    *,
    cameras: np.ndarray | None = None,
    tracks: np.ndarray | None = None,
    cannot_link: np.ndarray | None = None,
    min_similarity: float = -1,
) -> np.ndarray:
    """Return a group label from 0 for each image, [images], or −1 for an image that is doubtful or alone.

    A track is doubtful if its mean cosine to another group that it may join exceeds that to its own group.

    Parameters
    ----------
    vectors
        L2-normalised embeddings, [images, dim].
    cameras
        Camera codes, [images], equal within a track. Default: one camera.
    tracks
        Track codes from 0 without gaps, [images]. A track's images get one label. Default: each image is a track.
    cannot_link
        Pairs of track codes that must not get the same label, [2, pairs].
    min_similarity
        The cosine that a track must exceed with at least one other track of its group to stay in it. The
        `cannot_link` pairs show how similar two identities can be, and raise it.
    """
    tracks = np.arange(len(vectors)) if tracks is None else tracks
    points = clustering.average_tracks(vectors, tracks)
    track_cameras = np.zeros(len(points), np.int64)
    track_cameras[tracks] = 0 if cameras is None else cameras
    partitions = list(clustering.iter_partitions(points, cannot_link, MAX_PARTITION_SIZE))
    quartiles = [partitions[index] for index in {len(partitions) * quarter // 4 for quarter in (1, 2, 3)}]
    k1, k2, max_distance = median_low(_select_settings(points[rows], constraints) for rows, constraints in quartiles)
    labels = np.empty(len(points), np.int64)
    for rows, constraints in partitions:
        cosines = compute_dot_products(points[rows], points[rows]).cpu()
        distances = clustering.compute_jaccard_distances(clustering.create_reranker(points[rows]), k1, k2)
        clusters = clustering.cut_tree(clustering.build_tree(distances, constraints), max_distance)
        is_similar = _mask_similar_pairs(cosines.numpy(), track_cameras[rows], constraints, min_similarity)
        clusters = clustering.split_clusters(clusters, is_similar)
        is_doubtful = _mask_doubtful_points(clusters, cosines, constraints)
        labels[rows] = np.where(is_doubtful, -1, rows[clusters])
    return clustering.drop_small_clusters(labels[tracks], 2)


def _iter_candidates(points: Tensor, cannot_link: np.ndarray) -> Iterator[_Candidate]:
    """Yield a clustering of `points` for each setting. A k1 above half their number is skipped, except the smallest."""
    reranker = clustering.create_reranker(points)
    for k1, k2 in _NEIGHBOURHOODS:
        if k1 <= max(len(points) / 2, _NEIGHBOURHOODS[0][0]):
            tree = clustering.build_tree(clustering.compute_jaccard_distances(reranker, k1, k2), cannot_link)
            for max_distance in _JACCARD_DISTANCES:
                yield _Candidate((k1, k2, max_distance), clustering.cut_tree(tree, max_distance))


def _select_settings(points: Tensor, cannot_link: np.ndarray) -> tuple[int, int, float]:
    """Return k1, k2 and the linkage distance of the clustering of `points` with the highest Γ at its own exponent."""
    candidates, cosines = list(_iter_candidates(points, cannot_link)), compute_dot_products(points, points).cpu()
    pair_count = len(cosines) * (len(cosines) - 1)
    if not pair_count:
        return candidates[0].settings
    excess = (cosines - cosines.median()).clamp_(min=0).fill_diagonal_(0).numpy()
    linked_excess = [_gather_linked_pairs(excess, candidate.labels) for candidate in candidates]
    fractions = np.clip([len(values) / pair_count for values in linked_excess], 1e-9, 1 - 1e-9)
    exponent, index = _INITIAL_EXPONENT, 0
    for _ in range(_MAX_EXPONENT - _MIN_EXPONENT):
        mean_power = float(torch.from_numpy(excess).pow(exponent).sum()) / pair_count
        covariances = np.array([(values**exponent - mean_power).sum() for values in linked_excess])
        index = int(np.argmax(covariances / np.sqrt(fractions * (1 - fractions))))
        exponent = int(np.clip(round(-np.log(fractions[index])), _MIN_EXPONENT, _MAX_EXPONENT))
    return candidates[index].settings


def _gather_linked_pairs(matrix: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the off-diagonal entries of `matrix`, [points, points], whose two points have equal `labels`."""
    is_linked = labels[:, None] == labels
    np.fill_diagonal(is_linked, False)
    return matrix[is_linked]


def _mask_similar_pairs(
    cosines: np.ndarray, cameras: np.ndarray, cannot_link: np.ndarray, min_similarity: float
) -> np.ndarray:
    """Return a mask of the `cosines` above `min_similarity`, and above most of the `cannot_link` pairs."""
    is_linkable = clustering.mask_above_impostors(cosines, cannot_link) | (cameras[:, None] == cameras)
    is_similar = is_linkable & (cosines > min_similarity)
    codes, pair_counts = np.unique(cameras[cannot_link[0]], return_counts=True)
    for camera in codes[pair_counts >= _MIN_IMPOSTOR_PAIRS]:
        first, second = cannot_link[:, cameras[cannot_link[0]] == camera]
        block = np.ix_(cameras == camera, cameras == camera)
        is_similar[block] &= cosines[block] > np.quantile(cosines[first, second], _IMPOSTOR_QUANTILE)
    return is_similar


def _mask_doubtful_points(labels: np.ndarray, cosines: Tensor, cannot_link: np.ndarray) -> np.ndarray:
    """Return a mask of the points with a higher mean cosine to another group than to the rest of their own.

    Clusters of one point do not count as either, and nor does a group that `cannot_link` forbids to the point.
    """
    sizes, indices = np.bincount(labels), np.arange(len(labels))
    sums = clustering.sum_by_code(cosines, torch.from_numpy(labels)).numpy()  # [clusters, points]
    within_group_means = (sums[labels, indices] - 1) / np.maximum(sizes[labels] - 1, 1)
    other_means = np.where(sizes[:, None] > 1, sums / sizes[:, None], -1)
    other_means[labels, indices] = other_means[labels[cannot_link], cannot_link[::-1]] = -1
    return (sizes[labels] > 1) & (other_means.max(0) > within_group_means)
