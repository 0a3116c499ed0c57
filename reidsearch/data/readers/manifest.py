"""Read a manifest: a CSV or Parquet file with one row per image."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from reidsearch.data.column_names import find_column_indexes, find_columns
from reidsearch.data.dataset import TEST_SPLITS, Dataset, ImageRow, build_table
from reidsearch.data.labels import (
    MODALITY_NAMES,
    SPLIT_NAMES,
    is_missing,
    is_unlabelled,
    normalize_identity,
    normalize_whitespace,
)
from reidsearch.data.poses import POSE_NAMES
from reidsearch.data.readers.image_paths import resolve_image_paths
from reidsearch.data.readers.manifest_boxes import attach_regions
from reidsearch.data.readers.predefined_splits import use_validation_as_test
from reidsearch.data.tabular_io import TABLE_SUFFIXES, RawTable, TextTable, read_table, select_columns
from reidsearch.data.times import are_serial_dates, parse_times, strip_midnight
from reidsearch.errors import UserError

_FLAG_VALUES = dict.fromkeys(("true", "1", "1.0", "yes"), "true") | dict.fromkeys(("false", "0", "0.0", "no", ""))
_CATEGORY_VALUES: dict[str, Mapping[str, str | None]] = {
    "split": {**SPLIT_NAMES, "": None},
    "modality": {**MODALITY_NAMES, "": "visible"},
    "pose": POSE_NAMES,
    "is_query": _FLAG_VALUES,
    "is_gallery": _FLAG_VALUES,
}
REQUIRED_COLUMNS = ("path", "identity")
SAVED_COLUMNS = (*REQUIRED_COLUMNS, "camera", "split", "modality", "pose")
"""The leading columns of a saved split."""
_VERSION_1_COLUMNS = (*SAVED_COLUMNS, "track")
_COLUMNS = (*_VERSION_1_COLUMNS, "time", "date", "is_query", "is_gallery", "box", "track_start", "track_end")


def find_manifest(directory: Path) -> Path | None:
    """Return `manifest.csv`, `manifest.parquet` or `manifest.tsv` in `directory`, or None if there is none."""
    files = (directory / f"manifest.{suffix}" for suffix in ("csv", "parquet", "tsv"))
    return next((file for file in files if file.is_file()), None)


def has_only_known_columns(file: Path) -> bool:
    """Return whether `file` is a manifest whose columns are all recognised, so that none is a misnamed identity."""
    if file.suffix.lower() not in TABLE_SUFFIXES:
        return False
    raw_table = read_table(file, ("path",))
    header = raw_table.table.column_names
    if not find_column_indexes("path", header) or find_column_indexes("identity", header):
        return False
    return len(select_manifest_columns(raw_table, ("path",)).columns) == len(header)


def read_manifest(file: Path, required: tuple[str, ...] = REQUIRED_COLUMNS, *, split_version: int = 2) -> Dataset:
    """Read a manifest into a data set. Invalid rows are reported in its `problems`.

    Parameters
    ----------
    file
        A CSV, TSV or Parquet file.
    required
        Columns that the file must have.
    split_version
        `data.split_version`. With 1, boxes and times are not read, and the validation split never becomes the test
        split.

    Raises
    ------
    UserError
        If the file is unreadable, or a column is missing or ambiguous.
    """
    if file.suffix.lower() not in TABLE_SUFFIXES:
        raise UserError(f"{file} is not a manifest. Save it as .csv or .parquet, or give a directory.")
    raw_table = read_table(file, required)
    if split_version == 1:
        return convert_to_dataset(select_manifest_columns(raw_table, required, _VERSION_1_COLUMNS))
    return use_validation_as_test(convert_to_dataset(select_manifest_columns(raw_table, required)))


def select_manifest_columns(
    raw_table: RawTable, required: Sequence[str] = REQUIRED_COLUMNS, names: Sequence[str] = _COLUMNS
) -> TextTable:
    """Return the columns among `names` that `raw_table` has. Raises UserError if it lacks a `required` one."""
    optional = [name for name in names if name not in required]
    return select_columns(raw_table, *find_columns(raw_table.path, raw_table.table, required, optional))


def convert_to_dataset(table: TextTable, default_split: str | None = None, root: Path | None = None) -> Dataset:
    """Convert a manifest's cells to a data set. Invalid rows are reported in its `problems`.

    Parameters
    ----------
    table
        The result of `select_manifest_columns`.
    default_split
        The split of rows that state none.
    root
        Directory in which `resolve_image_paths` searches for images.
    """
    categories, problems = _parse_categorical_columns(table)
    problems |= {row: "path is empty" for row, name in enumerate(table.columns["path"]) if not name}
    identities = list(map(normalize_whitespace, table.get_cells("identity")))
    splits = [split or default_split for split in categories["split"]]
    paths, path_notes = resolve_image_paths(
        table.path, table.columns["path"], list(zip(identities, splits, strict=True)), root
    )
    paths, box_notes, box_problems = attach_regions(table, paths)
    times, time_notes, time_problems = _parse_time_column(table)
    problems |= time_problems
    row_splits = _apply_split_flags(table, splits, categories["is_query"], categories["is_gallery"])
    cameras, tracks = table.get_cells("camera"), table.get_cells("track")
    rows = [
        ImageRow(
            path=paths[row],
            identity=identities[row],
            camera=cameras[row] or None,
            split=split,
            modality=str(categories["modality"][row]),
            pose=categories["pose"][row],
            origin=table.format_origin(row),
            track=None if is_missing(tracks[row]) else normalize_identity(tracks[row]),
            time=None if math.isnan(times[row]) else str(round(times[row], 3)),
        )
        for row in range(len(paths))
        if row not in problems
        for split in row_splits[row]
    ]
    messages = [f"{table.format_origin(row)}: {problem}" for row, problem in sorted(problems.items())]
    if any(row.split for row in rows):
        blank_rows = (row for row in rows if not row.split and not is_unlabelled(row.identity))
        messages += [f"{row.origin}: split is empty, but other rows have one" for row in blank_rows]
    notes = [*table.notes, *path_notes, *box_notes, *time_notes]
    if unflagged_count := row_splits.count(()):
        notes.append(f"{table.path.name}: {unflagged_count:,} rows that are neither query nor gallery are left out.")
    return Dataset(table.path.stem, build_table(rows)).with_messages(notes, [*messages, *box_problems])


def _parse_categorical_columns(table: TextTable) -> tuple[dict[str, list[str | None]], dict[int, str]]:
    """Return the canonical values of the columns that have a fixed vocabulary, and problems by row index."""
    columns, problems = {}, {}
    for name, vocabulary in _CATEGORY_VALUES.items():
        cells = table.get_cells(name)
        keys = {cell: "" if name != "split" and is_missing(cell) else cell.lower() for cell in set(cells)}
        columns[name] = [vocabulary.get(keys[cell]) for cell in cells]
        for row, cell in enumerate(cells):
            if keys[cell] not in vocabulary:
                problems[row] = f"{name} is {cell!r}; use one of {', '.join(filter(None, vocabulary))}"
    return columns, problems


def _parse_time_column(table: TextTable) -> tuple[list[float], list[str], dict[int, str]]:
    """Return each row's time in seconds or NaN, a note on the format, and problems by row index."""
    name = "time" if "time" in table.columns else "date"
    cells, title = strip_midnight(table.get_cells(name)), table.titles.get(name, "")
    if name == "time" and "date" in table.columns and all(":" in cell[:3] or is_missing(cell) for cell in cells):
        dates = strip_midnight(table.columns["date"])
        cells = ["" if is_missing(cell) else f"{date} {cell}" for date, cell in zip(dates, cells, strict=True)]
    if name == "time" and are_serial_dates(cells, title):
        raise UserError(
            f"{table.path}: {title} has values like {max(cells)}, which could be seconds or a spreadsheet's days. "
            "Save the column as dates with times, or rename it to time_s."
        )
    # A number in a date column counts days, or is a date without separators.
    times, time_format = parse_times([cell if name == "time" or ":" in cell else "" for cell in cells], title)
    if not time_format:
        notes = [f"{table.path.name}: {title} is not used, since it contains neither seconds nor a time of day."]
        return times, notes if any(cells) else [], {}
    problems = {
        row: f"{title} is {cell!r}, but other rows have the format: {time_format}"
        for row, cell in enumerate(cells)
        if name == "time" and math.isnan(times[row]) and not is_missing(cell)
    }
    return times, [f"{table.path.name}: the format of {title} is: {time_format}."], problems


def _apply_split_flags(
    table: TextTable, splits: list[str | None], is_query: list[str | None], is_gallery: list[str | None]
) -> list[tuple[str | None, ...]]:
    """Return each row's splits. The flags divide the test rows, or else the validation rows, into query and gallery.

    A row may be both, or neither. Without a split column, the rows that are neither are training rows.
    """
    if not any(is_query) and not any(is_gallery):
        return [(split,) for split in splits]
    flagged_split = "test" if {"test", *TEST_SPLITS} & set(splits) else "validation" if any(splits) else None
    has_both_flags = table.columns.keys() >= {"is_query", "is_gallery"}
    unflagged_roles = () if has_both_flags else ("gallery",) if any(is_query) else ("query",)
    row_splits: list[tuple[str | None, ...]] = []
    for split, *flags in zip(splits, is_query, is_gallery, strict=True):
        roles = tuple(role for role, flag in zip(TEST_SPLITS, flags, strict=True) if flag)
        row_splits.append((split,) if split != flagged_split else roles or (unflagged_roles if split else ("train",)))
    if ("query",) in row_splits or ("gallery",) in row_splits:
        return row_splits
    return [("test",) if roles == TEST_SPLITS else roles for roles in row_splits]
