"""Scan a directory tree for image files, and record the entries that are skipped."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from reidsearch.data.dataset import format_examples
from reidsearch.data.regions import split_region

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif", ".jfif")
_MAX_SUBDIRECTORIES = 20


class ScanResult(NamedTuple):
    """The image paths below a directory, and the entries that were skipped."""

    images: list[str]
    skipped: list[tuple[str, str]]
    """Pairs of the kind of entry, as a plural noun phrase, and its path."""

    def describe_skipped(self, root: Path) -> tuple[str, ...]:
        """Return one note per kind of skipped entry, with example paths relative to `root`."""
        paths_by_kind = defaultdict(list)
        for kind, path in sorted(self.skipped):
            paths_by_kind[kind].append(path.removeprefix(f"{root}/"))
        return tuple(
            f"Skipped {len(paths):,} {kind}: {format_examples(paths)}." for kind, paths in paths_by_kind.items()
        )


def is_image_file(path: Path) -> bool:
    """Return whether `path` is a file with one of the `IMAGE_SUFFIXES`."""
    return path.is_file() and path.name.lower().endswith(IMAGE_SUFFIXES)


def is_system_file(name: str) -> bool:
    """Return whether `name` is a hidden file, or metadata of an operating system or a file server."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def scan_directory(directory: Path) -> ScanResult:
    """Return the sorted image paths below `directory`, and the skipped entries.

    Symbolic links are followed unless they form a cycle. A missing directory gives an empty result.
    """
    result = ScanResult([], [])
    pending: list[tuple[str, str, tuple[str, ...]]] = (
        [(str(directory), _resolve_directory(directory), ())] if directory.is_dir() else []
    )
    while pending:
        parent, real_path, ancestor_paths = pending.pop()
        if any(ancestor.startswith(real_path) for ancestor in ancestor_paths):
            result.skipped.append(("cyclic symbolic links", parent))
            continue
        try:
            entries = [entry for entry in os.scandir(parent) if not is_system_file(entry.name)]
        except OSError:
            result.skipped.append(("unreadable directories", parent))
            continue
        for entry in entries:
            is_dangling = entry.is_symlink() and not os.path.exists(entry.path)  # noqa: PTH110
            if not is_dangling and entry.is_dir():
                child_real_path = _resolve_directory(entry.path) if entry.is_symlink() else f"{real_path}{entry.name}/"
                pending.append((entry.path, child_real_path, (*ancestor_paths, real_path)))
            elif entry.name.lower().endswith(IMAGE_SUFFIXES) and (is_dangling or entry.is_file()):
                result.images.append(entry.path)
            elif is_dangling:
                result.skipped.append(("broken symbolic links", entry.path))
            else:
                suffix = Path(entry.name).suffix.lower() or "no suffix"
                result.skipped.append((f"files of an unsupported type ({suffix})", entry.path))
    result.images.sort()
    return result


def find_images(directory: Path) -> list[str]:
    """Return the sorted paths of the image files at any depth below `directory`."""
    return scan_directory(directory).images


def list_subdirectories(directory: Path, max_count: int | None = _MAX_SUBDIRECTORIES) -> list[Path]:
    """Return the accessible subdirectories of `directory`, sorted.

    With more than `max_count`, they are assumed to be identities, and the result is empty.
    """
    if not os.access(directory, os.R_OK | os.X_OK):
        return []
    children = sorted(
        child
        for child in directory.iterdir()
        if not is_system_file(child.name) and child.is_dir() and os.access(child, os.X_OK)
    )
    return children if max_count is None or len(children) <= max_count else []


def _resolve_directory(directory: str | Path) -> str:
    """Return the real path of `directory`, with a trailing slash."""
    return f"{os.path.realpath(directory).rstrip('/')}/"


def compute_file_stamp(files: Iterable[str]) -> str:
    """Hash the path, size, mtime and ctime of `files`, to detect changes without reading them.

    The ctime is included because, unlike the mtime, it cannot be set back.
    """
    stamp = hashlib.sha256()
    for file in (os.fsencode(split_region(path)[0]) for path in files):
        try:
            status = os.stat(file)  # noqa: PTH116 (a Path for each file is slow)
            stamp.update(b"%b\0%d %d %d" % (file, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except (OSError, ValueError):
            stamp.update(file + b"\0")
    return stamp.hexdigest()
