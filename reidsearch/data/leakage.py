"""Leakage checks, which prevent a model from being scored on identities or images that it has trained on."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from reidsearch.config.recipes import load_config
from reidsearch.config.schema import DataConfig
from reidsearch.data.dataset import TRAINING_SPLITS, Dataset, format_examples, mask_rows, with_column
from reidsearch.data.image_cache import compute_digests
from reidsearch.data.labels import clean_labels, drop_junk
from reidsearch.data.readers import read_data_source
from reidsearch.data.splits import KNOWN_INDIVIDUALS_HINT, complete_splits
from reidsearch.data.training_history import (
    HISTORY_FILE,
    TrainingSet,
    hash_data_path,
    hash_identity,
    read_history_file,
    write_history_file,
)
from reidsearch.errors import UserError
from reidsearch.utils.console import warn_once
from reidsearch.utils.secret import get_key_file


def save_history(model_directory: Path, training_table: pa.Table, data: DataConfig, steps: int) -> None:
    """Write a model's trained_on.json, which extends that of the model in `data.seen_by`.

    Parameters
    ----------
    model_directory
        The directory to write to.
    training_table
        The rows that the model has trained on, with the columns `identity` and `digest`.
    data
        The run's data settings.
    steps
        The number of training steps. If it is 0, `training_table` is not recorded.
    """
    history = read_history(Path(data.seen_by)) if data.seen_by else []
    if steps:
        history.append(TrainingSet.from_table(training_table, data))
    write_history_file(model_directory / HISTORY_FILE, history)


def read_history(model_directory: Path) -> list[TrainingSet]:
    """Return the training sets of the model in `model_directory`.

    If the model has no trained_on.json, its data is read again. Raise `UserError` if it has no config.yaml either.
    """
    if (model_directory / HISTORY_FILE).is_file():
        history = read_history_file(model_directory / HISTORY_FILE)
        return history + _recover_foreign_names(model_directory, history)
    if not (model_directory / "config.yaml").is_file():
        raise UserError(f"{model_directory} has no config.yaml. Pass the --out directory of `reidsearch train`.")
    data = load_config(model_directory / "config.yaml").data
    if data.path and not Path(data.path).exists():
        warn_once(
            f"Cannot verify that {model_directory.name} is scored on unseen identities: its training data, "
            f"{data.path}, no longer exists."
        )
        return []
    table = complete_splits(_read_training_data(data), data.seed).select_rows(*TRAINING_SPLITS)
    return [TrainingSet.from_table(with_column(table, "digest", compute_digests(table["path"])), data)]


def _read_training_data(data: DataConfig) -> Dataset:
    return drop_junk(clean_labels(read_data_source(data), keep_placeholders=data.split_version == 1))


def _recover_foreign_names(model_directory: Path, history: list[TrainingSet]) -> list[TrainingSet]:
    """Rehash the names that another key hashed, looking them up by image digest if the model's data is available."""
    foreign_images = {image for entry in history if entry.has_foreign_key for image in entry.images}
    foreign_images -= {image for entry in history if not entry.has_foreign_key for image in entry.images}
    if not foreign_images:
        return []
    data = load_config(model_directory / "config.yaml").data
    recovered = []
    with suppress(UserError, OSError):  # the data is missing or has changed, which is reported below
        table = _read_training_data(data).table
        table = with_column(table, "digest", compute_digests(table["path"]))
        recovered.append(TrainingSet.from_table(table.filter(mask_rows(table, "digest", *foreign_images)), data))
    if not recovered or len(recovered[0].images) < len(foreign_images):
        warn_once(
            f"The identity names in {model_directory / HISTORY_FILE} are hashed with another key than "
            f"{get_key_file()}, so an identity counts as trained on only if the data has one of its training images. "
            "To check names too, use the key file of the user who trained the model."
        )
    return recovered


def mark_seen_identities(dataset: Dataset, data: DataConfig) -> Dataset:
    """Set `seen` and `namesakes` of `dataset` from the training history of the model in `data.seen_by`.

    An identity is seen if the model has trained on one of its images, or on its name. A name with a digit counts only
    if both data sets have the same path, or share an image of an identity with the same name in both.
    """
    if not data.seen_by or dataset.closed_set:
        return dataset
    table = dataset.table
    seen, namesakes = set[str](), set[str]()
    hash_by_name = {name: hash_identity(name) for name in table["identity"].unique().drop_null().to_pylist()}
    for training_set in read_history(Path(data.seen_by)):
        is_trained_image = mask_rows(table, "digest", *training_set.images)
        seen.update(table[dataset.grouping_column].filter(is_trained_image).drop_null().to_pylist())
        if not dataset.known_individuals:
            trained_hashes = set(training_set.identities)
            matching_names = {name for name, name_hash in hash_by_name.items() if name_hash in trained_hashes}
            is_same_dataset = (
                training_set.path == hash_data_path(data)
                or mask_rows(table.filter(is_trained_image), "identity", *matching_names).any()
            )
            seen |= {name for name in matching_names if is_same_dataset or not re.search(r"\d", name)}
            namesakes |= matching_names
    return replace(dataset, seen=frozenset(seen), namesakes=frozenset(namesakes - seen))


def check_unseen(dataset: Dataset, scored_table: pa.Table, split: str) -> None:
    """Raise `UserError` if the model has trained on an identity of `scored_table`, and warn about namesakes.

    For known individuals, the queries' bursts are checked instead. `split` names the scored split in the message.
    """
    if dataset.known_individuals:
        scored_table = scored_table.filter(mask_rows(scored_table, "split", "query"))
    names = np.unique(scored_table[dataset.grouping_column].drop_null().to_pylist()).tolist()
    if seen := [name for name in names if name in dataset.seen]:
        plural, hint = ("bursts", "") if dataset.known_individuals else ("identities", f" {KNOWN_INDIVIDUALS_HINT}")
        raise UserError(
            f"The model has trained on {len(seen):,} {plural} of {dataset.name}'s {split} split, which would inflate "
            f"the scores: {format_examples(seen)}. Move them to the train split.{hint}"
        )
    if namesakes := [name for name in names if name in dataset.namesakes]:
        warn_once(
            f"{len(namesakes):,} scored identities, such as {namesakes[0]}, are numbered like some that the model has "
            "trained on. The two data sets share no image, so they count as different identities."
        )
