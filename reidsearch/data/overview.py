"""The outputs of `data check`: summary counts, a contact sheet, and the split as a manifest."""

import statistics
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageDraw

from reidsearch.cache.entries import register_entry
from reidsearch.config.keys import FlatConfig, parse_model
from reidsearch.config.recipes import resolve_overrides
from reidsearch.config.schema import DataConfig
from reidsearch.data.contrast import ContrastMode
from reidsearch.data.csv_text import write_csv
from reidsearch.data.dataset import TEST_SPLITS, TRAINING_SPLITS, Dataset, with_column
from reidsearch.data.images import UnreadableImageError, decode_image
from reidsearch.data.prepared_splits import plan_splits
from reidsearch.data.readers.manifest import SAVED_COLUMNS
from reidsearch.data.splits import select_validation_rows
from reidsearch.data.validation import inspect_dataset
from reidsearch.errors import UserError
from reidsearch.utils.files import compute_content_key, get_cache_directory, write_atomically

_TILE_SIZE = (96, 48)
"""Height and width in pixels."""
_IDENTITIES_PER_SPLIT = 8
_IMAGES_PER_IDENTITY = 6


def check_dataset(
    path: str | Path | None, output_directory: Path | None, overrides: FlatConfig | None
) -> dict[str, Any]:
    """Validate a data set, write its contact sheet and any generated split, and return `api.check_data`'s result.

    Parameters
    ----------
    path
        The data source, or None for the demo data set.
    output_directory
        Where to write the files. None selects a directory in the cache.
    overrides
        Values of `data.*` config keys.
    """
    values = {key.removeprefix("data."): value for key, value in resolve_overrides(overrides, path).items()}
    data = parse_model(DataConfig, values, "data.")
    dataset = inspect_dataset(data)
    if not dataset.problems:
        dataset = _add_split_errors(dataset, data)
    directory = output_directory or get_cache_directory() / "data-checks" / compute_content_key(data.model_dump())
    result = _summarize_dataset(dataset, data) | {"contact_sheet": str(directory / "contact-sheet.png")}
    draw_contact_sheet(dataset, directory / "contact-sheet.png", data.contrast)
    if dataset.split_made and not dataset.problems and Path(str(data.path)) != (directory / "split.csv").resolve():
        save_split(dataset, data, directory / "split.csv")
        result["split_file"] = str(directory / "split.csv")
    if not output_directory:
        register_entry(directory)
    return result


def _add_split_errors(dataset: Dataset, data: DataConfig) -> Dataset:
    """Add an error that would stop `train` as a problem, and one that would stop only a search as a note."""
    try:
        plan_splits(dataset, data, "test")
    except UserError as error:
        return dataset.with_messages(problems=[f"`train` and `confirm` would refuse it: {error}"])
    try:
        plan_splits(dataset, data, "validation")
    except UserError as error:
        return dataset.with_messages([f"`train` can use this, but a search would refuse it: {error}"])
    return dataset


def _summarize_dataset(dataset: Dataset, data: DataConfig) -> dict[str, Any]:
    splits = {
        split: _summarize_split(rows)
        for split in (*TRAINING_SPLITS, *TEST_SPLITS)
        if (rows := dataset.select_rows(split)) or split != "validation"
    }
    training_rows = dataset.select_rows(*TRAINING_SPLITS)
    validation_rows = (
        training_rows.filter(select_validation_rows(dataset, data.validation, data.seed))
        if training_rows
        else training_rows
    )
    queries = dataset.select_rows("query")
    return {
        "name": dataset.name,
        "protocol": dataset.protocol,
        "labels": dataset.labels,
        "splits": splits,
        "held_out_for_validation": {
            "images": len(validation_rows),
            "identities": len(validation_rows["identity"].unique()),
        },
        "test": {"identities": len(queries["identity"].unique()), "queries": len(queries)},
        "test_labels": "identities" if dataset.has_test_labels and not dataset.test_generated else dataset.labels,
        "notes": list(dataset.notes),
        "problems": list(dataset.problems),
    }


def _summarize_split(table: pa.Table) -> dict[str, Any]:
    def count_values(column: str) -> dict[str, int]:
        value_counts = table[column].drop_null().value_counts()
        return dict(sorted(zip(*(part.to_pylist() for part in value_counts.flatten()), strict=True)))

    image_counts = list(count_values("identity").values()) or [0]
    return {
        "images": len(table),
        "identities": len(count_values("identity")),
        "images_per_identity": {
            "min": min(image_counts),
            "median": statistics.median(image_counts),
            "max": max(image_counts),
        },
        "cameras": count_values("camera"),
        "modalities": count_values("modality"),
        "poses": count_values("pose"),
    }


def save_split(dataset: Dataset, data: DataConfig, file: Path) -> None:
    """Write a manifest that reproduces the training, validation and test images.

    Parameters
    ----------
    dataset
        A data set with complete splits.
    data
        Its `validation` fraction and `seed` select the validation rows.
    file
        The CSV file to write.
    """
    training_rows = dataset.select_rows(*TRAINING_SPLITS)
    training_rows = with_column(
        training_rows,
        "split",
        np.where(select_validation_rows(dataset, data.validation, data.seed), "validation", "train"),
    )
    columns = list(SAVED_COLUMNS)
    columns += [name for name in ("track", "time") if dataset.table[name].null_count < len(dataset.table)]
    tables = [training_rows, dataset.select_rows(*TEST_SPLITS)]
    if dataset.labels == "none":  # a digest is no identity
        for index in range(1 if dataset.has_test_labels else 2):
            tables[index] = with_column(tables[index], "identity", [None] * len(tables[index]))
    write_csv(file, pa.concat_tables(table.select(columns) for table in tables))


def draw_contact_sheet(dataset: Dataset, file: Path, contrast: ContrastMode = "stretch") -> None:
    """Save a grid of sample images, with a column per split and a row for each of its first identities.

    Parameters
    ----------
    dataset
        The images. Unreadable ones leave an empty tile.
    file
        The PNG file to write.
    contrast
        How images of more than 8 bits are converted.
    """
    height, width = _TILE_SIZE
    splits = [split for split in (*TRAINING_SPLITS, *TEST_SPLITS) if dataset.select_rows(split)]
    column_width = _IMAGES_PER_IDENTITY * width + 16
    sheet = Image.new("RGB", (max(1, len(splits)) * column_width, 20 + _IDENTITIES_PER_SPLIT * (height + 4)), "white")
    for split_index, split in enumerate(splits):
        ImageDraw.Draw(sheet).text((split_index * column_width + 2, 3), split, "black", font_size=13)
        paths_by_identity = (
            dataset.select_rows(split)
            .group_by("identity", use_threads=False)
            .aggregate([("path", "list")])
            .sort_by("identity")
        )
        for row, paths in enumerate(paths_by_identity["path_list"][:_IDENTITIES_PER_SPLIT].to_pylist()):
            for tile_index, path in enumerate(
                paths[:: max(1, len(paths) // _IMAGES_PER_IDENTITY)][:_IMAGES_PER_IDENTITY]
            ):
                with suppress(UnreadableImageError):
                    sheet.paste(
                        Image.fromarray(decode_image(path, _TILE_SIZE, contrast)),
                        (split_index * column_width + tile_index * width, 20 + row * (height + 4)),
                    )
    with write_atomically(file) as temporary_path:
        sheet.save(temporary_path, compress_level=1)
