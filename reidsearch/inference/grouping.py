"""The `group` command: read images and their tracks, cluster them, and write the manifest."""

import math
from pathlib import Path
from typing import TypedDict

import numpy as np
import pyarrow as pa

from reidsearch.data.csv_text import write_csv
from reidsearch.data.dataset import encode_labels, with_column
from reidsearch.data.inference_inputs import list_all_images
from reidsearch.data.labels import clean_labels, is_missing, parse_number
from reidsearch.data.links import combine_codes
from reidsearch.data.readers.manifest import find_manifest
from reidsearch.data.regions import split_region
from reidsearch.data.tabular_io import read_text_table
from reidsearch.data.validation import raise_if_invalid, validate_images
from reidsearch.errors import UserError
from reidsearch.evaluation.clustering import find_concurrent_tracks
from reidsearch.evaluation.grouping import group_embeddings
from reidsearch.inference.contact_sheets import draw_contact_sheets
from reidsearch.inference.model import Model
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

_SPAN_COLUMNS = ("track_start", "track_end")
"""`data crop` writes these, since the times of the saved crops omit the boxes that it dropped."""


class GroupingResult(TypedDict):
    """The result of `api.group`. `track_count` is 0 if no image has a track."""

    manifest: str
    sheets: list[str]
    image_count: int
    track_count: int
    identity_count: int
    ungrouped_count: int


def group_images(model: Model, path: Path, file: Path) -> GroupingResult:
    """Group the images of the directory or manifest `path` with `model`, and write the manifest `file`."""
    source = path if path.is_file() else find_manifest(path) or path
    table = _add_track_spans(_read_images(source, model), source)
    has_track = table["track"].is_valid().to_numpy()
    named_tracks = combine_codes(encode_labels(table["track"]), encode_labels(table["camera"]))
    tracks = np.unique(np.where(has_track, named_tracks, len(table) + np.arange(len(table))), return_inverse=True)[1]
    paths = table["path"].to_pylist()
    vectors = model.compute_outputs(paths)["vectors"]
    labels = group_embeddings(
        vectors,
        cameras=encode_labels(table["camera"]),
        tracks=tracks,
        cannot_link=_find_tracks_sharing_frames(table, tracks),
        min_similarity=model.calibration.threshold if model.calibration else -1,
    )
    identities = _name_groups(labels)
    order = np.lexsort([tracks, identities, labels < 0])
    table, identities = table.take(order), identities[order]
    _write_manifest(table, identities, file)
    sheets = draw_contact_sheets(table, identities, tracks[order], vectors.cpu().numpy()[order], model.config, file)
    return GroupingResult(
        manifest=str(file),
        sheets=sheets,
        image_count=len(table),
        track_count=len(np.unique(tracks[has_track])),
        identity_count=int(labels.max()) + 1,
        ungrouped_count=int((labels < 0).sum()),
    )


def _read_images(source: Path, model: Model) -> pa.Table:
    """Return one row for each image of `source`. Raise UserError if one is invalid, or if there are fewer than two."""
    dataset = list_all_images(source)
    raise_if_invalid(dataset.name, dataset.problems)
    first_rows = np.unique(encode_labels(dataset.table["path"]), return_index=True)[1]
    if len(first_rows) < 2:
        raise UserError(f"Grouping needs at least 2 images, but {source} has {len(first_rows)}.")
    dataset = validate_images(clean_labels(dataset, required=False), model.config.data.contrast)
    raise_if_invalid(dataset.name, dataset.problems)
    for note in dataset.notes:
        logger.info(note)
    return dataset.table.take(np.sort(first_rows))


def _add_track_spans(table: pa.Table, source: Path) -> pa.Table:
    """Return `table` with the `_SPAN_COLUMNS` of the manifest `source`. They are null where it has none."""
    cells = None if table["origin"].null_count else read_text_table(source, ["path"], _SPAN_COLUMNS)
    for name in _SPAN_COLUMNS:
        values = {cells.format_origin(row): cell for row, cell in enumerate(cells.get_cells(name))} if cells else {}
        for origin, cell in values.items():
            if not is_missing(cell) and not math.isfinite(parse_number(cell)):
                raise UserError(f"{origin}: {name} must be a number of seconds, but is {cell!r}.")
        table = with_column(table, name, [values.get(origin) or None for origin in table["origin"].to_pylist()])
    return table


def _find_tracks_sharing_frames(table: pa.Table, tracks: np.ndarray) -> np.ndarray:
    """Return the pairs of `tracks`, [2, pairs], that overlap in time in one camera, or have boxes in one image file."""
    columns = (table[name].to_pylist() for name in ("time", *_SPAN_COLUMNS))
    times = np.array([[parse_number(cell or "") for cell in cells] for cells in columns])  # [3, rows]
    times[:, table["track"].is_null().to_numpy()] = np.nan  # photos of one burst may have equal times
    cameras = encode_labels(table["camera"])
    concurrent = find_concurrent_tracks(np.tile(tracks, 3), np.tile(cameras, 3), times.ravel())
    files = encode_labels(pa.chunked_array([[split_region(path)[0] for path in table["path"].to_pylist()]]))
    boxes_of_one_file = find_concurrent_tracks(np.arange(len(table)), files, np.zeros(len(table)))
    pairs = np.hstack([concurrent, tracks[boxes_of_one_file]])
    return pairs[:, pairs[0] != pairs[1]]


def _name_groups(labels: np.ndarray) -> np.ndarray:
    """Return an identity for each of `labels`, numbered from the largest group, or an empty string for −1."""
    numbers = np.argsort(-np.bincount(labels[labels >= 0]), kind="stable").argsort() + 1
    names = [f"group_{number:0{len(str(len(numbers)))}}" for number in numbers]
    return np.array([*names, ""])[labels]


def _write_manifest(table: pa.Table, identities: np.ndarray, file: Path) -> None:
    """Write the paths, relative to the directory of `file` if they are in it, `identities`, and the other labels."""
    prefix = f"{file.parent}/"
    columns = {
        "path": [path.removeprefix(prefix) for path in table["path"].to_pylist()],
        "identity": identities.tolist(),
    }
    for name in ("camera", "track", "time", *_SPAN_COLUMNS, "modality", "pose"):
        if set(values := table[name].to_pylist()) not in ({None}, {"visible"}):
            columns[name] = values
    write_csv(file, pa.table(columns))
