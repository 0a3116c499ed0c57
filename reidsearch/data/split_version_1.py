"""The split of known individuals under `data.split_version: 1`, which determines such a config's training set."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from reidsearch.data.bursts import MAX_GAP_SECONDS, find_footage_directories, read_exif_times
from reidsearch.data.contrast import ContrastMode
from reidsearch.data.dataset import Dataset, encode_labels
from reidsearch.data.image_cache import decode_to_cache, open_pixels
from reidsearch.data.links import label_components, link_close_values, link_equal_codes, split_by_group
from reidsearch.data.thumbnail_similarity import NEAR_DUPLICATE_CORRELATION, THUMBNAIL_SIZE, compute_signatures
from reidsearch.utils.threads import limit_blas_threads

_BLOCK_SIZE = 1024


@limit_blas_threads()
def find_bursts(table: pa.Table, contrast: ContrastMode) -> np.ndarray:
    """Return the row index of the first image, by path, of each row's burst."""
    identity = encode_labels(table["identity"])
    group_codes = encode_labels(table["track"]), encode_labels(table["digest"]), find_footage_directories(table)
    links = [
        *(link_equal_codes(identity, codes) for codes in group_codes),
        link_close_values(identity, read_exif_times(table), MAX_GAP_SECONDS),
        *_link_correlated_thumbnails(identity, open_pixels(decode_to_cache(table, THUMBNAIL_SIZE, contrast))),
    ]
    burst = label_components(links, len(table))
    path_order = np.argsort(table["path"].to_pylist(), kind="stable")
    return path_order[np.unique(burst[path_order], return_index=True)[1]][burst]


def _link_correlated_thumbnails(identity: np.ndarray, thumbnails: np.ndarray) -> Iterator[np.ndarray]:
    for rows in split_by_group(np.arange(len(identity)), identity):
        vectors = compute_signatures(thumbnails[rows])
        for start in range(0, len(rows), _BLOCK_SIZE):
            pairs = np.nonzero(vectors[start : start + _BLOCK_SIZE] @ vectors[start:].T >= NEAR_DUPLICATE_CORRELATION)
            yield rows[start + np.stack(pairs)]


def sample_held_out_bursts(dataset: Dataset, table: pa.Table, fraction: float, seed: int) -> np.ndarray:
    """Return a row mask of complete bursts that cover `fraction` of each identity's images.

    At least one burst of each identity remains for training, as do the bursts in `dataset.seen`.
    """
    burst, identity = encode_labels(table["burst"]), encode_labels(table["identity"])
    _, first_rows, sizes = np.unique(burst, return_index=True, return_counts=True)
    missing_images = fraction * np.bincount(identity)
    remaining_bursts = np.bincount(identity[first_rows])
    names = table["burst"].take(first_rows).to_pylist()
    is_held_out = np.zeros(len(sizes), bool)
    for index in np.random.default_rng(seed).permutation(len(sizes)):
        label = identity[first_rows[index]]
        if missing_images[label] > 0 and remaining_bursts[label] > 1 and names[index] not in dataset.seen:
            is_held_out[index] = True
            missing_images[label] -= sizes[index]
            remaining_bursts[label] -= 1
    return is_held_out[burst]
