"""Links between rows of a table, and the groups that they connect. Links are arrays of row indices, [2, links]."""

from collections.abc import Iterable

import numpy as np


def link_close_values(group: np.ndarray, values: np.ndarray, max_gap: float) -> np.ndarray:
    """Link the rows of one `group` whose sorted `values` are at most `max_gap` apart. NaN links nothing."""
    order = np.lexsort([values, group])
    is_linked = (np.diff(group[order]) == 0) & (np.diff(values[order]) <= max_gap)
    return np.stack([order[:-1][is_linked], order[1:][is_linked]])


def link_equal_codes(group: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Link the rows of one `group` that have equal `codes`. A negative code links nothing."""
    return link_close_values(group, np.where(codes < 0, np.nan, codes), 0)


def label_components(links: Iterable[np.ndarray], row_count: int) -> np.ndarray:
    """Return the index of each row's connected component."""
    from scipy.sparse import coo_array, csgraph

    edges = np.hstack(list(links))
    graph = coo_array((np.ones(edges.shape[1], bool), edges), (row_count, row_count))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.int64)


def combine_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return one code for each distinct pair of codes. Either may be −1."""
    return np.unique((first + 1) * (second.max(initial=0) + 2) + second + 1, return_inverse=True)[1]


def split_by_group(order: np.ndarray, group: np.ndarray) -> list[np.ndarray]:
    """Split the row indices in `order` into one array for each value of `group`, keeping their order within it."""
    rows = order[np.argsort(group[order], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(group[rows])) + 1)
