"""Read a directory that is not a benchmark: labels come from the tables beside its images, or else from its tree."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from reidsearch.data.column_names import find_column_indexes, is_generic_identity_title, is_same_partition
from reidsearch.data.dataset import Dataset, format_examples, with_column
from reidsearch.data.file_scanner import find_images, is_system_file, list_subdirectories
from reidsearch.data.readers import directories, manifest, predefined_splits
from reidsearch.data.readers.file_names import parse_split_name
from reidsearch.data.regions import split_region
from reidsearch.data.tabular_io import TABLE_SUFFIXES, TextTable, read_table
from reidsearch.errors import UserError

_PREFERRED_STEM = "metadata"
_SAVED_SPLIT_STEM = re.compile(r"split(-\d+)?")
_MAX_TABLES = 20
"""A directory with more tables is assumed to have one per image, such as a detector's labels, and is skipped."""


def read_directory(directory: Path, unlabelled: bool = False) -> Dataset:
    """Read `directory` from its label tables, its split lists and its tree, in that order of precedence.

    `unlabelled` is passed to `directories.read_dataset`. Raises UserError if the sources conflict, or if none of them
    gives identities.
    """
    files = _list_table_files(directory)
    split_files = list(filter(predefined_splits.get_file_split, files))
    tree_dataset, tree_error = None, None
    try:
        tree_dataset = directories.read_dataset(directory, unlabelled, split_files)
    except directories.UnknownLayoutError as error:
        tree_error = error
    has_identity_directories = tree_dataset is not None and _has_identity_directories(tree_dataset, directory)
    tables, unused_reasons = _read_label_tables(files, tree_dataset, has_identity_directories)
    selected_tables = _select_tables(directory, tables, tree_dataset, has_identity_directories)
    unused_reasons |= {table.path: "give its path to use it" for table in tables if table not in selected_tables}
    list_files = [file for file in split_files if all(file != table.path for table in tables)]
    dataset = tree_dataset
    if selected_tables:
        dataset = _convert_tables(directory, selected_tables)
        if (
            tree_dataset
            and has_identity_directories
            and is_generic_identity_title(selected_tables[0].titles["identity"])
        ):
            _raise_if_directories_disagree(dataset, tree_dataset, selected_tables[0])
        if dataset.table["split"].null_count < len(dataset.table):
            list_files = []
        else:
            dataset = _add_directory_splits(dataset, directory)
        dataset = _add_tree_labels(dataset, tree_dataset) if tree_dataset else dataset
    entries, notes = predefined_splits.read_split_lists(list_files, directory)
    if entries:
        may_relabel = not selected_tables and not has_identity_directories
        dataset = predefined_splits.apply_split_lists(directory.name, dataset, entries, may_relabel)
        unused_reasons = {file: reason for file, reason in unused_reasons.items() if file not in list_files}
    else:
        unused_reasons = dict.fromkeys(list_files, "it lists no validation or test images") | unused_reasons
    notes += [f"{file.name} is not used: {reason}." for file, reason in unused_reasons.items()]
    if dataset is None:
        assert tree_error
        tree_error.args = ("\n  ".join([str(tree_error), *notes]),)
        raise tree_error
    return predefined_splits.use_validation_as_test(dataset.with_messages(notes))


def add_source_notes(dataset: Dataset, directory: Path, table_names: str) -> Dataset:
    """Return `dataset` with notes that name its source, `table_names`, and the unlisted images in `directory`."""
    notes = [f"Read from {table_names}."]
    listed_files = set(_list_image_files(dataset))
    if unlisted_files := [
        path.removeprefix(f"{directory}/") for path in find_images(directory) if path not in listed_files
    ]:
        notes.append(
            f"{len(unlisted_files):,} images are not in {table_names}, and are left out: "
            f"{format_examples(unlisted_files)}."
        )
    return dataset.with_messages(notes)


def _list_image_files(dataset: Dataset) -> list[str]:
    """Return each row's image file, without its region."""
    return [split_region(path)[0] for path in dataset.table["path"].to_pylist()]


def _list_table_files(directory: Path) -> list[Path]:
    """Return the tables in `directory` and one level below it, descending through single-child directories."""
    ancestors = [directory]
    while len(children := list_subdirectories(ancestors[-1])) == 1 and not children[0].is_symlink():
        ancestors += children
    files = []
    for parent in (*ancestors, *children):
        if os.access(parent, os.R_OK):
            names = os.listdir(parent)  # noqa: PTH208
            names = [name for name in names if name.lower().endswith(TABLE_SUFFIXES) and not is_system_file(name)]
            files += [parent / name for name in sorted(names) if len(names) <= _MAX_TABLES]
    return [file for file in files if file.is_file()]


def _has_identity_directories(dataset: Dataset, directory: Path) -> bool:
    """Return whether the identities of `dataset` are names of directories, judged by its first 1,000 rows."""
    labelled_rows = (row for row in dataset.table.slice(0, 1000).to_pylist() if row["identity"])
    return all(f"/{row['identity']}/" in row["path"].removeprefix(str(directory)) for row in labelled_rows)


def _read_label_tables(
    files: Sequence[Path], tree_dataset: Dataset | None, has_identity_directories: bool
) -> tuple[list[TextTable], dict[Path, str]]:
    """Return the tables among `files` that have a path and an identity column, and why some others are not used.

    A table that is unreadable, or has no identity column, is an error if it may be the only source of the identities.
    """
    # File names such as 12_24.jpg may be sequence numbers, which give nearly every image its own identity.
    are_file_names_unreliable = (
        tree_dataset is not None
        and not has_identity_directories
        and 1.5 * len(tree_dataset.table["identity"].unique()) > len(tree_dataset.table)
    )
    tables, unused_reasons = [], {}
    for file in files:
        try:
            raw_table = read_table(file, manifest.REQUIRED_COLUMNS)
            header = raw_table.table.column_names
            if not find_column_indexes("path", header) or _is_generated_table(file, header):
                continue
            if find_column_indexes("identity", header) or (are_file_names_unreliable and len(header) > 1):
                tables.append(manifest.select_manifest_columns(raw_table))
            else:
                unused_reasons[file] = "it has no identity column"
        except UserError as error:
            if file.suffix.lower() == ".txt" or not file.stat().st_size:
                continue
            if file.stem.lower() == _PREFERRED_STEM or not has_identity_directories:
                raise
            unused_reasons[file] = str(error).rstrip(".")
    return tables, unused_reasons


def _is_generated_table(file: Path, header: list[str]) -> bool:
    """Return whether `file`, with `header`, is a saved split, an embeddings file or a table of matches."""
    is_saved_split = bool(_SAVED_SPLIT_STEM.fullmatch(file.stem)) and tuple(header[:6]) == manifest.SAVED_COLUMNS
    return is_saved_split or bool({"embedding", "similarity"} & set(header))


def _get_table_split(table: TextTable) -> str | None:
    """Return the split that the table's file or directory is named after, or None."""
    return predefined_splits.get_file_split(table.path) or parse_split_name(table.path.parent.name)


def _select_tables(
    directory: Path, tables: list[TextTable], tree_dataset: Dataset | None, has_identity_directories: bool
) -> list[TextTable]:
    """Return the one table that labels the images, or one for each split, or none if the tree labels them."""
    preferred = [table for table in tables if table.path.stem.lower() == _PREFERRED_STEM]
    selected_tables = preferred or list(filter(_get_table_split, tables)) or tables
    splits = set(map(_get_table_split, selected_tables))
    if len(selected_tables) > 1 and (None in splits or len(splits) < len(selected_tables)):
        if has_identity_directories:
            return []
        names = format_examples([str(table.path.relative_to(directory)) for table in selected_tables])
        raise UserError(f"{directory} has several tables of identities: {names}. Give the path of the one to use.")
    row_count = sum(len(table.row_numbers) for table in selected_tables)
    is_excerpt = tree_dataset is not None and not preferred and 2 * row_count < len(tree_dataset.table)
    return [] if is_excerpt else selected_tables


def _convert_tables(directory: Path, tables: list[TextTable]) -> Dataset:
    """Concatenate `tables` into one data set. If there are several, each one's name gives its default split."""
    parts = [
        manifest.convert_to_dataset(table, _get_table_split(table) if len(tables) > 1 else None, directory)
        for table in tables
    ]
    dataset = Dataset(directory.name, pa.concat_tables([part.table for part in parts]))
    for part in parts:
        dataset = dataset.with_messages(part.notes, part.problems)
    return add_source_notes(dataset, directory, ", ".join(str(table.path.relative_to(directory)) for table in tables))


def _raise_if_directories_disagree(dataset: Dataset, tree_dataset: Dataset, table: TextTable) -> None:
    """Raise UserError if the table's identity column and the directories group the images differently.

    A generic column such as `label` may hold a species, while the directories name the individuals.
    """
    identities_by_file = _index_column_by_file(tree_dataset, "identity")
    labels = dataset.table["identity"].to_pylist()
    if not is_same_partition(labels, [identities_by_file.get(file) for file in _list_image_files(dataset)]):
        raise UserError(
            f"The identities are either the {len(set(labels)):,} values of {table.titles['identity']} in {table.path}, "
            f"or the {len(set(identities_by_file.values())):,} directories. Rename that column to identity to use it, "
            "or to anything else to use the directories."
        )


def _index_column_by_file(dataset: Dataset, name: str) -> dict[str, str | None]:
    return dict(zip(_list_image_files(dataset), dataset.table[name].to_pylist(), strict=True))


def _add_directory_splits(dataset: Dataset, directory: Path) -> Dataset:
    """Read the splits from directories such as `train/` and `test/`, if every image is in one of several."""
    parents = [file.removeprefix(f"{directory}/").rpartition("/")[0] for file in _list_image_files(dataset)]
    splits = {parent: next(filter(None, map(parse_split_name, parent.split("/"))), None) for parent in set(parents)}
    if None in splits.values() or len(set(splits.values())) < 2:
        return dataset
    table = with_column(dataset.table, "split", [splits[parent] for parent in parents])
    return replace(dataset, table=table).with_messages(["Splits are read from the directories."])


def _add_tree_labels(dataset: Dataset, tree_dataset: Dataset) -> Dataset:
    """Read the cameras and modalities that the table lacks from the names of files and directories."""
    for name, default in (("camera", None), ("modality", "visible")):
        if dataset.table[name].unique().to_pylist() == [default] != tree_dataset.table[name].unique().to_pylist():
            values = list(map(_index_column_by_file(tree_dataset, name).get, _list_image_files(dataset)))
            if all(values):
                dataset = replace(dataset, table=with_column(dataset.table, name, values))
                dataset = dataset.with_messages([f"Each image's {name} is read from its path."])
    return dataset
