"""Content-addressed caches of decoded images, as memory-mapped arrays, and of image checks."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from reidsearch.cache.entries import get_or_build_entry, register_entry, require_intact_entry
from reidsearch.data.contrast import ContrastMode
from reidsearch.data.dataset import serialize_column
from reidsearch.data.images import ImageCheck, check_image, decode_image, map_chunks
from reidsearch.data.regions import split_region
from reidsearch.utils.files import compute_content_key, get_cache_directory, write_text

_HEADER_BYTES = 128
_DECODER_VERSION = 2
"""Increment when `decode_image` returns different pixels, to invalidate older cache entries."""


def compute_digests(paths: pa.ChunkedArray) -> pa.Array:
    """Return a hash of each path's file content and region, or null where the file is unreadable."""
    chunks = map_chunks(_hash_images, paths, "Reading images")
    return pa.chunked_array((pa.array(chunk, pa.string()) for chunk in chunks), pa.string()).combine_chunks()


def _hash_images(paths: list[str]) -> list[str | None]:
    def hash_image(path: str) -> str | None:
        file_path, region = split_region(path)
        try:
            with open(file_path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path for each image doubles the time)
                return hashlib.sha256(file.read() + str(region or "").encode()).hexdigest()[:24]
        except (OSError, ValueError):
            return None

    return list(map(hash_image, paths))


def compute_table_key(table: pa.Table) -> str:
    """Return a cache key for the images of `table`, from its `digest` column in row order."""
    return compute_content_key(serialize_column(table["digest"]))


def decode_to_cache(table: pa.Table, size: tuple[int, int], contrast: ContrastMode = "stretch") -> str:
    """Decode images into a cache entry unless it exists, and return the entry's name for `open_pixels`.

    Parameters
    ----------
    table
        The images, with the columns `path` and `digest`. The array has the same row order.
    size
        Height and width in pixels.
    contrast
        How images of more than 8 bits are converted.
    """

    def decode_chunk(paths: list[str]) -> bytes:
        return b"".join(decode_image(path, size, contrast).data for path in paths)

    name = f"images/{compute_table_key(table)}-{size[0]}x{size[1]}-{contrast}-{_DECODER_VERSION}.npy"
    return _cache_pixels(
        name, (len(table), *size, 3), lambda: map_chunks(decode_chunk, table["path"], "Decoding images")
    )


def concatenate_entries(first: str, second: str) -> str:
    """Return the name of a cache entry with the images of the entry `first`, followed by those of `second`."""
    arrays = open_pixels(first), open_pixels(second)
    shape = sum(map(len, arrays)), *arrays[0].shape[1:]
    name = f"images/{compute_content_key([first, second])}.npy"
    return _cache_pixels(name, shape, lambda: (array.data for array in arrays))


def _cache_pixels(name: str, shape: tuple[int, ...], iter_chunks: Callable[[], Iterable[bytes | memoryview]]) -> str:
    """Write the uint8 array of `shape` to the cache entry `name` unless it exists, and return `name`."""

    def write_array(temporary_path: Path) -> None:
        with temporary_path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
            file.writelines(iter_chunks())

    get_or_build_entry(name, write_array, _HEADER_BYTES + math.prod(shape))
    return name


def check_images(table: pa.Table, contrast: ContrastMode) -> dict[int, ImageCheck]:
    """Run `check_image` with `contrast` on each row of `table`, and return the non-empty results by row index.

    The results are cached only if every image is readable.
    """
    cache_file = get_cache_directory() / "checked" / f"{compute_table_key(table)}-{contrast}-{_DECODER_VERSION}.json"
    with suppress(OSError, ValueError):
        return {int(row): ImageCheck(*fields) for row, fields in json.loads(cache_file.read_bytes()).items()}
    chunks = map_chunks(lambda chunk: [check_image(path, contrast) for path in chunk], table["path"], "Checking images")
    checks = {row: check for row, check in enumerate(chain.from_iterable(chunks)) if any(check)}
    if not any(check.error for check in checks.values()):
        write_text(cache_file, json.dumps(checks))
        register_entry(cache_file)
    return checks


def open_pixels(name: str) -> np.ndarray:
    """Memory-map the cache entry `name` as uint8 [images, height, width, 3].

    The mapping is copy-on-write only because torch requires writable memory.
    """
    return np.load(require_intact_entry(name), mmap_mode="c")
