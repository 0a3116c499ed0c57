"""Read MNIST's idx files, for the toy network. The digits are unpacked into the cache as image files."""

import gzip
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from reidsearch.cache.entries import get_or_build_entry
from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import Dataset, ImageRow, build_table
from reidsearch.errors import UserError
from reidsearch.utils.files import compute_content_key

_MAX_IMAGES_PER_CLASS = 2000


def is_layout(directory: Path) -> bool:
    """Return whether `directory` has an idx file of MNIST images."""
    return any(_find_idx_file(directory, prefix, "images") for prefix in ("train", "t10k"))


def read_dataset(directory: Path, data: DataConfig) -> Dataset:
    """Read MNIST as a closed-set data set. Splits are assigned only if both `train` and `t10k` files exist."""
    splits_by_prefix = {
        prefix: split
        for prefix, split in (("train", "train"), ("t10k", "test"))
        if _find_idx_file(directory, prefix, "images")
    }
    rows = [
        row
        for prefix, split in splits_by_prefix.items()
        for row in _unpack_rows(directory, prefix, split if len(splits_by_prefix) == 2 else None)
    ]
    return Dataset("MNIST", build_table(rows), "all", closed_set=True, real_people=False)


def _unpack_rows(directory: Path, prefix: str, split: str | None) -> list[ImageRow]:
    """Write the first `_MAX_IMAGES_PER_CLASS` images of each digit to the cache, and return their rows."""
    images, labels = _read_idx_array(directory, prefix, "images"), _read_idx_array(directory, prefix, "labels")
    selected_indexes = np.sort(
        np.concatenate([np.flatnonzero(labels == digit)[:_MAX_IMAGES_PER_CLASS] for digit in range(10)])
    )

    def write_images(output_directory: Path) -> None:
        output_directory.mkdir()
        for index in selected_indexes:
            Image.fromarray(images[index]).save(output_directory / f"{index:05}.pgm")

    image_directory = get_or_build_entry(
        f"mnist/{compute_content_key(images.tobytes() + labels.tobytes())}", write_images
    )
    return [
        ImageRow(f"{image_directory}/{index:05}.pgm", str(labels[index]), split=split) for index in selected_indexes
    ]


def _find_idx_file(directory: Path, prefix: str, kind: str) -> Path | None:
    return next((path for path in sorted(directory.glob(f"{prefix}-{kind}?idx?-ubyte*")) if path.is_file()), None)


def _read_idx_array(directory: Path, prefix: str, kind: str) -> np.ndarray:
    if not (file := _find_idx_file(directory, prefix, kind)):
        raise UserError(f"{directory} has no idx file of {prefix}-{kind}.")
    try:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        shape = struct.unpack_from(f">{content[3]}I", content, 4)
        return np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, struct.error) as error:
        raise UserError(f"{file} is not a complete idx file: {error}") from None
