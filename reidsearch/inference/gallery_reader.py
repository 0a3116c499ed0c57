"""Read a gallery's images and identities. Unlike training data, it may have one identity, or one file for each."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import Dataset, ImageRow, build_table, format_examples, with_column
from reidsearch.data.file_scanner import is_image_file, scan_directory
from reidsearch.data.labels import normalize_whitespace
from reidsearch.data.readers import directories, read_data_source
from reidsearch.data.readers.file_names import parse_file_name
from reidsearch.errors import UserError

_NUMBERED_STEM = re.compile(r"(?P<prefix>.+?)[ _-]+\(?(?P<number>\d+)\)?")
_GENERIC_DIRECTORY_NAMES = ("images", "imgs", "photos", "crops", "gallery")
_MIN_UNAMBIGUOUS_PREFIXES = 5
"""With this many shared prefixes, they are read as identities and not as categories such as species."""


def read_gallery(path: Path, data: DataConfig) -> Dataset:
    """List the images at `path`, which is a directory, a manifest or one image file, with the options in `data`.

    Camera labels are dropped, since matching does not use them. Raises UserError if file names are ambiguous labels.
    """
    if is_image_file(path):
        return Dataset(path.name, build_table([ImageRow(str(path), path.stem)]))
    data = data.model_copy(update={"path": str(path), "split_version": 2})
    dataset = _read_directory(path, data) if path.is_dir() else read_data_source(data)
    return replace(dataset, table=with_column(dataset.table, "camera", pa.nulls(len(dataset.table), pa.string())))


def _read_directory(directory: Path, data: DataConfig) -> Dataset:
    """Read a gallery directory. Images with one parent are labelled by a table, or else by file or directory name."""
    tree = scan_directory(directory)
    images = [Path(image) for image in tree.images]
    if len({image.parent for image in images}) != 1:
        return read_data_source(data)
    try:
        dataset = read_data_source(data)
    except directories.UnknownLayoutError:
        parent = images[0].parent
        is_identity_directory = parent != directory and parent.name.lower() not in _GENERIC_DIRECTORY_NAMES
    else:
        if not dataset.table["origin"].null_count or not dataset.table["split"].null_count:
            return dataset
        is_identity_directory = False
    identities = [parent.name] * len(images) if is_identity_directory else _parse_file_names(images)
    rows = (
        ImageRow(str(image), normalize_whitespace(identity)) for image, identity in zip(images, identities, strict=True)
    )
    note = f"Read {images[0].relative_to(directory)} as the identity {identities[0]}."
    return Dataset(directory.name, build_table(rows), notes=(note, *tree.describe_skipped(directory)))


def _parse_file_names(images: list[Path]) -> list[str]:
    """Return each file's identity. A trailing number is either a photo's index (anna_1) or an identifier (cow_12)."""
    identities: list[str] = []
    numbers_by_prefix: dict[str, list[int]] = defaultdict(list)
    for image in images:
        labels = parse_file_name(image.name)
        if labels.identity and labels.camera:
            identities.append(labels.identity)
        elif match := _NUMBERED_STEM.fullmatch(image.stem):
            identities.append(match["prefix"])
            numbers_by_prefix[match["prefix"]].append(int(match["number"]))
        else:
            identities.append(image.stem)
            numbers_by_prefix[image.stem].append(1)
    # A prefix that has a digit, as in cow_12_1, already contains the identifier.
    shared_prefixes = [
        prefix for prefix in numbers_by_prefix if len(numbers_by_prefix[prefix]) > 1 and not re.search(r"\d", prefix)
    ]
    starts_at_one = [min(numbers_by_prefix[prefix]) <= 1 for prefix in shared_prefixes]
    stems = [image.stem for image in images]
    if len(set(identities)) == 1 and shared_prefixes and shared_prefixes[0] not in stems:
        if not starts_at_one[0]:
            return stems
    elif 2 * sum(starts_at_one) >= len(shared_prefixes) or len(shared_prefixes) >= _MIN_UNAMBIGUOUS_PREFIXES:
        return identities
    raise UserError(
        f"The file names in {images[0].parent} are ambiguous. The identities are either "
        f"{format_examples(sorted(set(identities)))} (the number counts photos), or {format_examples(stems)} "
        "(the number is part of the name). "
        "Use a directory for each identity, or a CSV manifest with the columns path and identity."
    )
