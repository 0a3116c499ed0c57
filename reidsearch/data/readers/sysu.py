"""Read SYSU-MM01: infrared queries against ten randomly sampled visible galleries."""

import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import Dataset, ImageRow, QueryGallerySplit, build_table, mask_rows
from reidsearch.data.file_scanner import ScanResult, scan_directory
from reidsearch.data.readers.list_files import read_list_text

_GALLERY_SAMPLE_COUNT = 10
_GALLERY_CAMERAS = {"all": "1245", "indoor": "12"}
_SHOT_COUNTS = {"single": 1, "multi": 10}


def is_layout(directory: Path) -> bool:
    """Return whether `directory` has SYSU-MM01's `exp/train_id.txt`."""
    return (directory / "exp" / "train_id.txt").is_file()


def read_dataset(directory: Path, data: DataConfig) -> Dataset:
    """Read the identities listed in `exp/` from the six camera directories. Cameras 3 and 6 are infrared."""
    rows, skipped = [], []
    for name, split in {"train": "train", "val": "validation", "test": None}.items():
        for number in read_list_text(directory / "exp" / f"{name}_id.txt").replace(",", " ").split():
            identity = number.zfill(4)
            for camera in "123456":
                modality, role = ("infrared", "query") if camera in "36" else ("visible", "gallery")
                scan = scan_directory(directory / f"cam{camera}" / identity)
                skipped += scan.skipped
                rows += [ImageRow(path, identity, camera, split or role, modality) for path in scan.images]
    notes = ScanResult([], skipped).describe_skipped(directory)
    return Dataset("SYSU-MM01", build_table(rows), "sysu", build_variants, published={"query": 3803}, notes=notes)


def build_variants(table: pa.Table) -> dict[str, list[QueryGallerySplit]]:
    """Return ten seeded query and gallery splits of `table` for each variant, such as `indoor-single`.

    A gallery has 1 (`single`) or up to 10 (`multi`) images per identity and camera.
    """
    rows_by_identity_and_camera = defaultdict(list)
    columns = (table[name].to_pylist() for name in ("identity", "camera", "path"))
    for identity, camera, _, row in sorted(zip(*columns, range(len(table)), strict=True)):
        rows_by_identity_and_camera[identity, camera].append(row)
    query = np.flatnonzero(mask_rows(table, "split", "query"))

    def sample_gallery(seed: int, cameras: str, shot_count: int) -> QueryGallerySplit:
        rng = random.Random(seed)
        gallery = []
        for (_, camera), rows in rows_by_identity_and_camera.items():
            if camera in cameras:
                gallery += [rng.choice(rows)] if shot_count == 1 else rng.sample(rows, min(shot_count, len(rows)))
        return QueryGallerySplit(query, np.array(gallery, np.int64))

    return {
        f"{search_mode}-{shot_mode}": [
            sample_gallery(seed, cameras, shot_count) for seed in range(_GALLERY_SAMPLE_COUNT)
        ]
        for search_mode, cameras in _GALLERY_CAMERAS.items()
        for shot_mode, shot_count in _SHOT_COUNTS.items()
    }
