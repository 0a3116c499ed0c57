"""Selection of the rows that are scored: one image of each burst, among the queries and in the gallery."""

from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reidsearch.config.schema import Protocol
from reidsearch.data.dataset import QueryGallerySplit, encode_labels, mask_rows
from reidsearch.data.links import combine_codes, label_components, link_equal_codes

MAX_QUERIES = 10_000
"""If every image of a split is a query, the queries are a seeded sample of at most this size."""


class Comparison(TypedDict, total=False):
    """How bursts affected a score. The keys are fields of `Evaluation`."""

    merged_images: int
    """The number of images that were dropped because another image represents their burst."""
    within_sequence: bool
    """Whether any query's true matches are frames of the same sequence."""


def compute_burst_codes(table: pa.Table) -> np.ndarray:
    """Return a code for each row's burst, [rows]. A row without a burst gets a unique code."""
    burst = encode_labels(table["burst"])
    burst = np.where(burst < 0, len(table) + np.arange(len(table)), burst)
    return combine_codes(encode_labels(table["identity"]), burst)


def compute_content_codes(table: pa.Table, copy_codes: np.ndarray) -> np.ndarray:
    """Return codes, [rows], that are equal for rows which must not retrieve each other.

    Those are the rows of one burst, and rows with equal `copy_codes`, which is [rows].
    """
    group = np.zeros(len(table), int)
    links = (link_equal_codes(group, codes) for codes in (compute_burst_codes(table), copy_codes))
    return label_components(links, len(table))


def select_representatives(table: pa.Table, rows: np.ndarray) -> np.ndarray:
    """Return one of `rows` for each burst, in ascending order: the burst's representative, or else its first row."""
    is_representative = pc.equal(table["path"], table["burst"]).fill_null(False).to_numpy()
    rows = rows[np.argsort(~is_representative[rows], kind="stable")]
    return np.sort(rows[np.unique(compute_burst_codes(table)[rows], return_index=True)[1]])


def select_observations(
    table: pa.Table, draw: QueryGallerySplit, protocol: Protocol
) -> tuple[QueryGallerySplit, Comparison]:
    """Reduce `draw` to one image of each burst on either side. A `test` row is a query if it has a true match.

    Return the reduced split, and how the reduction affected it. Under a `protocol` with cameras, explicit `query` and
    `gallery` splits keep all their rows, so that the score is the standard one.
    `table` needs the columns `path`, `identity`, `camera`, `split` and `burst`.
    """
    is_test = mask_rows(table, "split", "test")
    if protocol != "all" and not is_test.any():
        return QueryGallerySplit(_map_queries_to_gallery_rows(table, draw), draw.gallery), {}
    query, gallery = (select_representatives(table, rows) for rows in draw)
    merged_images = len(np.union1d(*draw)) - len(np.union1d(query, gallery))
    if is_test.any():
        query = query[~is_test[query] | _mask_rows_with_match(table, gallery, protocol)[query]]
        query = np.sort(np.random.default_rng(0).permutation(query)[:MAX_QUERIES])
    within_sequence = "within_sequence" in table.column_names and pc.any(table["within_sequence"].take(query)).as_py()
    comparison = Comparison(merged_images=merged_images, within_sequence=bool(within_sequence))
    return QueryGallerySplit(
        _map_queries_to_gallery_rows(table, QueryGallerySplit(query, gallery)), gallery
    ), comparison


def _mask_rows_with_match(table: pa.Table, gallery: np.ndarray, protocol: Protocol) -> np.ndarray:
    """Return a mask of the rows whose identity is in `gallery` in another burst or, if cross-camera, another camera."""
    identity = encode_labels(table["identity"])
    source = encode_labels(table["camera"]) if protocol == "cross-camera" else compute_burst_codes(table)
    ignored_group = combine_codes(identity, source)
    same_identity_count, ignored_count = (
        np.bincount(codes[gallery], minlength=len(table))[codes] for codes in (identity, ignored_group)
    )
    return same_identity_count > ignored_count


def _map_queries_to_gallery_rows(table: pa.Table, draw: QueryGallerySplit) -> np.ndarray:
    """Replace a query that the gallery lists too by the gallery's row, so that re-ranking counts the image once."""
    if table["path"].null_count:
        return draw.query
    image_code = combine_codes(
        encode_labels(table["path"]), combine_codes(encode_labels(table["identity"]), encode_labels(table["camera"]))
    )
    gallery_row = np.full(len(table), -1)
    gallery_row[image_code[draw.gallery]] = draw.gallery
    return np.where(gallery_row[image_code[draw.query]] < 0, draw.query, gallery_row[image_code[draw.query]])
