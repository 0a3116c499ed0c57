"""Atomic writes, content keys, and the location of the cache."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def get_cache_directory() -> Path:
    """Return $REIDSEARCH_CACHE, or else reidsearch in the user's cache directory."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reidsearch"
    return Path(os.environ.get("REIDSEARCH_CACHE") or default).absolute()


def compute_content_key(value: Any) -> str:
    """Return 24 hex digits of the SHA-256 of `value`, which is bytes or is serialisable as JSON."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:24]


@contextmanager
def write_atomically(path: Path, size: int | None = None) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds. `size`, in bytes, is for DiskFullError."""
    partial_path = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        with explain_full_disk(path, partial_path, size):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial_path
            partial_path.replace(path)
    finally:
        if partial_path.exists():
            partial_path.unlink()


def write_bytes(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically, creating its parent directories."""
    with write_atomically(path, len(data)) as partial_path:
        partial_path.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically in UTF-8, with surrogates escaped."""
    write_bytes(path, text.encode(errors="backslashreplace"))


class DiskFullError(OSError):
    """There is no space to write `path`. `needed` is the required size as text. It is pickled as a plain OSError."""

    def __init__(self, path: Path, needed: str) -> None:
        free_bytes = shutil.disk_usage(next(parent for parent in path.absolute().parents if parent.exists())).free
        remedy = (
            "set REIDSEARCH_CACHE to another disk"
            if path.is_relative_to(get_cache_directory())
            else "write to another disk"
        )
        message = f"No space left for {path}: it needs {needed}, and {format_bytes(free_bytes)} is free."
        super().__init__(errno.ENOSPC, f"{message} Free some space, or {remedy}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return OSError, self.args


@contextmanager
def explain_full_disk(path: Path, partial_path: Path, size: int | None) -> Iterator[None]:
    """Raise a full-disk error as DiskFullError: `path` needs `size` bytes, or else more than `partial_path` has."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or isinstance(error, DiskFullError):
            raise
        needed = (
            f"more than {format_bytes(sum(measure_file_sizes(partial_path).values()))}"
            if size is None
            else format_bytes(size)
        )
        raise DiskFullError(path, needed) from None


def measure_file_sizes(path: Path) -> dict[str, int]:
    """Return the size in bytes of the file `path` or of each file below it, keyed by the text after `path`."""
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return {str(file).removeprefix(str(path)): file.stat().st_size for file in files}


def to_sqlite_url(file: Path) -> str:
    """Return SQLAlchemy's URL for the SQLite database `file`, with the characters that it would parse escaped."""
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")


def format_bytes(size: int) -> str:
    """Return `size`, in bytes, with a decimal unit, such as 1.5 GB."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size} bytes"
