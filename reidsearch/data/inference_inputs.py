"""The input images of `embed`, `match` and `evaluate`. Unlike training data, they need no labels."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import TEST_SPLITS, Dataset, ImageRow, build_table, mask_rows, with_column
from reidsearch.data.file_scanner import is_image_file, scan_directory
from reidsearch.data.labels import clean_labels, drop_junk
from reidsearch.data.poses import add_poses
from reidsearch.data.readers import directories, manifest, read_data_source
from reidsearch.data.splits import complete_splits
from reidsearch.data.validation import prepare_for_split, validate_images
from reidsearch.errors import UserError


def resolve_input_path(path: str | Path) -> Path:
    """Make `path` absolute without resolving symbolic links. Raise `UserError` if it does not exist."""
    absolute_path = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100
    if not absolute_path.exists():
        raise UserError(f"{path} does not exist. Pass an image, a directory, or a CSV or Parquet manifest.")
    return absolute_path


def list_images_to_embed(path: Path, training_data: DataConfig) -> Dataset:
    """Return the images that `embed` processes for `path`, which is an image, a directory or a manifest.

    If every image has a split, these are the queries and the gallery, selected by the model's data settings,
    `training_data`. Otherwise they are all the images.
    """
    data = training_data.model_copy(update={"path": str(path)})
    dataset = clean_labels(_read_images(path, data), required=False)
    if data.poses and Path(data.poses).is_file():
        dataset = replace(add_poses(dataset, Path(data.poses)), notes=dataset.notes)
    has_splits = not dataset.table["split"].null_count
    if not (has_splits or (training_data.path and Path(training_data.path).resolve() == path.resolve())):
        has_labels = dataset.table["identity"].null_count < len(dataset.table)
        return prepare_for_split(dataset, data) if has_labels else validate_images(dataset, data.contrast)
    if has_splits or data.individuals == "known":
        return select_scored_images(dataset, data)
    return _add_generated_split(prepare_for_split(dataset, data), data)


def list_all_images(path: Path) -> Dataset:
    """Return every image of `path`, which is an image, a directory or a manifest, regardless of labels and splits."""
    if path.is_file():
        return _read_images(path, DataConfig())
    scan = scan_directory(path)
    table = build_table(ImageRow(image, "") for image in scan.images)
    return Dataset(path.name, table, notes=scan.describe_skipped(path))


def _read_images(path: Path, data: DataConfig) -> Dataset:
    """Read an image, a manifest or a directory, with any labels that it has."""
    if is_image_file(path):
        return Dataset(path.name, build_table([ImageRow(str(path), "")]))
    if path.is_file():
        return manifest.read_manifest(path, required=("path",))
    if manifest_file := manifest.find_manifest(path):
        return manifest.read_manifest(manifest_file, required=("path",))
    try:
        return read_data_source(data, unlabelled=True)
    except directories.UnknownLayoutError as error:
        scan = scan_directory(path)
        notes = (f"The images get no labels, since {error.cause}.", *scan.describe_skipped(path))
        return Dataset(path.name, build_table(ImageRow(image, "") for image in scan.images), notes=notes)


def select_scored_images(dataset: Dataset, data: DataConfig) -> Dataset:
    """Return the queries and gallery of `dataset` under the settings `data`, with their images validated.

    If the data has no splits and the model has trained on none of it, every identity is scored. The table gets the
    column `protocol` if the data set fixes one, and the column `draws` if the variant has several galleries.
    """
    labelled = drop_junk(dataset)
    if not labelled.table:
        return validate_images(dataset, data.contrast)
    image_count = len(labelled.table)
    lacks_splits = bool(labelled.table["split"].null_count)
    # A benchmark's training images need no validation. In other data they take part in burst detection, as in `train`.
    if data.individuals == "unseen" and labelled.published and (test_table := labelled.select_rows(*TEST_SPLITS)):
        labelled = replace(labelled, table=test_table)
    labelled = prepare_for_split(labelled, data)
    if lacks_splits and not (labelled.seen or labelled.known_individuals):
        labelled = replace(labelled, table=with_column(labelled.table, "split", ["test"] * image_count))
    labelled = complete_splits(labelled, data.seed)
    if not (table := labelled.select_rows(*TEST_SPLITS)):
        return labelled
    if len(table) < image_count and not labelled.known_individuals:  # their training images are the gallery
        labelled = labelled.with_messages([f"{image_count - len(table):,} training images are left out."])
    variants = labelled.variants(table)
    draws = variants.get(str(data.variant), next(iter(variants.values())))
    roles = np.where(np.isin(np.arange(len(table)), draws[0].query), "query", "gallery")
    table = with_column(table, "split", np.where(mask_rows(table, "split", "test"), "test", roles))
    if len(draws) > 1:
        galleries = [set(draw.gallery.tolist()) for draw in draws]
        draw_indices = [[index for index, rows in enumerate(galleries) if row in rows] for row in range(len(table))]
        table = table.append_column("draws", pa.array(draw_indices, pa.list_(pa.int64())))
    if labelled.protocol:
        table = with_column(table, "protocol", [labelled.protocol] * len(table))
    return replace(labelled, table=table)


def _add_generated_split(dataset: Dataset, data: DataConfig) -> Dataset:
    """Fill the `split` column of the model's own data with the split that training generated. No row is dropped."""
    labelled = drop_junk(replace(dataset, table=dataset.table.filter(dataset.table["identity"].is_valid())))
    if not labelled.table:
        return dataset
    split_table = complete_splits(labelled, data.seed).table
    split_by_path = dict(zip(split_table["path"].to_pylist(), split_table["split"].to_pylist(), strict=True))
    splits = [split_by_path.get(path) for path in dataset.table["path"].to_pylist()]
    return replace(dataset, table=with_column(dataset.table, "split", splits))
