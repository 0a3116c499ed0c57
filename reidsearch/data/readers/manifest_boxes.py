"""Convert a manifest's bounding boxes to regions of its images."""

from contextlib import suppress

import numpy as np

from reidsearch.data import box_columns
from reidsearch.data.images import UnreadableImageError, read_image_size
from reidsearch.data.regions import Region, split_region
from reidsearch.data.tabular_io import TextTable

_SAMPLE_SIZE = 200
_SIZE_TOLERANCE_PIXELS = 2


def attach_regions(table: TextTable, paths: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Append each row's box to its image path, and return the paths, notes and problems.

    `paths` has one entry per row of `table`. A row without a box keeps its path. No box is applied if the sampled
    images already have their boxes' sizes.
    """
    if not table.titles.keys() & {"box", "left", "center_x"}:
        return paths, [], []
    stated_format = box_columns.get_box_format(table.titles)
    box_format = stated_format or box_columns.CORNER_AND_SIZE
    coordinates = box_columns.parse_coordinates(table.columns, box_format)
    has_numbers = np.isfinite(coordinates).all(axis=1)
    is_normalized = box_columns.is_normalized(coordinates)
    sampled_rows, image_sizes = _sample_image_sizes(paths, np.flatnonzero(has_numbers))
    if sampled_rows and not stated_format:
        limits = np.ones(2) if is_normalized else image_sizes
        if box_columns.is_corner_format(coordinates[sampled_rows], limits):
            box_format = box_columns.CORNERS
    corners = box_columns.convert_to_corners(coordinates, box_format)
    sizes = corners[:, 2:] - corners[:, :2]
    file_name = table.path.name
    if sampled_rows and (np.abs(sizes[sampled_rows] - image_sizes) <= _SIZE_TOLERANCE_PIXELS).all():
        return paths, [f"{file_name}: the boxes are not used, since each image already has its box's size."], []
    is_valid = has_numbers & (sizes > 0).all(axis=1)
    boxes = np.hstack([corners[:, :2], sizes]) * (100 if is_normalized else 1)
    paths, problems, boxless_count = list(paths), [], 0
    for row, (left, top, width, height) in enumerate(boxes.tolist()):
        if is_valid[row]:
            paths[row] = f"{split_region(paths[row])[0]}{Region(left, top, width, height, is_normalized)}"
        elif text := box_columns.format_box_cells(table.columns, box_format, row):
            constraint = f"four numbers ({', '.join(box_format)}) with a positive width and height"
            problems.append(f"{table.format_origin(row)}: the box is {text!r}, but must be {constraint}")
        else:
            boxless_count += 1
    unit = "fractions of the image" if is_normalized else "pixels"
    notes = [f"{file_name}: {is_valid.sum():,} boxes are cropped, read as {', '.join(box_format)} in {unit}."]
    if boxless_count:
        notes.append(f"{file_name}: {boxless_count:,} rows have no box, so their whole images are used.")
    return paths, notes, problems


def _sample_image_sizes(paths: list[str], rows: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Return a sample of `rows` with readable images, and their widths and heights in pixels as [samples, 2]."""
    sizes = {}
    for row in sorted(rows.tolist(), key=paths.__getitem__)[:: max(1, len(rows) // _SAMPLE_SIZE)]:
        with suppress(UnreadableImageError):  # the image check reports it
            sizes[row] = read_image_size(split_region(paths[row])[0])[::-1]
    return list(sizes), np.array(list(sizes.values()))
