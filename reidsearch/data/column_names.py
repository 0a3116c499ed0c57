"""Map a table's column titles to canonical column names."""

import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from reidsearch.data.box_columns import find_box_columns
from reidsearch.data.dataset import format_examples
from reidsearch.data.labels import SPLIT_NAMES
from reidsearch.errors import UserError

_GENERIC_IDENTITY = "label|labelid|name|id"
_SYNONYMS = {
    "path": (
        "(image|img|file|photo|crop|relative|rel|full)(file)?path",
        "(image|img|file)(name|file|filename)?",
        "(photo|picture|crop)(name|file)?",
        "(image|img|photo)id",
    ),
    "identity": (
        "pid|(person|vehicle|animal|individual|identity)id|individual",
        "(person|vehicle|animal|subject|cow|cattle|whale|dog|cat|car|pet)(id|name)?|(individual|identity)name",
        _GENERIC_IDENTITY,
    ),
    "camera": ("cid|cam(era)?s?(ids?|idx|index|no|nr|num|number|name|label)?",),
    "track": ("(track|tracklet|burst|encounter)(id)?", "(sequence|seq)(id)?"),
    "time": (
        "(time|timestamp)(s|sec|secs|seconds|ms|msec|utc)?",
        "datetime(original|utc)?|(capture|captured|taken)(time|at)|seconds",
    ),
    "split": ("(data|dataset)?(splits?|subset|partition)(name)?",),
    "is_query": ("inquery",),
    "is_gallery": ("ingallery",),
    "frame": ("frame(id|idx|index|no|nr|num|number|count)", "fid|imageid"),
    "track_id": (
        "(track|tracker|tracking|tracklet)(id|no|nr|num|number)?|tid",
        "(object|obj|target)id",
        "id|identity|pid|personid",
    ),
    "class": ("(class|cls|category|label)name", "classid|cls|clsid|categoryid", "category|label|labelid", "name|type"),
    "confidence": ("conf|score|(detection|det|track)(conf|confidence|score)", "flag|consider|mark|notignored"),
    "visibility": ("vis|visible|visibilityratio",),
}
"""Regular expressions for each column's alternative titles, in order of preference."""
_SPLIT_FLAG = re.compile(r"(is|in)?(train|training|test|query|gallery)(set|image)?")


def find_column_indexes(name: str, header: Sequence[str]) -> list[int]:
    """Return the indexes of the columns titled `name`, or else of those titled by its best synonym in `header`."""
    titles = list(map(_normalize_title, header))
    for pattern in (_normalize_title(name), *_SYNONYMS.get(name, ())):
        if indexes := [index for index, title in enumerate(titles) if re.fullmatch(pattern, title)]:
            return indexes
    return []


def is_generic_identity_title(title: str) -> bool:
    """Return whether `title`, such as `label`, is read as the identity but could mean something else."""
    return bool(re.fullmatch(_GENERIC_IDENTITY, _normalize_title(title)))


def find_columns(
    file: Path, table: pa.Table, required: Sequence[str], optional: Sequence[str]
) -> tuple[dict[str, int], list[str]]:
    """Return the index of each requested column by its canonical name, and notes on how the columns are interpreted.

    Parameters
    ----------
    file
        The table's path, for messages.
    table
        The table, with its original column titles.
    required, optional
        Canonical column names. `box` requests the columns of `find_box_columns`.

    Raises
    ------
    UserError
        If a `required` column is missing, if two columns match one name, or if an unused column such as `is_train`
        appears to define the split.
    """
    header = [title.strip() for title in table.column_names]
    indexes_by_name: dict[str, int] = {}
    missing_names = []
    for name in (*required, *optional):
        if name == "box":
            indexes = find_box_columns(file, list(map(_normalize_title, header)))
        else:
            indexes = {} if (index := _select_column(file, table, name)) is None else {name: index}
        indexes_by_name |= indexes
        if name in required and not indexes:
            missing_names.append(name)
    if missing_names:
        raise UserError(
            f"{file} has no column {' or '.join(missing_names)}. Its header is {format_examples(header, 12)[:200]!r}."
        )
    unused_titles = [
        title or f"number {index + 1}"
        for index, title in enumerate(header)
        if index not in indexes_by_name.values() and (title or any(table.column(index).to_pylist()))
    ]
    flag_titles = [title for title in unused_titles if _SPLIT_FLAG.fullmatch(_normalize_title(title))]
    if flag_titles and "split" in optional and "split" not in indexes_by_name:
        raise UserError(
            f"{file}: {flag_titles[0]} seems to give the split. Put train, test, query or gallery in `split`."
        )
    interpretations = [
        name if header[index].lower() == name else f"{header[index]} as {name}"
        for name, index in indexes_by_name.items()
    ]
    note = f"{file.name}: columns read: {', '.join(interpretations)}."
    return indexes_by_name, [
        f"{note} Columns that are not used: {', '.join(unused_titles)}." if unused_titles else note
    ]


def _select_column(file: Path, table: pa.Table, name: str) -> int | None:
    """Return the index of the column for `name`, or None if `table` has none."""
    header = table.column_names
    indexes = find_column_indexes(name, header)
    if name == "split" and not indexes:
        indexes = [index for index, column in enumerate(table.columns) if _has_only_split_names(column)]
    if name == "identity" and indexes and is_generic_identity_title(header[indexes[0]]):
        indexes = _filter_generic_identities(table, indexes)
    if len(indexes) > 1:
        titles = " and ".join(header[index].strip() for index in indexes)
        raise UserError(f"{file} has two columns for {name}: {titles}. Rename the correct one to {name}.")
    return indexes[0] if indexes else None


def _filter_generic_identities(table: pa.Table, indexes: list[int]) -> list[int]:
    """Drop an `id` that only numbers the rows, and keep one of several columns that group the rows alike."""
    columns = {index: list(map(str, table.column(index).to_pylist())) for index in indexes}
    is_id = {index: _normalize_title(table.column_names[index]).endswith("id") for index in indexes}
    for index in indexes:
        values = [value for value in columns[index] if value.strip()]
        if is_id[index] and len(set(values)) == len(values):
            del columns[index]
    return [min(columns, key=is_id.__getitem__)] if columns and is_same_partition(*columns.values()) else list(columns)


def is_same_partition(*labelings: Sequence[object]) -> bool:
    """Return whether equally long `labelings` group their rows alike, whatever the groups are called."""
    return {len(set(labels)) for labels in labelings} == {len(set(zip(*labelings, strict=True)))}


def _normalize_title(title: str) -> str:
    return re.sub(r"[\W_]", "", title.lower())


def _has_only_split_names(column: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        return False
    words = {str(word).strip().lower() for word in column.unique()[: len(SPLIT_NAMES) + 2].to_pylist()} - {""}
    return len(words) > 1 and words <= SPLIT_NAMES.keys()
