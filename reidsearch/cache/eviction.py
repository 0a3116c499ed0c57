"""Least-recently-used eviction of the cache entries that no process has leased.

Each entry has a size record, ENTRY.sizes. Its modification time is the entry's last use, and a shared lock on it is a
lease. Apart from obsolete cache files, nothing without a size record is removed, so the directory can hold other data.
"""

import fcntl
import json
import os
import re
import shutil
import weakref
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from reidsearch.errors import UserError
from reidsearch.migrations.cache import list_obsolete_files

DEFAULT_LIMIT = "50GB"
_UNIT_BYTES = {"": 1e9, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


class CacheEntry(NamedTuple):
    """A cache entry, with its last use as a Unix time and its size in bytes."""

    last_used: float
    size: int
    path: Path


class CacheLease:
    """A shared lock that prevents every process from evicting the entry at `path`, until it is garbage-collected."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with suppress(OSError):  # the entry is missing, or the cache is read-only
            weakref.finalize(self, os.close, descriptor := os.open(f"{path}.sizes", os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.utime(descriptor)


recent_leases: deque[CacheLease] = deque(maxlen=8)
"""Leases on the entries that this process used last, which it may be about to open."""


def touch_entry(path: Path) -> None:
    """Mark the entry at `path` as used, and lease it for as long as it is among this process's most recent entries."""
    new_lease = CacheLease(path)
    for old_lease in [lease for lease in list(recent_leases) if lease.path == path]:
        with suppress(ValueError):
            recent_leases.remove(old_lease)
    recent_leases.append(new_lease)


def get_size_limit() -> int:
    """Return the cache's size limit in bytes. Raise UserError if REIDSEARCH_CACHE_LIMIT is not a size."""
    text = os.environ.get("REIDSEARCH_CACHE_LIMIT") or DEFAULT_LIMIT
    if not (match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])i?b?)?\s*", text.lower())):
        raise UserError(f"REIDSEARCH_CACHE_LIMIT is {text!r}, but must be a size such as 20GB or 500MB.")
    return int(float(match[1]) * _UNIT_BYTES[match[2] or ""])


def list_entries(root: Path) -> list[CacheEntry]:
    """Return the entries of the cache directory `root`, least recently used first."""
    entries = []
    for size_record in (*root.glob("*.sizes"), *root.glob("*/*.sizes")):
        with suppress(OSError, ValueError, TypeError, AttributeError):  # just evicted, or another program's file
            size = sum(json.loads(size_record.read_bytes()).values())
            entries.append(CacheEntry(size_record.stat().st_mtime, size, size_record.with_suffix("")))
    entries += [CacheEntry(0, file.stat().st_size, file) for file in list_obsolete_files(root)]
    return sorted(entries)


def trim_cache(root: Path, max_bytes: int) -> None:
    """Evict entries until the cache in `root` holds at most `max_bytes`. Leased and locked entries remain."""
    entries = list_entries(root)
    excess_bytes = sum(entry.size for entry in entries) - max_bytes
    for entry in entries:
        if excess_bytes > 0 or max_bytes <= 0:
            with suppress(OSError):  # it is leased, or being built
                _evict_entry(entry.path)
                excess_bytes -= entry.size


def _evict_entry(path: Path) -> None:
    with FileLock(f"{path}.lock", timeout=0), Path(f"{path}.sizes").open("a") as size_record:
        fcntl.flock(size_record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        remove_path(path)
        remove_path(Path(size_record.name))


def remove_path(path: Path) -> None:
    """Delete the file or directory tree at `path`, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
