"""Burst detection. A burst is a group of correlated images of one identity, which counts as one observation."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reidsearch.cache.entries import get_or_build_entry
from reidsearch.data.contrast import ContrastMode
from reidsearch.data.dataset import encode_labels
from reidsearch.data.image_cache import compute_table_key, decode_to_cache, open_pixels
from reidsearch.data.images import map_chunks, read_capture_time
from reidsearch.data.links import combine_codes, label_components, link_close_values, link_equal_codes, split_by_group
from reidsearch.data.near_duplicates import compute_similarity, compute_tangent_bases, estimate_threshold
from reidsearch.data.readers.file_names import is_track_directory
from reidsearch.data.thumbnail_similarity import THUMBNAIL_SIZE
from reidsearch.utils.threads import limit_blas_threads

MAX_GAP_SECONDS = 5.0
_MIN_GAP_SECONDS = 0.5
_WINDOW_SIZE = 1024
"""An image is compared with at least this many images of its identity on either side, which keeps the work linear."""


class Bursts(NamedTuple):
    """The assignment of a table's rows to bursts."""

    representative: np.ndarray
    """[rows]: the row index of the image that represents the row's burst in scoring."""
    within_sequence: np.ndarray
    """Bool [rows]: whether the row's burst is a segment of a sequence that contains all the images of its identity."""
    gap_seconds: float | None = None
    """If timed sequences were segmented: the time gap between a representative and any other burst exceeds this."""


def find_bursts(table: pa.Table, contrast: ContrastMode) -> np.ndarray:
    """Return the row index of each row's burst representative. See `group_into_bursts`."""
    return group_into_bursts(table, contrast).representative


@limit_blas_threads()
def group_into_bursts(table: pa.Table, contrast: ContrastMode, tracks_span_cameras: bool = False) -> Bursts:
    """Connect each identity's copies, near-duplicates, frames of one track, and images taken seconds apart.

    If most identities then have a single burst, no query would have a true match, so those bursts are segmented.

    Parameters
    ----------
    table
        Readable images, with the columns of `ImageRow` and `digest`. A row without an identity is its own burst.
    contrast
        How images of more than 8 bits are decoded.
    tracks_span_cameras
        Whether one value of `track` in two cameras is one track.
    """
    graph = _ImageGraph(table, contrast, tracks_span_cameras)
    component = label_components(graph.find_links(), len(table))
    sizes = np.bincount(component)
    rows_by_component = graph.chronological_order[np.argsort(component[graph.chronological_order], kind="stable")]
    representative = rows_by_component[np.cumsum(sizes) - sizes + (sizes - 1) // 2][component]  # the middle image
    within_sequence = np.zeros(len(table), bool)
    sequences = [rows for rows in graph.identity_rows if sizes[component[rows[0]]] == len(rows)]
    if 2 * len(sequences) <= len(graph.identity_rows):
        return Bursts(representative, within_sequence)
    durations = [np.ptp(graph.time[rows]) for rows in sequences if np.isfinite(graph.time[rows]).all()]
    gap_seconds = (
        float(np.clip(np.quantile(durations, 0.75) / 4, _MIN_GAP_SECONDS, MAX_GAP_SECONDS)) if durations else None
    )
    for rows in sequences:
        segment_representatives = graph.split_sequence(rows, gap_seconds or MAX_GAP_SECONDS)
        if len(set(segment_representatives)) > 1:
            representative[rows] = segment_representatives
            within_sequence[rows] = True
    return Bursts(representative, within_sequence, gap_seconds)


def find_footage_directories(table: pa.Table) -> np.ndarray:
    """Return a code for each image's directory if it is named like `track_07` or `burst2`, and otherwise −1."""
    parents = pc.replace_substring_regex(table["path"], r"/[^/]*$", "")
    return encode_labels(
        parents, [parent for parent in parents.unique().to_pylist() if is_track_directory(Path(parent).name)]
    )


def read_exif_times(table: pa.Table) -> np.ndarray:
    """Return each image's EXIF capture time in seconds, or NaN. The result is cached under the table's digests."""

    def write_times(file: Path) -> None:
        chunks = map_chunks(lambda paths: list(map(read_capture_time, paths)), table["path"], "Reading times")
        np.save(file, np.concatenate(list(chunks)))

    return np.load(get_or_build_entry(f"times/{compute_table_key(table)}.npy", write_times))


class _ImageGraph:
    """A graph whose nodes are a table's rows, and whose links join correlated images of one identity."""

    def __init__(self, table: pa.Table, contrast: ContrastMode, tracks_span_cameras: bool) -> None:
        identity = encode_labels(table["identity"])
        self.camera = encode_labels(table["camera"])
        self.identity = np.where(identity < 0, identity.max() + 1 + np.arange(len(table)), identity)
        self.time = table["time"].cast(pa.float64()).to_numpy()
        if (is_untimed := np.isnan(self.time)).any():
            self.time = np.where(is_untimed, read_exif_times(table), self.time)
        track = encode_labels(table["track"])
        if not tracks_span_cameras:
            track = np.where(track < 0, -1, combine_codes(track, self.camera))
        self.tracks = [track, find_footage_directories(table)]
        self.digest = encode_labels(table["digest"])
        path_order = pc.sort_indices(table["path"]).to_numpy().astype(np.int64)
        self.chronological_order = path_order[np.argsort(self.time[path_order], kind="stable")]
        self.identity_rows = [rows for rows in split_by_group(self.chronological_order, self.identity) if len(rows) > 1]
        self.thumbnails = open_pixels(decode_to_cache(table, THUMBNAIL_SIZE, contrast))
        self.threshold = estimate_threshold(self.thumbnails, self.identity, path_order)

    def find_links(self) -> Iterator[np.ndarray]:
        """Yield the links, [2, links], of exact copies, tracks, close capture times and near-duplicates."""
        for codes in (self.digest, *self.tracks):
            yield link_equal_codes(self.identity, codes)
        yield link_close_values(combine_codes(self.identity, self.camera), self.time, MAX_GAP_SECONDS)
        for rows in self.identity_rows:
            for block, window, is_similar in self._find_near_duplicates(rows):
                links = np.stack(np.nonzero(is_similar))
                links[0] += block.start - window.start
                if (links[0] != links[1]).any():  # one link for each row connects the same components in less memory
                    component = label_components([links], is_similar.shape[1])
                    yield rows[window][link_equal_codes(component, component)]

    def split_sequence(self, rows: np.ndarray, gap_seconds: float) -> np.ndarray:
        """Return a representative for each of `rows`, such that every image linked to one is in its burst.

        Links are not transitive here. A track links its frames only if they have no capture time. Frames of one camera
        are linked if they are at most `gap_seconds` apart.
        """
        representatives = rows.copy()
        is_assigned = np.zeros(len(rows), bool)  # whether the row is linked to a representative
        time, camera = self.time[rows], self.camera[rows]
        group_codes = [self.digest[rows], *(np.where(np.isnan(time), track[rows], -1) for track in self.tracks)]
        for block, window, is_linked in self._find_near_duplicates(rows):
            is_same_camera = camera[block, None] == camera[window]
            is_linked |= (np.abs(time[block, None] - time[window]) <= gap_seconds) & is_same_camera
            for codes in group_codes:
                is_linked |= (codes[block, None] == codes[window]) & (codes[window] >= 0)
            for index, row_links in enumerate(is_linked, block.start):
                if is_assigned[index]:
                    continue
                neighbours = window.start + np.flatnonzero(row_links)
                if len(assigned_neighbours := neighbours[is_assigned[neighbours]]):
                    representatives[index] = representatives[assigned_neighbours[0]]
                else:
                    representatives[neighbours] = rows[index]
                    is_assigned[neighbours] = True
        return representatives

    def _find_near_duplicates(self, rows: np.ndarray) -> Iterator[tuple[slice, slice, np.ndarray]]:
        """Yield slices of `rows`, a block and the window around it, with their near-duplicate mask, [block, window]."""
        for start in range(0, len(rows), _WINDOW_SIZE):
            block = slice(start, start + _WINDOW_SIZE)
            window = slice(max(0, start - _WINDOW_SIZE), start + 2 * _WINDOW_SIZE)
            bases = compute_tangent_bases(self.thumbnails[rows[window]])
            similarity = compute_similarity(bases[:, start - window.start :][:, :_WINDOW_SIZE], bases)
            # Two cameras have the same frame only if it was copied, so the threshold across cameras is higher.
            is_same_camera = self.camera[rows[block], None] == self.camera[rows[window]]
            yield block, window, similarity >= np.where(is_same_camera, self.threshold, (1 + self.threshold) / 2)
