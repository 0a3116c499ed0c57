"""Read a track file: a table of boxes whose columns follow its header, or else MOT's order."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reidsearch.data import box_columns
from reidsearch.data.column_names import find_columns
from reidsearch.data.labels import is_missing, normalize_identity, parse_numbers
from reidsearch.data.mot.mot_columns import MOT_COLUMNS, infer_trailing_columns
from reidsearch.data.tabular_io import TextTable, cast_to_strings, read_table, select_columns
from reidsearch.errors import UserError

_REQUIRED_COLUMNS = ("frame", "track_id", "box")
_OPTIONAL_COLUMNS = ("confidence", "class", "visibility")
_MAX_NUMBER = 1e9


class Boxes(NamedTuple):
    """The boxes of a sequence as parallel arrays of length [boxes], sorted by frame."""

    frame: np.ndarray
    """Zero-based frame index."""
    track: np.ndarray
    """Track ID as a string; empty for a detection without a track."""
    corners: np.ndarray
    """[boxes, 4]: left, top, right and bottom in pixels."""
    ignored: np.ndarray
    """Whether the file flags the box as ignored."""
    visibility: np.ndarray
    """Visible fraction from 0 to 1; NaN where the file gives none."""
    class_name: np.ndarray
    """Class as a string; empty where the file gives none."""


class TrackFile(NamedTuple):
    """A parsed track file."""

    boxes: Boxes
    notes: list[str]
    """How the columns were interpreted, for the user."""


def read_track_file(file: Path, frame_size: tuple[int, int]) -> TrackFile:
    """Read the boxes of `file`, in pixels. `frame_size` is the frames' width and height in pixels.

    Raises UserError if a value is invalid, or if the columns are ambiguous.
    """
    table, has_header = _read_columns(file)
    if not table.row_numbers:
        raise UserError(f"{file} has no boxes. Each line needs {', '.join(MOT_COLUMNS)}.")
    frame = parse_numbers(table.columns["frame"])
    is_frame = (frame >= 0) & (frame < _MAX_NUMBER) & (frame == frame.round())
    _raise_if_invalid(table, is_frame, "frame", "a non-negative integer")
    track = _parse_labels(table.columns["track_id"])
    if not has_header:
        numbers = parse_numbers(table.columns["track_id"])
        _raise_if_invalid(table, numbers == numbers.round(), "track_id", "an integer")
    if (track == "").all():
        raise UserError(f"{file} has detections, with no track numbers. Run a tracker on them first.")
    corners, box_note = _parse_corners(table, has_header, np.array(frame_size))
    confidence, visibility = (parse_numbers(table.get_cells(name)) for name in ("confidence", "visibility"))
    _raise_if_invalid(table, ~(visibility > 1), "visibility", "a fraction from 0 to 1")
    visibility[visibility < 0] = np.nan
    if set(np.unique(visibility)) in ({0}, {1}):  # a placeholder that was not measured
        visibility[:] = np.nan
    ignored = (confidence == 0) & (confidence != 0).any()
    first_frame = int(min(1, frame.min()))
    class_name = _parse_labels(table.get_cells("class"))
    boxes = Boxes(frame.astype(int) - first_frame, track, corners, ignored, visibility, class_name)
    visibility_note = " Visibility is estimated from the boxes." if np.isnan(visibility).all() else ""
    order = np.argsort(frame, kind="stable")
    notes = [*table.notes, f"{box_note} Frames count from {first_frame}.{visibility_note}"]
    return TrackFile(Boxes(*(column[order] for column in boxes)), notes)


def _read_columns(file: Path) -> tuple[TextTable, bool]:
    """Return the identified columns of `file`, and whether it has a header."""
    raw_table = read_table(file, _REQUIRED_COLUMNS[:2], is_numeric=True)
    titles = raw_table.table.column_names
    if has_header := any(titles):
        titled_count = max(index for index, title in enumerate(titles) if title) + 1
        is_mot_prefix = titled_count == len(MOT_COLUMNS)
        titled_table = raw_table.table.select(range(titled_count)) if is_mot_prefix else raw_table.table
        indexes, notes = find_columns(file, titled_table, _REQUIRED_COLUMNS, _OPTIONAL_COLUMNS)
        if not is_mot_prefix:
            return select_columns(raw_table, indexes, notes), True
    elif len(titles) < len(MOT_COLUMNS):
        raise UserError(f"{file} has {len(titles)} columns and no header. Each line needs {', '.join(MOT_COLUMNS)}.")
    else:
        indexes = {name: index for index, name in enumerate(MOT_COLUMNS)}
        notes = [f"{file.name} has no header, so columns 1 to 6 are read as {', '.join(MOT_COLUMNS)}."]
    numbers = np.stack([parse_numbers(cast_to_strings(file, "", column)) for column in raw_table.table.columns], axis=1)
    numbers = numbers[np.isfinite(numbers[:, indexes["frame"]])]
    trailing_indexes, note = infer_trailing_columns(
        file, numbers[:, indexes["frame"]], numbers[:, indexes["track_id"]], numbers[:, len(MOT_COLUMNS) :]
    )
    return select_columns(raw_table, trailing_indexes | indexes, [*notes, *filter(None, [note])]), has_header


def _parse_labels(cells: Sequence[str]) -> np.ndarray:
    """Return tracks or classes as text. Missing values and negative numbers become empty."""
    labels = {cell: "" if is_missing(cell) or cell[0] in "-−" else normalize_identity(cell) for cell in set(cells)}
    for cell, number in zip(labels, parse_numbers(list(labels)).tolist(), strict=True):
        if 0 <= number < _MAX_NUMBER and number.is_integer():
            labels[cell] = str(int(number))
    return np.array([labels[cell] for cell in cells])


def _parse_corners(table: TextTable, has_header: bool, frame_size: np.ndarray) -> tuple[np.ndarray, str]:
    """Return each row's left, top, right and bottom in pixels, and a note on the format."""
    stated_format = box_columns.get_box_format(table.titles)
    box_format = stated_format or box_columns.CORNER_AND_SIZE
    coordinates = box_columns.parse_coordinates(table.columns, box_format)
    if len(invalid_rows := np.flatnonzero(~(np.abs(coordinates) < _MAX_NUMBER).all(axis=1))):
        text = box_columns.format_box_cells(table.columns, box_format, invalid_rows[0])
        raise UserError(
            f"{table.path}, line {table.row_numbers[invalid_rows[0]]}: the box is {text!r}, but must be four numbers "
            f"without thousands separators: {', '.join(box_format)}."
        )
    unit = "pixels"
    if box_columns.is_normalized(coordinates):
        coordinates, unit = coordinates * np.tile(frame_size, 2), "fractions of the frame"
    if not (has_header and stated_format) and box_columns.is_corner_format(coordinates, frame_size):
        if not has_header:
            raise UserError(
                f"{table.path}: columns 5 and 6 fit the frame as right and bottom, but not as MOT's width and height. "
                "Add a header, such as frame,track,left,top,right,bottom."
            )
        box_format = box_columns.CORNERS
    corners = box_columns.convert_to_corners(coordinates, box_format)
    if (corners[:, 2:] < corners[:, :2]).any(axis=1).mean() > 0.1:
        raise UserError(
            f"{table.path}: read as {', '.join(box_format)}, its boxes have negative sizes. Correct the header."
        )
    return corners, f"Boxes are {', '.join(box_format)} in {unit}."


def _raise_if_invalid(table: TextTable, is_valid: np.ndarray, name: str, constraint: str) -> None:
    """Raise UserError for the first row where `is_valid` is false, naming the column `name` and its `constraint`."""
    if not is_valid.all():
        row = int(is_valid.argmin())
        location = f"{table.path}, line {table.row_numbers[row]}"
        raise UserError(f"{location}: {name} is {table.columns[name][row]!r}, but must be {constraint}.")


def compute_visible_fractions(corners: np.ndarray, width: int, height: int) -> np.ndarray:
    """Estimate the fraction of each box that is inside the frame and not occluded, as [boxes].

    Of two overlapping boxes, the one with the lower bottom edge is in front. Only the largest overlap is subtracted.

    Parameters
    ----------
    corners
        [boxes, 4]: left, top, right and bottom of one frame's boxes, in pixels.
    width, height
        Frame size in pixels.
    """
    clipped = corners.clip(0, [width, height] * 2)
    overlaps = np.minimum(clipped[:, None, 2:], clipped[:, 2:]) - np.maximum(clipped[:, None, :2], clipped[:, :2])
    occluded_areas = (overlaps.clip(0).prod(2) * (corners[:, 3] > corners[:, 3, None])).max(1)
    return ((clipped[:, 2:] - clipped[:, :2]).prod(1) - occluded_areas) / (corners[:, 2:] - corners[:, :2]).prod(
        1
    ).clip(1e-6)
