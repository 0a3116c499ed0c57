"""A cache of validated data sets, with which a later command only has to verify that no file has changed."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather

from reidsearch.cache import eviction
from reidsearch.cache.entries import register_entry
from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import Dataset, get_standard_variants
from reidsearch.data.file_scanner import compute_file_stamp, scan_directory
from reidsearch.utils.files import compute_content_key, get_cache_directory, write_atomically

_INDEX_VERSION = 5
"""Increment this when the same files are read, validated or split differently."""
_MIN_CACHED_IMAGES = 2000
"""A smaller data set is fast enough to validate every time."""
_METADATA_TYPES = {
    field.name: type(field.default) for field in fields(Dataset) if field.name not in ("table", "variants")
}
"""The fields of `Dataset` that are stored as JSON in the table's metadata, with the types of their defaults."""


def load_cached_index(data: DataConfig, build_dataset: Callable[[DataConfig], Dataset]) -> Dataset:
    """Return the cached data set for `data` if its files are unchanged, and otherwise `build_dataset(data)`.

    The result is cached unless it is small, has problems, or has evaluation variants of its own.
    """
    if not data.path:
        return build_dataset(data)
    file = get_cache_directory() / "datasets" / f"{compute_content_key([data.model_dump(), _INDEX_VERSION])}.arrow"
    stamp = _compute_source_stamp(data, Path(data.path))
    if cached_dataset := _read_index(file, stamp, data.path):
        return cached_dataset
    dataset = build_dataset(data)
    if len(dataset.table) < _MIN_CACHED_IMAGES or dataset.variants is not get_standard_variants or dataset.problems:
        return dataset
    metadata = {name: getattr(dataset, name) for name in _METADATA_TYPES}
    metadata["stamps"] = [stamp, _compute_unscanned_stamp(dataset.table, data.path)]
    with write_atomically(file) as temporary_file:
        table = dataset.table.replace_schema_metadata({"dataset": json.dumps(metadata, default=list)})
        pyarrow.feather.write_feather(table, temporary_file, "uncompressed")
    register_entry(file)
    return _read_index(file, stamp, data.path) or dataset


def _read_index(file: Path, stamp: str, data_path: str) -> Dataset | None:
    """Return the data set in `file`, or None if it is stale. The table is memory-mapped, and uses no private memory."""
    with suppress(OSError, ValueError, LookupError, TypeError):  # missing, corrupt, or of another version
        table = pyarrow.feather.read_table(file, memory_map=True)
        metadata = json.loads(table.schema.metadata[b"dataset"])
        if metadata["stamps"] == [stamp, _compute_unscanned_stamp(table, data_path)]:
            eviction.touch_entry(file)
            values = {
                name: field_type(metadata[name]) if field_type in (tuple, frozenset) else metadata[name]
                for name, field_type in _METADATA_TYPES.items()
            }
            return Dataset(table=table.replace_schema_metadata(), **values)
    return None


def _compute_source_stamp(data: DataConfig, path: Path) -> str:
    """Stamp the files under `path`, and the manifest, pose file and model config that `data` refers to."""
    scan = scan_directory(path)
    other_files = [data.path if path.is_file() else None, data.poses, data.seen_by and f"{data.seen_by}/config.yaml"]
    return compute_file_stamp([*scan.images, *sorted(file for _, file in scan.skipped), *filter(None, other_files)])


def _compute_unscanned_stamp(table: pa.Table, data_path: str) -> str:
    """Stamp the images that a scan of `data_path` may miss: a manifest can list files anywhere, hidden ones too."""
    paths = table["path"]
    has_manifest = table["origin"].null_count < len(table)
    if not has_manifest:
        paths = paths.filter(pc.invert(pc.starts_with(paths, f"{data_path}/")))
    return compute_file_stamp(paths.to_pylist())
