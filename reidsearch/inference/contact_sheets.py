"""The contact sheets of `group`: a row for each identity, from its most typical image to its least typical."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from reidsearch.config.schema import Config
from reidsearch.data.links import split_by_group
from reidsearch.inference.image_grid import GREY, RED, Cell, draw_pages
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

_COLUMN_COUNT, _MAX_IDENTITIES, _MAX_UNGROUPED = 10, 1000, 200
_FIRST_ROW_NUMBER = 2
"""In a spreadsheet, the header is row 1."""


def draw_contact_sheets(
    table: pa.Table, identities: np.ndarray, tracks: np.ndarray, vectors: np.ndarray, config: Config, manifest: Path
) -> list[str]:
    """Draw the sheets in a directory beside `manifest`, in place of any previous ones, and return their paths.

    Parameters
    ----------
    table
        The images in the order of the manifest's rows, which is by identity.
    identities
        Each image's identity, or an empty string, [images].
    tracks
        Track codes, [images].
    vectors
        Embeddings, [images, dim].
    config
        The model's config, for the aspect ratio and the contrast rule.
    manifest
        The file that `group` wrote.
    """
    paths, track_names = table["path"].to_pylist(), table["track"].to_pylist()

    def create_cell(row: int, title: str | None = None, colour: str = GREY) -> Cell:
        return Cell(
            paths[row], [title or f"row {row + _FIRST_ROW_NUMBER}", track_names[row] or Path(paths[row]).name], colour
        )

    groups = split_by_group(np.arange(len(table)), np.unique(identities, return_inverse=True)[1])
    groups = [rows for rows in groups if identities[rows[0]]]
    if len(groups) > _MAX_IDENTITIES:
        logger.info(f"The contact sheets show the largest {_MAX_IDENTITIES:,} of the {len(groups):,} identities.")
    grid = []
    for rows in groups[:_MAX_IDENTITIES]:
        first_row, *other_rows = rows[_select_examples(vectors[rows], tracks[rows])].tolist()
        grid.append([create_cell(first_row, f"{identities[first_row]} ({len(rows):,})"), *map(create_cell, other_rows)])
    ungrouped = np.flatnonzero(identities == "")
    ungrouped = ungrouped[np.unique(tracks[ungrouped], return_index=True)[1]][:_MAX_UNGROUPED]
    cells = [create_cell(row, colour=RED) for row in ungrouped.tolist()]
    ungrouped_grid = [cells[start : start + _COLUMN_COUNT] for start in range(0, len(cells), _COLUMN_COUNT)]
    directory = manifest.with_name(f"{manifest.stem}-sheets")
    return draw_pages({"identities": grid, "ungrouped": ungrouped_grid}, config, directory)


def _select_examples(vectors: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """Return up to `_COLUMN_COUNT` indices, in descending order of the cosine to the mean of `vectors`.

    They are the most typical image, then one image of each other track from the least typical, then an even sample.
    """
    order = np.argsort(-(vectors @ vectors.mean(0)), kind="stable")
    track_ranks = np.sort(np.unique(tracks[order], return_index=True)[1])
    sampled_ranks = np.linspace(len(order) - 1, 0, _COLUMN_COUNT).round().astype(int)
    ranks = list(dict.fromkeys([0, *track_ranks[::-1].tolist(), *sampled_ranks.tolist()]))[:_COLUMN_COUNT]
    return order[sorted(ranks)]
