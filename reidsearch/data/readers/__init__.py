"""Detect the format of the data source that `--data` names, and read it.

Each benchmark module defines `is_layout(directory)` and `read_dataset(directory, data)`.
"""

from pathlib import Path

from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import Dataset
from reidsearch.data.file_scanner import list_subdirectories
from reidsearch.data.readers import demo, directories, discovery, manifest, market, mnist, msmt, regdb, sysu
from reidsearch.errors import UserError

_BENCHMARK_READERS = (market, msmt, sysu, regdb, mnist)
_BENCHMARK_SEARCH_DEPTH = 3
"""Directory levels that are searched for a benchmark, counting `data.path` itself."""


def read_data_source(
    data: DataConfig, unlabelled: bool = False, required_columns: tuple[str, ...] = manifest.REQUIRED_COLUMNS
) -> Dataset:
    """Read the manifest, benchmark or image directory at `data.path`, or the demo data set if it is None.

    No image is validated, and labels are not yet normalised. With `unlabelled`, images that belong to no identity are
    included. A manifest must have the `required_columns`. Raises UserError if the path is missing, or if its format is
    unknown or ambiguous.
    """
    if data.path is None:
        return demo.read_dataset()
    path = Path(data.path)
    if path.is_file():
        return manifest.read_manifest(path, required_columns, split_version=data.split_version)
    if not path.is_dir():
        raise UserError(f"{path} does not exist. --data takes a data set's directory, or a CSV or Parquet manifest.")
    if manifest_file := manifest.find_manifest(path):
        return discovery.add_source_notes(
            manifest.read_manifest(manifest_file, required_columns, split_version=data.split_version),
            path,
            manifest_file.name,
        )
    candidates = [path]
    for _ in range(_BENCHMARK_SEARCH_DEPTH):
        readers_by_directory = {
            directory: reader
            for directory in candidates
            for reader in _BENCHMARK_READERS[::-1]
            if reader.is_layout(directory)
        }
        readers_by_directory = {
            directory: reader for directory, reader in readers_by_directory.items() if directory.name == data.variant
        } or readers_by_directory
        if len(readers_by_directory) > 1:
            names = ", ".join(str(directory.relative_to(path)) for directory in readers_by_directory)
            raise UserError(f"{path} contains several data sets: {names}. Point --data at one of them.")
        if readers_by_directory:
            [(directory, reader)] = readers_by_directory.items()
            dataset = msmt.disambiguate_test_identities(reader.read_dataset(directory, data), directory)
            if directory == path:
                return dataset
            return dataset.with_messages([f"Only {directory.relative_to(path)}/ is read."])
        candidates = [child for directory in candidates for child in list_subdirectories(directory)]
    read_directory = directories.read_dataset if data.split_version == 1 else discovery.read_directory
    return msmt.disambiguate_test_identities(read_directory(path, unlabelled), path)
