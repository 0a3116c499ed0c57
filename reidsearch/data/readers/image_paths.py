"""Resolve the image paths in a table, including paths that are not relative to the table's directory."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from reidsearch.data.dataset import format_examples
from reidsearch.data.file_scanner import find_images
from reidsearch.data.readers.file_names import parse_split_name
from reidsearch.data.regions import split_region
from reidsearch.errors import UserError

_SAMPLE_SIZE = 64


def resolve_image_paths(
    table_file: Path, names: Sequence[str], hints: Sequence[tuple[str | None, ...]], root: Path | None = None
) -> tuple[list[str], list[str]]:
    """Return the absolute path of each of `names`, and a note if they are not relative to the table's directory.

    If no sampled name exists relative to that directory, the names are searched for below `root`, and then relative to
    that directory's parent.

    Parameters
    ----------
    table_file
        The manifest or split list that contains `names`.
    names
        Image paths as written in the table.
    hints
        For each name, its identity and split. Among several matches, those in a directory of such a name are preferred.
    root
        Directory to search. Defaults to the table's directory.

    Raises
    ------
    UserError
        If a name remains ambiguous, or if no name is found.
    """
    names = [name.replace("\\", "/") for name in names]
    sample = names[:: max(1, len(names) // _SAMPLE_SIZE)]
    if not names or any(_is_file(_join_path(table_file.parent, name)) for name in sample):
        return [_join_path(table_file.parent, name) for name in names], []
    root = root or table_file.parent
    candidates = _find_candidates(root, names)
    if not any(candidates):
        if not any(_is_file(_join_path(table_file.parent.parent, name)) for name in sample):
            raise UserError(
                f"{table_file}: none of its {len(names):,} images, such as {names[0]}, is in or below {root}. "
                "Move the table beside the images, or give absolute paths."
            )
        note = f"{table_file.name}: its paths are relative to {table_file.parent.parent}."
        return [_join_path(table_file.parent.parent, name) for name in names], [note]
    base_counts = Counter(directory for bases_by_path in candidates for directory in bases_by_path.values())
    matched_count = sum(map(bool, candidates))
    paths = []
    directories: set[str] = set()
    for name, bases_by_path, row_hints in zip(names, candidates, hints, strict=True):
        matches = list(bases_by_path)
        if len(matches) > 1:
            matches = _filter_by_hints(root, matches, row_hints)
            matches = [path for path in matches if base_counts[bases_by_path[path]] == matched_count] or matches
        if len(matches) > 1:
            options = format_examples([os.path.relpath(path, root) for path in matches])
            raise UserError(f"{table_file}: {name} could be any of {options}. Add the directory to each path.")
        paths.append(matches[0] if matches else _join_path(table_file.parent, name))
        directories.update(f"{os.path.relpath(bases_by_path[path], root)}/" for path in matches)
    return paths, [f"{table_file.name}: its images were found in {format_examples(sorted(directories))}."]


def _join_path(directory: Path, name: str) -> str:
    return os.path.normpath(os.path.join(directory, name))  # noqa: PTH118 (a Path for each image is slow)


def _is_file(path: str) -> bool:
    return os.path.isfile(split_region(path)[0])  # noqa: PTH113 (it also accepts invalid names)


def _find_candidates(root: Path, names: Sequence[str]) -> list[dict[str, str]]:
    """For each name, map every matching image below `root` to the base directory that the match implies.

    A name may lack leading directories and its suffix, or have the leading directories of another machine.
    """
    images_by_name = defaultdict(list)
    for path in find_images(root):
        for matched_part in (path, path.rpartition(".")[0]):
            images_by_name[matched_part.rpartition("/")[2]].append((path, matched_part))
    candidates = []
    for name in map(os.path.normpath, names):
        bases_by_path = {}
        for path, matched_part in images_by_name[name.rpartition("/")[2]]:
            if matched_part.endswith(f"/{name}"):
                bases_by_path[path] = matched_part.removesuffix(name)
            elif name.endswith(matched_part.removeprefix(str(root))):
                bases_by_path[path] = str(root)
        candidates.append(bases_by_path)
    return candidates


def _filter_by_hints(root: Path, paths: list[str], hints: tuple[str | None, ...]) -> list[str]:
    """Narrow `paths` to those in a directory named after each hint. A hint that matches no path is ignored."""
    for hint in filter(None, hints):
        directories = {path: path.removeprefix(str(root)).split("/")[:-1] for path in paths}
        paths = [
            path for path in paths if hint in (*directories[path], *map(parse_split_name, directories[path]))
        ] or paths
    return paths
