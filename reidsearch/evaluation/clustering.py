"""Clustering of embeddings into identities, by average linkage on the Jaccard distance of k-reciprocal neighbours."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.cluster.hierarchy import DisjointSet, fcluster, linkage
from scipy.sparse import coo_array, csgraph, csr_array
from scipy.spatial.distance import squareform
from torch import Tensor
from torch.nn import functional as F

from reidsearch.data.links import label_components, split_by_group
from reidsearch.evaluation.embeddings import Embeddings, compute_dot_products, concatenate_ranges, iter_row_blocks
from reidsearch.evaluation.rerank import Reranker
from reidsearch.models.whitening import compute_whitening_matrix

MAX_PARTITION_SIZE = 3000
"""More embeddings than this are clustered in partitions, since average linkage needs a dense distance matrix."""
CANNOT_LINK_DISTANCE = 1e12
"""One such pair keeps the mean distance of any two clusters of a partition far above 1."""
_PARTITION_K1, _PARTITION_K2, _PARTITION_EDGES_PER_ROW = 15, 4, 8
_MAX_UNPROJECTED_POINTS, _PROJECTED_DIM = 20_000, 128
"""The search for neighbours is quadratic, so more points are partitioned by their principal components."""
_IMPOSTOR_QUANTILE, _MIN_IMPOSTOR_PAIRS = 0.99, 10
_CAMERA_WHITENING, _MIN_WHITENED_IMAGES = 0.5, 100
"""With fewer images, the directions that vary most are those that separate the camera's few individuals."""


def cluster_embeddings(
    vectors: Tensor,
    *,
    cameras: np.ndarray | None = None,
    tracks: np.ndarray | None = None,
    cannot_link: np.ndarray | None = None,
    k1: int = 30,
    k2: int = 6,
    max_distance: float = 0.7,
    max_distance_in_camera: float = np.inf,
    min_size: int = 2,
) -> np.ndarray:
    """Return a cluster label from 0 for each image, [images], or −1 for an image in no cluster.

    Parameters
    ----------
    vectors
        L2-normalised embeddings, [images, dim].
    cameras
        Camera codes, [images]. They are equal within a track, and only `max_distance_in_camera` uses them.
    tracks
        Track codes from 0 without gaps, [images]. A track is clustered as one point, its mean embedding.
        Default: each image is a track, whose code is its index.
    cannot_link
        Pairs of track codes that must not get the same label, [2, pairs]. They also show how similar two identities can
        be, and a link must exceed that: ranks alone would join the tracks of cameras that share no individual.
    k1, k2
        The sizes of the reciprocal neighbourhood and of local query expansion, in tracks.
    max_distance
        The largest mean Jaccard distance, from 0 to 1, at which two clusters are merged.
    max_distance_in_camera
        Two tracks of one camera get different labels from this Jaccard distance on. Without the limit, similar
        individuals merge as training goes on, and the network loses the tracks that told them apart.
    min_size
        The minimum number of images in a cluster.
    """
    tracks = np.arange(len(vectors)) if tracks is None else tracks
    points = average_tracks(vectors, tracks)
    labels = np.empty(len(points), np.int64)
    for rows, constraints in iter_partitions(points, cannot_link, MAX_PARTITION_SIZE):
        distances = compute_jaccard_distances(create_reranker(points[rows]), k1, k2)
        if cameras is not None:
            codes = cameras[np.unique(tracks, return_index=True)[1][rows]]
            distances[(codes[:, None] == codes) & (distances >= max_distance_in_camera)] = CANNOT_LINK_DISTANCE
        clusters = cut_tree(build_tree(distances, constraints), max_distance)
        if constraints.size:
            cosines = compute_dot_products(points[rows], points[rows]).cpu().numpy()
            clusters = split_clusters(clusters, mask_above_impostors(cosines, constraints))
        labels[rows] = rows[0] * len(points) + clusters
    return drop_small_clusters(labels[tracks], min_size)


def mask_above_impostors(cosines: np.ndarray, cannot_link: np.ndarray) -> np.ndarray:
    """Return a mask of the `cosines` above nearly all of the `cannot_link` pairs. It is all true if those are few."""
    has_enough_pairs = cannot_link.shape[1] >= _MIN_IMPOSTOR_PAIRS
    return cosines > (np.quantile(cosines[*cannot_link], _IMPOSTOR_QUANTILE) if has_enough_pairs else -np.inf)


def split_clusters(labels: np.ndarray, is_similar: np.ndarray) -> np.ndarray:
    """Return `labels`, [points], with each cluster split into its components under `is_similar`, [points, points]."""
    return label_components([np.array((is_similar & (labels[:, None] == labels)).nonzero())], len(labels))


def find_concurrent_tracks(tracks: np.ndarray, cameras: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the pairs of track codes, [2, pairs], whose time spans overlap in one camera.

    All arguments are [observations], and a track has one camera code. A NaN in `times` is ignored.
    """
    is_timed = ~np.isnan(times)
    codes, first_rows, inverse = np.unique(tracks[is_timed], return_index=True, return_inverse=True)
    # Ranks are exact, and order by camera before time.
    time_ranks = np.unique(times[is_timed], return_inverse=True)[1]
    ranks = cameras[is_timed].astype(np.int64) * len(times) + time_ranks
    starts, ends = ranks[first_rows], ranks[first_rows]
    np.minimum.at(starts, inverse, ranks)
    np.maximum.at(ends, inverse, ranks)
    order = starts.argsort()
    successors = np.arange(1, len(order) + 1)
    counts = np.searchsorted(starts[order], ends[order], "right") - successors
    later, earlier = concatenate_ranges(torch.from_numpy(successors), torch.from_numpy(counts))
    return codes[order][torch.stack([earlier, later]).numpy()]


def normalize_cameras(vectors: Tensor, cameras: np.ndarray) -> Tensor:
    """Return `vectors`, [images, dim], centred and whitened within each of `cameras`, [images], and L2-normalised.

    What varies most within one camera, such as the background and the lighting, is a poor guide across cameras.
    """
    vectors = vectors.clone()
    for rows in map(torch.from_numpy, split_by_group(np.arange(len(cameras)), cameras)):
        centred = F.normalize(vectors[rows] - vectors[rows].mean(0))
        if len(rows) >= _MIN_WHITENED_IMAGES:
            centred = F.normalize(centred @ compute_whitening_matrix(centred, _CAMERA_WHITENING))
        vectors[rows] = centred
    return vectors


def average_tracks(vectors: Tensor, tracks: np.ndarray) -> Tensor:
    """Return the L2-normalised mean of `vectors` for each code in `tracks`: [tracks, dim]."""
    return F.normalize(sum_by_code(vectors, torch.as_tensor(tracks, device=vectors.device)))


def sum_by_code(rows: Tensor, codes: Tensor) -> Tensor:
    """Return the sum of the `rows`, [rows, dim], that have each of `codes`, [rows]: [largest code + 1, dim]."""
    return rows.new_zeros(int(codes.max()) + 1, rows.shape[1]).index_add_(0, codes, rows)


def drop_small_clusters(labels: np.ndarray, min_size: int) -> np.ndarray:
    """Renumber `labels` from 0, with −1 for negative labels and for those that occur less than `min_size` times."""
    values, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    is_retained = (counts >= min_size) & (values >= 0)
    return np.where(is_retained, is_retained.cumsum() - 1, -1)[codes]


def create_reranker(points: Tensor) -> Reranker:
    """Return a `Reranker` whose queries and gallery are both `points`, [points, dim]."""
    no_labels = torch.zeros(len(points), dtype=torch.long, device=points.device)
    embeddings = Embeddings(points, no_labels, no_labels, no_labels)
    return Reranker(embeddings, embeddings, len(points))


def compute_jaccard_distances(reranker: Reranker, k1: int, k2: int) -> np.ndarray:
    """Return the Jaccard distances within the pool of `reranker`, [points, points]."""
    compute_distance = reranker.build_jaccard_distance(reranker.compute_encoding(k1, k2))
    blocks = iter_row_blocks(reranker.pool_size, reranker.pool_size, reranker.device)
    return torch.cat([compute_distance(rows) for rows in blocks]).clamp_(min=0).cpu().numpy()


def build_tree(distances: np.ndarray, cannot_link: np.ndarray) -> np.ndarray:
    """Return SciPy's average linkage matrix. It overwrites the `cannot_link` pairs, [2, pairs], in `distances`."""
    distances[cannot_link.min(0), cannot_link.max(0)] = CANNOT_LINK_DISTANCE
    return linkage(squareform(distances, checks=False), "average") if len(distances) > 1 else np.empty((0, 4))


def cut_tree(tree: np.ndarray, max_distance: float) -> np.ndarray:
    """Return labels from 0 for the clusters that the linkage matrix `tree` has formed at `max_distance`."""
    return fcluster(tree, max_distance, "distance").astype(np.int64) - 1 if len(tree) else np.zeros(1, np.int64)


def iter_partitions(
    points: Tensor, cannot_link: np.ndarray | None, max_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the row indices of each partition of `points`, and the `cannot_link` pairs in it, as indices into those."""
    pairs = np.empty((2, 0), np.int64) if cannot_link is None else cannot_link
    partitions = _assign_partitions(points, max_size) if len(points) > max_size else np.zeros(len(points), np.int64)
    pairs = pairs[:, partitions[pairs[0]] == partitions[pairs[1]]]
    for rows in split_by_group(np.arange(len(points)), partitions):
        yield rows, np.searchsorted(rows, pairs[:, partitions[pairs[0]] == partitions[rows[0]]])


def _assign_partitions(points: Tensor, max_size: int) -> np.ndarray:
    """Return a partition code for each of `points`, by single linkage up to `max_size` points."""
    forest = csgraph.minimum_spanning_tree(_build_neighbour_graph(points)).tocoo()
    components = DisjointSet(range(len(points)))
    order = np.argsort(forest.data, kind="stable")
    for first, second in zip(forest.row[order].tolist(), forest.col[order].tolist(), strict=True):
        if components.subset_size(first) + components.subset_size(second) <= max_size:
            components.merge(first, second)
    partitions, code, size = np.empty(len(points), np.int64), 0, 0
    for subset in sorted(components.subsets(), key=len, reverse=True):  # small components share a partition
        if size + len(subset) > max_size:
            code, size = code + 1, 0
        partitions[list(subset)] = code
        size += len(subset)
    return partitions


def _build_neighbour_graph(points: Tensor) -> coo_array:
    """Return edges from each point to its nearest neighbours, with positive weights ordered as Jaccard distances."""
    if len(points) > _MAX_UNPROJECTED_POINTS:
        points = F.normalize(points @ torch.linalg.eigh(points.T @ points).eigenvectors[:, -_PROJECTED_DIM:])
    reranker, shape = create_reranker(points), (len(points), len(points))
    rows, columns, values = (tensor.cpu().numpy() for tensor in reranker.compute_encoding(_PARTITION_K1, _PARTITION_K2))
    encoding = csr_array((values, (rows, columns)), shape)
    neighbours = reranker.neighbours[:, 1 : _PARTITION_EDGES_PER_ROW + 1].T.cpu().numpy()  # [edges per row, points]
    intersections = np.concatenate([encoding.minimum(encoding[targets]).sum(1) for targets in neighbours])
    return coo_array((2 - intersections, (np.tile(np.arange(len(points)), len(neighbours)), neighbours.ravel())), shape)
