"""Read RegDB: ten folds of paired visible and thermal images, scored in both directions."""

from pathlib import Path

import pyarrow as pa

from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import POSES, Dataset, ImageRow, QueryGallerySplit, build_table, get_standard_variants
from reidsearch.data.readers.list_files import iter_list_entries


def is_layout(directory: Path) -> bool:
    """Return whether `directory` has RegDB's list files in `idx/`."""
    return any((directory / "idx").glob("train_visible_*.txt"))


def read_dataset(directory: Path, data: DataConfig) -> Dataset:
    """Read fold `data.fold` from `directory`, with visible queries and a thermal gallery."""
    rows = []
    for partition in ("train", "test"):
        for camera, modality, role in (("visible", "visible", "query"), ("thermal", "infrared", "gallery")):
            for name, _, origin in iter_list_entries(directory / "idx" / f"{partition}_{camera}_{data.fold}.txt"):
                path = directory / name
                pose = next((word for word in path.name.split("_") if word in POSES), None)
                split = "train" if partition == "train" else role
                rows.append(ImageRow(str(path), path.parent.name, camera, split, modality, pose, origin))
    published = {"train": 4120, "query": 2060, "gallery": 2060}
    return Dataset("RegDB", build_table(rows), "all", build_variants, published)


def build_variants(table: pa.Table) -> dict[str, list[QueryGallerySplit]]:
    """Return the query and gallery rows of `table` for both retrieval directions, by variant name."""
    [[split]] = get_standard_variants(table).values()
    return {"visible-to-thermal": [split], "thermal-to-visible": [QueryGallerySplit(split.gallery, split.query)]}
