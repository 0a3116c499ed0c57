"""Replacing one directory with another, so that a reader or a killed process sees the old one or the new one."""

import ctypes
import os
import sys
from pathlib import Path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
"""The flag of Linux's renameat2, and RENAME_SWAP of macOS's renamex_np."""


def replace_directory(source: Path, target: Path, backup: Path) -> None:
    """Move `source` to `target`, and any existing `target` to `backup`. All three are on one file system.

    After an interruption that left `target` without the new content, the same call completes the move. A file system
    with no atomic exchange, such as NFS, has no `target` between two renames; it never has a mixed one.
    """
    if target.exists():
        if source.exists():
            source.rename(backup)
        if _exchange_paths(backup, target):
            return
        backup.rename(source)
        target.rename(backup)
    source.rename(target)


def _exchange_paths(first: Path, second: Path) -> bool:
    """Swap two paths in one system call, which the standard library does not offer. Return whether it succeeded."""
    if sys.platform not in ("linux", "darwin"):
        return False
    libc, first_name, second_name = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(_AT_FDCWD, first_name, _AT_FDCWD, second_name, _RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(first_name, second_name, _RENAME_EXCHANGE) == 0


def sync_files(directory: Path) -> None:
    """Flush every file under `directory` to the disk, so that a power loss after a rename cannot truncate one."""
    for path in filter(Path.is_file, directory.rglob("*")):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
