"""Cache entries: built once under a lock, checked by file size, and leased while in use."""

import errno
import glob
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock

from reidsearch.cache import eviction
from reidsearch.utils.files import (
    DiskFullError,
    compute_content_key,
    explain_full_disk,
    format_bytes,
    get_cache_directory,
    measure_file_sizes,
    write_text,
)


def get_or_build_entry(name: str, build: Callable[[Path], object], size: int | None = None) -> Path:
    """Return the path of a cache entry, building it if it is missing or truncated. Concurrent callers share a build.

    Parameters
    ----------
    name
        The entry's path relative to the cache directory.
    build
        Writes the entry, a file or a directory, to the temporary path that it is passed.
    size
        The expected size in bytes. If the disk has less free space, DiskFullError is raised before building.
    """
    path = get_cache_directory() / name
    if is_entry_intact(name):
        return path
    partial_path = path.with_name(
        f"partial-{uuid.uuid4().hex[:8]}-{path.name}"
    )  # libraries cache connections by file name
    with explain_full_disk(path, partial_path, size):
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if is_entry_intact(name):
                return path
            for stale_path in (path, *path.parent.glob(f"partial-????????-{glob.escape(path.name)}")):
                eviction.remove_path(stale_path)  # the damaged entry, and partial output of killed processes
            eviction.trim_cache(get_cache_directory(), eviction.get_size_limit() - (size or 0))
            if size is not None and size > shutil.disk_usage(path.parent).free:
                raise DiskFullError(path, format_bytes(size))
            try:
                with explain_full_disk(path, partial_path, size):
                    build(partial_path)
                    write_text(Path(f"{path}.sizes"), json.dumps(measure_file_sizes(partial_path)))
                eviction.touch_entry(path)
                partial_path.replace(path)
            finally:
                eviction.remove_path(partial_path)
    return path


def register_entry(path: Path) -> None:
    """Register `path`, which was written into the cache directly, so that it counts towards the size limit."""
    write_text(Path(f"{path}.sizes"), json.dumps(measure_file_sizes(path)))
    eviction.touch_entry(path)
    eviction.trim_cache(get_cache_directory(), eviction.get_size_limit())


def acquire_leases(names: Iterable[str]) -> list[eviction.CacheLease]:
    """Return a lease on each of the entries `names`. An entry is not evicted while its lease is referenced."""
    return [eviction.CacheLease(get_cache_directory() / name) for name in names]


def is_entry_intact(name: str) -> bool:
    """Return whether each file of the entry `name` has the size that it was built with, and mark the entry as used."""
    eviction.touch_entry(path := get_cache_directory() / name)
    try:
        expected_sizes = json.loads(Path(f"{path}.sizes").read_bytes())
        actual_sizes = {suffix: os.stat(f"{path}{suffix}").st_size for suffix in expected_sizes}  # noqa: PTH116 (pathlib is slow here)
        return path.exists() and actual_sizes == expected_sizes
    except (OSError, ValueError):
        return False


def require_intact_entry(name: str) -> Path:
    """Return the path of the entry `name`, for a reader that cannot rebuild it.

    Raise OSError if it is damaged, because that is an infrastructure error and not a result of the config.
    """
    path = get_cache_directory() / name
    if not is_entry_intact(name):
        raise OSError(errno.EIO, f"The cache entry {path} is missing or truncated. Run again to rebuild it.")
    return path


def copy_to_cache(source: Path, suffix: str | None = None) -> str:
    """Copy the file `source` into the cache, from which it is staged to workers, and return the entry's name.

    The name is the content key, followed by `suffix` or else by the suffix of `source`.
    """
    content = source.read_bytes()
    name = f"files/{compute_content_key(content)}{suffix or source.suffix}"
    get_or_build_entry(name, lambda partial_path: partial_path.write_bytes(content), len(content))
    return name
