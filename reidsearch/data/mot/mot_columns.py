"""Infer the meaning of the untitled columns after a MOT line's box from their values, since trackers differ."""

from pathlib import Path

import numpy as np

from reidsearch.errors import UserError

MOT_COLUMNS = ("frame", "track_id", "left", "top", "width", "height")
_MAX_CLASSES = 100


def infer_trailing_columns(
    file: Path, frame: np.ndarray, track: np.ndarray, values: np.ndarray
) -> tuple[dict[str, int], str]:
    """Return the column indexes of `confidence`, `class` and `visibility`, and a note that describes every column.

    Parameters
    ----------
    file
        The track file, for error messages.
    frame, track
        [rows]: each row's frame number and track ID.
    values
        [rows, columns]: the numbers from the seventh column on, NaN where a cell has none.

    Raises
    ------
    UserError
        If the seventh column could be either MOT's ignore flag or a class.
    """
    column_count = int(np.flatnonzero(np.isfinite(values).any(axis=0)).max(initial=-1)) + 1
    if not column_count:
        return {}, ""
    if (is_complete := np.isfinite(values[:, :column_count]).all(axis=1)).any():
        frame, track, values = frame[is_complete], track[is_complete], values[is_complete]
    columns = list(values.T[:column_count])
    names: list[str | None] = [None] * column_count
    is_flag = set(np.unique(columns[0])) <= {0, 1} and columns[0].any()
    if is_flag and column_count == 1 and not columns[0].all() and _is_constant_per_track(columns[0], track):
        raise UserError(
            f"{file}: column 7 has 0 or 1 for each track, and could be a class or a flag whose 0 means ignored. "
            "Add a header that ends in class or in flag, such as frame,track,left,top,width,height,class."
        )
    precedes_confidence = column_count == 2 and _is_fraction(columns[1])
    if _is_class(columns[0]) and (precedes_confidence or (not is_flag and _is_constant_per_track(columns[0], track))):
        names[0] = "class"
        if column_count > 1 and _is_fraction(columns[1]):
            names[1] = "confidence"
    else:
        names[0] = "confidence"
        has_world_coordinates = column_count > 3 and not (values[:, 2:column_count] == -1).all()
        if column_count > 1 and not has_world_coordinates and _is_class(columns[1]):
            names[1] = "class"
        if column_count == 3 and _is_visibility(columns[2], frame, is_flag):
            names[2] = "visibility"
    descriptions = {"confidence": "a flag (0 is ignored)" if is_flag else "confidence", None: "not used"}
    first_index = len(MOT_COLUMNS)
    interpretations = [
        f"{number}: {descriptions.get(name, name)}" for number, name in enumerate(names, first_index + 1)
    ]
    indexes = {name: index for index, name in enumerate(names, first_index) if name}
    return indexes, f"By their values, the further columns are {'; '.join(interpretations)}."


def _is_fraction(column: np.ndarray) -> bool:
    return bool(((column >= 0) & (column <= 1)).all() and (column != column.round()).any())


def _is_class(column: np.ndarray) -> bool:
    return bool(((column >= 0) & (column == column.round())).all() and len(np.unique(column)) <= _MAX_CLASSES)


def _count_distinct_pairs(first: np.ndarray, second: np.ndarray) -> int:
    return len(np.unique(np.stack([first, second], axis=1), axis=0))


def _is_constant_per_track(column: np.ndarray, track: np.ndarray) -> bool:
    """Return whether `column` has at most 1.5 values per track on average, since a detector's class may vary."""
    return _count_distinct_pairs(track, column) <= 1.5 * len(np.unique(track))


def _is_visibility(column: np.ndarray, frame: np.ndarray, follows_flag: bool) -> bool:
    """Return whether `column` holds visible fractions.

    A column of only 0 and 1 may instead be a detection index, which never repeats within a frame.
    """
    is_binary = set(np.unique(column)) == {0, 1}
    return _is_fraction(column) or (is_binary and follows_flag and _count_distinct_pairs(frame, column) < len(column))
