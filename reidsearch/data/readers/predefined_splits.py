"""Splits that come with a data set: list files such as `val.txt`, and a validation split without a test split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reidsearch.data.column_names import is_same_partition
from reidsearch.data.dataset import TEST_SPLITS, Dataset, ImageRow, build_table, format_examples, with_column
from reidsearch.data.file_scanner import IMAGE_SUFFIXES
from reidsearch.data.readers.file_names import parse_split_name
from reidsearch.data.readers.image_paths import resolve_image_paths
from reidsearch.data.readers.list_files import read_list_text
from reidsearch.data.regions import split_region
from reidsearch.errors import UserError

_IGNORED_WORDS = re.compile(r"(?<![a-z])(lists?|names?|files?|labels?|meta(data)?|annotations?)(?![a-z])")
_LIST_LINE = re.compile(
    rf'"?(.+?(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))"?(?:[\s,;]+([^\s,;]+).*|[\s,;]*)', re.IGNORECASE
)


class ListEntry(NamedTuple):
    """One line of a split list. `label` is its second field, or empty."""

    path: str
    label: str
    split: str
    origin: str


def get_file_split(file: Path) -> str | None:
    """Return the split that a file such as `val.txt` or `train_labels.csv` is named after."""
    return parse_split_name(_IGNORED_WORDS.sub("", file.stem.lower()).strip(" _-"))


def use_validation_as_test(dataset: Dataset) -> Dataset:
    """Return `dataset` with its validation split relabelled as test, if train is its only other split."""
    splits = dataset.table["split"]
    if set(splits.unique().drop_null().to_pylist()) != {"train", "validation"}:
        return dataset
    table = with_column(
        dataset.table, "split", ["test" if split == "validation" else split for split in splits.to_pylist()]
    )
    note = "There is no test split, so the validation split is used as one. Trials are scored on part of train."
    return replace(dataset, table=table).with_messages([note])


def read_split_lists(files: Sequence[Path], root: Path) -> tuple[list[ListEntry], list[str]]:
    """Read those `files` that are named after a split and list images below `root`. Return their entries, and notes.

    A training list alone defines no split, so it gives no entries. Raises UserError if a line is invalid, or if two
    files list one split.
    """
    lists_by_split: dict[str, tuple[Path, list[tuple[int, str]]]] = {}
    for file in files:
        if file.suffix.lower() == ".parquet" or not (split := get_file_split(file)):
            continue
        lines = [
            (line_number, line.strip())
            for line_number, line in enumerate(read_list_text(file).splitlines(), 1)
            if line.strip()
        ]
        # The first line may be a header.
        lines = lines[1:] if lines and not _LIST_LINE.fullmatch(lines[0][1]) else lines
        if not any(_LIST_LINE.fullmatch(line) for _, line in lines):
            continue
        if split in lists_by_split:
            raise UserError(f"{lists_by_split[split][0]} and {file} both list the {split} split. Remove one.")
        lists_by_split[split] = file, lines
    if lists_by_split.keys() <= {"train"}:
        return [], []
    entries, notes = (
        [],
        [f"The splits follow the lists in {', '.join(file.name for file, _ in lists_by_split.values())}."],
    )
    for split, (file, lines) in lists_by_split.items():
        matches = []
        for line_number, line in lines:
            if not (match := _LIST_LINE.fullmatch(line)):
                raise UserError(f"{file}, row {line_number}: expected an image's file name, got {line[:80]!r}.")
            matches.append(match)
        paths, path_notes = resolve_image_paths(file, [match[1] for match in matches], [(split,)] * len(lines), root)
        notes += path_notes
        entries += [
            ListEntry(path, match[2] or "", split, f"{file.name}, row {line_number}")
            for path, match, (line_number, _) in zip(paths, matches, lines, strict=True)
        ]
    return entries, notes


def apply_split_lists(
    name: str, dataset: Dataset | None, entries: Sequence[ListEntry], may_relabel: bool
) -> Dataset | None:
    """Return `dataset` with the splits of `entries`, or None if neither of them gives identities.

    Parameters
    ----------
    name
        Name of the result if it is built from `entries` alone.
    dataset
        The images as labelled by a table or by the directory tree, or None.
    entries
        The lines of all split lists.
    may_relabel
        Whether labels in `entries` replace the identities of `dataset` when the two disagree.
    """
    if (
        may_relabel
        and all(entry.label for entry in entries)
        and not (dataset and _is_consistent_with_labels(dataset, entries))
    ):
        rows = (ImageRow(entry.path, entry.label, split=entry.split, origin=entry.origin) for entry in entries)
        note = "Each line is read as a path and an identity. To have more fields read, add a header that names them."
        return Dataset(name, build_table(rows), notes=(note,))
    return dataset and _assign_splits(dataset, entries)


def _is_consistent_with_labels(dataset: Dataset, entries: Sequence[ListEntry]) -> bool:
    """Return whether the identities of `dataset` group the images as the labels of `entries` do, within each list."""
    identities = dict(zip(dataset.table["path"].to_pylist(), dataset.table["identity"].to_pylist(), strict=True))
    return is_same_partition(
        [(entry.split, entry.label) for entry in entries],
        [(entry.split, identities.get(entry.path)) for entry in entries],
    )


def _assign_splits(dataset: Dataset, entries: Sequence[ListEntry]) -> Dataset:
    """Give each row of `dataset` the split of every entry that lists its file, keeping the order of the rows.

    An unlisted row keeps its split, which defaults to train. It is dropped if that split has a list.
    """
    splits_by_path = defaultdict(set)
    for entry in entries:
        splits_by_path[entry.path].add(entry.split)
    listed_splits = {entry.split for entry in entries}
    files = [split_region(path)[0] for path in dataset.table["path"].to_pylist()]
    rows, splits, unlisted_names = [], [], []
    for row, (file, row_split) in enumerate(zip(files, dataset.table["split"].to_pylist(), strict=True)):
        row_splits = splits_by_path.get(file) or {row_split or "train"} - listed_splits
        if row_split in TEST_SPLITS and row_splits == {"test"}:
            row_splits = {row_split}
        rows += [row] * len(row_splits)
        splits += sorted(row_splits)
        if not row_splits:
            unlisted_names.append(Path(file).name)
    known_files = set(files)
    problems = [
        f"{entry.origin}: {entry.path}: not among the labelled images"
        for entry in entries
        if entry.path not in known_files
    ]
    notes = (
        [f"{len(unlisted_names):,} images are in no list, and are left out: {format_examples(unlisted_names)}."]
        if unlisted_names
        else []
    )
    table = with_column(dataset.table.take(np.array(rows, np.int64)), "split", splits)
    return replace(dataset, table=table).with_messages(notes, problems)
