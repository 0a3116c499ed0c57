"""Read Market-1501 and the benchmarks that share its layout: DukeMTMC-reID, CUHK03-NP and VeRi-776."""

import re
from collections import Counter
from pathlib import Path

from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import Dataset, ImageRow, build_table, format_examples
from reidsearch.data.file_scanner import ScanResult, is_system_file, scan_directory
from reidsearch.data.readers.file_names import parse_file_name

_SPLITS = ("train", "query", "gallery")
SPLIT_DIRECTORIES = {
    "Market-1501": ("bounding_box_train", "query", "bounding_box_test"),
    "VeRi": ("image_train", "image_query", "image_test"),
}
_PUBLISHED_IMAGE_COUNTS = {
    "Market-1501": (12936, 3368, 15913),
    "DukeMTMC-reID": (16522, 2228, 17661),
    "CUHK03-NP detected": (7365, 1400, 5332),
    "CUHK03-NP labeled": (7368, 1400, 5328),
    "VeRi-776": (37778, 1678, 11579),
}
_FILE_NAME = re.compile(r"(-1|\d+)_c(\d+)")
_CUHK03_FILE_NAME = re.compile(r"/\d+_c\d_\d+\.\w+$")


def is_layout(directory: Path) -> bool:
    """Return whether `directory` has the split directories of Market-1501 or VeRi-776."""
    return (directory / "bounding_box_train").is_dir() or all(
        (directory / name).is_dir() for name in SPLIT_DIRECTORIES["VeRi"]
    )


def read_dataset(directory: Path, data: DataConfig) -> Dataset:
    """Read the three split directories in `directory`, with identities and cameras from the file names."""
    layout = next(layout for layout, names in SPLIT_DIRECTORIES.items() if (directory / names[0]).is_dir())
    rows, problems, skipped, invalid_paths = [], [], [], []
    for split, name in zip(_SPLITS, SPLIT_DIRECTORIES[layout], strict=True):
        if not (directory / name).is_dir():
            problems.append(f"{directory / name}: no such directory")
        scan = scan_directory(directory / name)
        skipped += scan.skipped
        for path in scan.images:
            file_name = path.rpartition("/")[2]
            identity, camera = match.groups() if (match := _FILE_NAME.match(file_name)) else parse_file_name(file_name)
            if identity and camera:
                rows.append(ImageRow(path, identity, camera, split))
            else:
                invalid_paths.append(path)
    if invalid_paths:
        problems.append(f"{format_examples(invalid_paths)}: the name must start with identity and camera, like 0001_c1")
    notes = [f"Read in {layout}'s layout, with identities and cameras from the file names."]
    unused_names = [
        entry.name
        for entry in sorted(directory.iterdir())
        if entry.name not in SPLIT_DIRECTORIES[layout] and not is_system_file(entry.name)
    ]
    if unused_names:
        notes.append(f"Not used: {format_examples(unused_names, 20)}.")
    notes += ScanResult([], skipped).describe_skipped(directory)
    name = _infer_dataset_name(directory, rows)
    published_counts = next(
        (counts for benchmark, counts in _PUBLISHED_IMAGE_COUNTS.items() if name.lower().startswith(benchmark.lower())),
        (),
    )
    return Dataset(name, build_table(rows), published=dict(zip(_SPLITS, published_counts, strict=False))).with_messages(
        notes, problems
    )


def _infer_dataset_name(directory: Path, rows: list[ImageRow]) -> str:
    """Return the benchmark whose published image counts match in two of three splits, or else the directory's name."""
    image_counts = Counter(row.split for row in rows if row.identity != "-1")
    for name, counts in _PUBLISHED_IMAGE_COUNTS.items():
        if sum(image_counts[split] == count for split, count in zip(_SPLITS, counts, strict=True)) >= 2:
            return name
    if directory.name in ("detected", "labeled") and all(_CUHK03_FILE_NAME.search(row.path) for row in rows):
        return f"CUHK03-NP {directory.name}"
    return directory.name
