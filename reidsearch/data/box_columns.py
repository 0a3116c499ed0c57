"""Identify a table's bounding-box columns and their coordinate format, and parse them."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from reidsearch.data.labels import is_missing, parse_number, parse_numbers
from reidsearch.errors import UserError

CORNERS = ("left", "top", "right", "bottom")
CORNER_AND_SIZE = ("left", "top", "width", "height")
CENTER_AND_SIZE = ("center_x", "center_y", "width", "height")

_PREFIX = "(boundingbox|bbox|box|bb|rect)"
_SUFFIX = "(px|pixels?|n|norm|normali[sz]ed|rel)?"
_COORDINATE_PATTERNS = {
    "left": "left|xmin|minx|x0|xtl|tlx|xleft|topleftx|x1|x",
    "top": "top|ymin|miny|y0|ytl|tly|ytop|toplefty|y1|y",
    "right": "right|xmax|maxx|xbr|brx|xright|bottomrightx|x2|x1",
    "bottom": "bottom|ymax|maxy|ybr|bry|ybottom|bottomrighty|y2|y1",
    "center_x": "xcenter|xcentre|centerx|centrex|xc|cx|xmid",
    "center_y": "ycenter|ycentre|centery|centrey|yc|cy|ymid",
    "width": "w|width",
    "height": "h|height",
}
"""Alternatives in order of preference: `x1` is the left edge beside `x2`, and the right edge beside `x0`."""
_CELL_FORMATS = {
    "xyxy|ltrb|tlbr|x1y1x2y2": CORNERS,
    "xywh|ltwh|tlwh": CORNER_AND_SIZE,
    "cxcywh|xcycwh": CENTER_AND_SIZE,
}
_MAX_NORMALIZED = 1.5
"""A normalised box may extend beyond its image."""
_MAX_OVERFLOW_FRACTION = 0.25


def find_box_columns(file: Path, titles: Sequence[str]) -> dict[str, int]:
    """Return the index of each of four coordinate columns, or of the one column `box`, or an empty dict.

    `titles` are the lower-case, alphanumeric column titles. Raises UserError, naming `file`, if exactly one
    coordinate is missing.
    """
    indexes: dict[str, int] = {}
    for name, pattern in _COORDINATE_PATTERNS.items():
        matches = (
            index
            for prefix in (_PREFIX, "")  # beside `bbox_width`, `width` is the image's
            for alternative in pattern.split("|")
            for index, title in enumerate(titles)
            if index not in indexes.values() and re.fullmatch(f"{prefix}{alternative}{_SUFFIX}", title)
        )
        if (index := next(matches, None)) is not None:
            indexes[name] = index
    box_format = max((CORNERS, CORNER_AND_SIZE, CENTER_AND_SIZE), key=lambda names: len(indexes.keys() & names))
    missing = [name for name in box_format if name not in indexes]
    if not missing:
        return {name: indexes[name] for name in box_format}
    formats = "|".join(_CELL_FORMATS)
    for index, title in enumerate(titles):
        if re.fullmatch(f"{_PREFIX}({formats})?{_SUFFIX}|({formats}){_SUFFIX}", title):
            return {"box": index}
    if len(missing) == 1:
        present = ", ".join(name for name in box_format if name in indexes)
        raise UserError(f"{file} has columns for a box's {present}, but none for its {missing[0]}. Add or rename it.")
    return {}


def get_box_format(titles: Mapping[str, str]) -> tuple[str, ...] | None:
    """Return the coordinate format that the titles state, or None for a plain `bbox` column.

    `titles` maps the names from `find_box_columns` to the file's column titles.
    """
    if "box" not in titles:
        return next(names for names in (CORNERS, CORNER_AND_SIZE, CENTER_AND_SIZE) if titles.keys() >= set(names))
    title = re.sub(r"[\W_]", "", titles["box"].lower())
    return next((names for pattern, names in _CELL_FORMATS.items() if re.search(pattern, title)), None)


def parse_coordinates(columns: Mapping[str, Sequence[str]], box_format: Sequence[str]) -> np.ndarray:
    """Return each row's four numbers as float [rows, 4], in the order of `box_format`. Invalid numbers are NaN."""
    if "box" in columns:
        return np.array([_parse_box_cell(cell) for cell in columns["box"]]).reshape(-1, 4)
    return np.stack([parse_numbers(columns[name]) for name in box_format], axis=1)


def format_box_cells(columns: Mapping[str, Sequence[str]], box_format: Sequence[str], row: int) -> str:
    """Return the text of one row's box, for an error message. It is empty if the row has no box."""
    cells = [columns[name][row] for name in (["box"] if "box" in columns else box_format)]
    return "" if all(is_missing(cell.strip("[]() ")) for cell in cells) else ", ".join(cells)


def _parse_box_cell(cell: str) -> Sequence[float]:
    """Parse four numbers from the text of a list, a tuple or a NumPy array. Any other count gives four NaNs."""
    parts = re.sub(r"[\w.]*\(|[)\[\],;]", " ", cell).split()
    return list(map(parse_number, parts)) if len(parts) == 4 else [math.nan] * 4


def convert_to_corners(coordinates: np.ndarray, box_format: Sequence[str]) -> np.ndarray:
    """Convert [rows, 4] `coordinates` in `box_format` to left, top, right and bottom."""
    if box_format == CORNERS:
        return coordinates
    sizes = coordinates[:, 2:]
    top_left = coordinates[:, :2] - (sizes / 2 if box_format == CENTER_AND_SIZE else 0)
    return np.hstack([top_left, top_left + sizes])


def is_normalized(coordinates: np.ndarray) -> bool:
    """Return whether [rows, 4] `coordinates` are fractions of the image's sides instead of pixels."""
    return bool(np.nanmax(coordinates, initial=0) <= _MAX_NORMALIZED)


def is_corner_format(coordinates: np.ndarray, image_sizes: np.ndarray) -> bool:
    """Return whether the boxes are all valid as corners, but often exceed the image as left, top and size.

    `coordinates` is [rows, 4]. `image_sizes` is [rows, 2] or [2]: width and height, in the unit of `coordinates`.
    """
    limits = 1.02 * image_sizes
    are_valid_corners = (coordinates[:, 2:] > coordinates[:, :2]) & (coordinates[:, 2:] <= limits)
    overflows = (coordinates[:, :2] + coordinates[:, 2:] > limits).any(axis=1)
    return bool(are_valid_corners.all() and overflows.mean() > _MAX_OVERFLOW_FRACTION)
