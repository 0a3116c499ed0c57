"""Seeded splits: identities held out for validation, calibration or test, and the queries among their images."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa

from reidsearch.config.schema import Protocol
from reidsearch.data import split_version_1
from reidsearch.data.dataset import (
    TEST_SPLITS,
    TRAINING_SPLITS,
    Dataset,
    encode_labels,
    mask_rows,
    mask_split,
    with_column,
)

TEST_FRACTION = 0.2
QUERY_FRACTION = 0.2
MIN_CALIBRATION_IDENTITIES = 4
NO_PAIRS_MESSAGE = "no identity with two images to train on. Add images of more identities, or specify the splits"
KNOWN_INDIVIDUALS_HINT = "To recognise the same individuals in new photos, use --set data.individuals=known."
_MAX_HELD_OUT_IMAGE_FRACTION = 0.5
"""The largest fraction of a known individual's images that one split removes from training."""
_MAX_HELD_OUT_PAIRED_FRACTION = 2 / 3
"""If a split would take this fraction of the identities with positive pairs, it is sized from those identities only."""
_TEST_STAGE = len(TRAINING_SPLITS)
"""The code of a query in the order train, validation, test."""
_PREFERRED_CALIBRATION_IDENTITIES = 8
_MAX_CALIBRATION_IDENTITIES = 256
_MAX_CALIBRATION_FRACTION = 1 / 6
"""The largest fraction of the identities that is held out for calibration, unless `data.calibration` is larger."""


def complete_splits(dataset: Dataset, seed: int) -> Dataset:
    """Generate a test split from `seed` if no row has a split, and assign query and gallery roles to `test` rows.

    For known individuals, a burst that the data divides between splits is kept on the training side only.
    """
    if dataset.known_individuals and dataset.scores_bursts:
        dataset = _resolve_divided_bursts(dataset)
    table = dataset.table
    is_generated = table["split"].null_count == len(table)
    if is_generated:
        dataset = replace(dataset, test_generated=True)
        # The split must not depend on the order of a manifest's rows nor, without labels, on the file names.
        table = table.sort_by("digest" if dataset.labels == "none" else "path")
        is_held_out, _ = _sample_held_out_rows(dataset, table, TEST_FRACTION, seed)
        table = with_column(table, "split", np.where(is_held_out, "test", "train"))
        if dataset.labels == "identities" and not has_positive_pairs(table.filter(~is_held_out)):
            dataset = dataset.with_messages(problems=[f"holding out test identities leaves {NO_PAIRS_MESSAGE}"])
    is_test = mask_rows(table, "split", "test")
    if dataset.known_individuals and not is_gallery_named_test(table):
        return replace(dataset, table=_assign_known_individual_roles(table, is_test), split_made=is_generated)
    if not (is_test.any() and dataset.has_test_labels):
        return replace(dataset, table=table, split_made=is_generated)
    splits = np.array(table["split"].to_pylist(), object)
    if is_gallery_named_test(table):
        splits[is_test] = "gallery"
        dataset = replace(dataset, table=with_column(table, "split", splits))
        return dataset.with_messages(["The test split is the gallery."])
    splits[is_test] = _sample_roles(dataset, table.filter(is_test), seed)
    return replace(dataset, table=with_column(table, "split", splits), split_made=True)


def _resolve_divided_bursts(dataset: Dataset) -> Dataset:
    """Leave each burst in the first of train, validation and test that has a row of it. Gallery rows are unchanged.

    Its validation rows move to train. Its test rows are dropped, since a supplied test split is never trained on.
    If that would leave no query, `dataset` is returned unchanged, so that `find_leaks` reports the divided bursts.
    """
    table = dataset.table
    query_splits = ("query",) if is_gallery_named_test(table) else ("query", "test")
    stage = encode_labels(table["split"], (*TRAINING_SPLITS, *query_splits)).clip(max=_TEST_STAGE)
    rows = np.flatnonzero(stage >= 0)
    burst = encode_labels(table["burst"])
    first_stage = np.full(len(table), _TEST_STAGE)
    np.minimum.at(first_stage, burst[rows], stage[rows])
    is_divided = stage > first_stage[burst]
    is_query = stage == _TEST_STAGE
    if not is_divided.any() or (is_query.any() and is_divided[is_query].all()):
        return dataset
    notes = []
    for name, is_in_split, outcome in (
        ("validation", mask_rows(table, "split", "validation"), "trained on and not scored"),
        ("test", is_query, "left out"),
    ):
        if len(divided_rows := np.flatnonzero(is_divided & is_in_split)):
            notes.append(
                f"{len(divided_rows):,} of the {is_in_split.sum():,} {name} images are in bursts that also have "
                f"training images, so they are {outcome}, such as {table['path'][divided_rows[0]].as_py()}."
            )
    splits = np.array(table["split"].to_pylist(), object)
    splits[is_divided] = "train"
    table = with_column(table, "split", splits).filter(~(is_divided & is_query))
    return replace(dataset, table=table).with_messages(notes)


def _assign_known_individual_roles(table: pa.Table, is_test: np.ndarray) -> pa.Table:
    """Make the test images the queries. If `table` has no gallery, append the training images again as the gallery."""
    table = with_column(table, "split", np.where(is_test, "query", table["split"].to_pylist()))
    if mask_rows(table, "split", "gallery").any():
        return table
    training_table = table.filter(mask_rows(table, "split", *TRAINING_SPLITS))
    return pa.concat_tables([table, with_column(training_table, "split", ["gallery"] * len(training_table))])


def is_gallery_named_test(table: pa.Table) -> bool:
    """Return whether `table` has `query` and `test` rows but no `gallery` rows, as Market-1501 and VeRi do."""
    has_query, has_test, has_gallery = (mask_rows(table, "split", name).any() for name in ("query", "test", "gallery"))
    return bool(has_query and has_test and not has_gallery)


def has_positive_pairs(table: pa.Table) -> bool:
    """Return whether any identity of `table` has at least two images."""
    return len(table["identity"].unique()) < len(table)


def select_validation_rows(dataset: Dataset, fraction: float, seed: int) -> np.ndarray:
    """Return a mask of the training rows on which trials are scored.

    These are the data set's `validation` split if it has one. Otherwise `fraction` of the identities, or of each known
    individual's bursts, is sampled with `seed`.
    """
    return _sample_validation_rows(dataset, fraction, seed)[0]


def select_calibration_rows(dataset: Dataset, fraction: float, seed: int) -> np.ndarray:
    """Return a mask of the training rows that a tested model does not train on, so that they calibrate its threshold.

    About `fraction` of the identities are sampled with `seed`. The mask is all False if `fraction` is 0, if there are
    too few identities, or if the model is scored on its training identities.
    """
    table = dataset.select_rows(*TRAINING_SPLITS)
    names = table["identity"].unique().sort().to_pylist()
    count = min(max(_PREFERRED_CALIBRATION_IDENTITIES, math.ceil(fraction * len(names))), _MAX_CALIBRATION_IDENTITIES)
    count = min(count, int(max(fraction, _MAX_CALIBRATION_FRACTION) * len(names)))
    shuffled_names = [names[index] for index in np.random.default_rng(seed + 2).permutation(len(names))]
    unseen_names = (name for name in shuffled_names if name not in dataset.seen)
    held_out_names = sorted(unseen_names, key=dataset.namesakes.__contains__)[:count]
    is_held_out = mask_rows(table, "identity", *held_out_names)
    can_calibrate = (
        fraction
        and len(held_out_names) >= MIN_CALIBRATION_IDENTITIES
        and not (dataset.closed_set or dataset.known_individuals or dataset.labels == "none")
        and has_positive_pairs(table.filter(~is_held_out))
    )
    return is_held_out if can_calibrate else np.zeros(len(table), bool)


def assign_protocols(dataset: Dataset, validation_fraction: float, seed: int) -> Dataset:
    """Set the validation and test protocols, each inferred from its own split's rows unless the benchmark fixes it."""
    is_held_out, is_repaired = _sample_validation_rows(dataset, validation_fraction, seed)
    validation_table = assign_roles(dataset, dataset.select_rows(*TRAINING_SPLITS).filter(is_held_out), seed)
    validation_protocol = dataset.protocol or infer_protocol(validation_table)
    test_table = dataset.select_rows(*TEST_SPLITS)
    protocol = dataset.protocol or (infer_protocol(test_table) if test_table else validation_protocol)
    return replace(dataset, protocol=protocol, validation_protocol=validation_protocol, validation_repaired=is_repaired)


def _sample_validation_rows(dataset: Dataset, fraction: float, seed: int) -> tuple[np.ndarray, bool]:
    table = dataset.select_rows(*TRAINING_SPLITS)
    is_validation = mask_rows(table, "split", "validation")
    if is_validation.any() or not table:
        return is_validation, False
    return _sample_held_out_rows(dataset, table, fraction, seed + 1)


def assign_roles(dataset: Dataset, table: pa.Table, seed: int) -> pa.Table:
    """Set the `split` column of `table`, which holds held-out rows of `dataset`, to query and gallery roles.

    If the test queries have a modality that the test gallery lacks, the rows are divided by modality in the same way.
    """
    query_modalities, gallery_modalities = (
        dataset.select_rows(split)["modality"].unique().to_pylist() for split in TEST_SPLITS
    )
    is_cross_modal = len(query_modalities) == 1 and gallery_modalities and query_modalities[0] not in gallery_modalities
    if is_cross_modal and len(table["modality"].unique()) > 1:
        is_query = mask_rows(table, "modality", *query_modalities)
        return with_column(table, "split", np.where(is_query, "query", "gallery"))
    return with_column(table, "split", _sample_roles(dataset, table, seed))


def infer_protocol(table: pa.Table) -> Protocol:
    """Return `cross-camera` if every row has a camera and some query has a true match under it, and otherwise `all`."""
    if table["camera"].null_count:
        return "all"
    identity, camera = encode_labels(table["identity"]), encode_labels(table["camera"])
    is_query, is_gallery = (mask_split(table, split) for split in TEST_SPLITS)
    is_matched = np.isin(identity, np.intersect1d(identity[is_query], identity[is_gallery])) & (is_query | is_gallery)
    return "cross-camera" if (_count_cameras(identity[is_matched], camera[is_matched]) > 1).any() else "all"


def _count_cameras(identity: np.ndarray, camera: np.ndarray) -> np.ndarray:
    """Return the number of distinct cameras of each identity, [identities]."""
    stride = camera.max(initial=0) + 2
    return np.bincount(np.unique(identity * stride + camera + 1) // stride)


def _sample_held_out_rows(dataset: Dataset, table: pa.Table, fraction: float, seed: int) -> tuple[np.ndarray, bool]:
    """Return a mask of the held-out rows, and whether the sample was repaired to leave positive pairs on both sides."""
    rng = np.random.default_rng(seed)
    if dataset.closed_set:
        return rng.permutation(len(table)) < fraction * len(table), False
    if dataset.known_individuals:
        sample_bursts = _sample_held_out_bursts if dataset.scores_bursts else split_version_1.sample_held_out_bursts
        return sample_bursts(dataset, table, fraction, seed), False
    identity = encode_labels(table["identity"])
    observation_rows = (
        np.unique(encode_labels(table["burst"]), return_index=True)[1] if dataset.scores_bursts else slice(None)
    )
    observation_counts = np.bincount(identity[observation_rows])
    identity_count = len(observation_counts)
    is_seen, is_namesake = (
        np.bincount(identity, mask_rows(table, "identity", *names)) > 0 for names in (dataset.seen, dataset.namesakes)
    )
    order = rng.permutation(identity_count)
    is_labelled_test = dataset.has_test_labels and table["split"].null_count
    if dataset.labels != "identities" and not is_labelled_test:  # the proxy score needs no positive pairs
        held_out = order[~is_seen[order]][: min(math.ceil(fraction * identity_count - 1e-9), identity_count - 1)]
        return np.isin(identity, held_out), False
    # Identities with one observation come last: they can be trained on, but not scored.
    order = order[np.lexsort([is_namesake[order], observation_counts[order] < 2])]
    order = order[~is_seen[order]]

    def count_held_out(population_size: int) -> int:
        return min(max(2, math.ceil(fraction * population_size - 1e-9)), identity_count - 1)

    initial_sample = held_out = order[: count_held_out(identity_count)]
    paired_count = int((observation_counts > 1).sum())
    if paired_count < identity_count and len(held_out) >= _MAX_HELD_OUT_PAIRED_FRACTION * paired_count:
        held_out = order[: count_held_out(paired_count)]
    is_multi_camera = _count_cameras(identity, encode_labels(table["camera"])) > 1
    if is_multi_camera[order].any() and not is_multi_camera[held_out].any():
        replacements = order[is_multi_camera[order]][: min(len(held_out), max(1, is_multi_camera.sum() // 2))]
        held_out = np.concatenate([replacements, held_out[len(replacements) :]])
    return np.isin(identity, held_out), not np.array_equal(held_out, initial_sample)


def _sample_held_out_bursts(dataset: Dataset, table: pa.Table, fraction: float, seed: int) -> np.ndarray:
    """Return a mask of `fraction` of each identity's bursts, skipping any that would take over half of its images."""
    burst, identity = encode_labels(table["burst"]), encode_labels(table["identity"])
    _, first_rows, sizes = np.unique(burst, return_index=True, return_counts=True)
    missing_bursts = np.ceil(fraction * np.bincount(identity[first_rows]) - 1e-9)
    image_budgets = _MAX_HELD_OUT_IMAGE_FRACTION * np.bincount(identity)
    names = table["burst"].take(first_rows).to_pylist()
    is_held_out = np.zeros(len(sizes), bool)
    for index in np.random.default_rng(seed).permutation(len(sizes)):
        label = identity[first_rows[index]]
        if missing_bursts[label] > 0 and sizes[index] <= image_budgets[label] and names[index] not in dataset.seen:
            is_held_out[index] = True
            missing_bursts[label] -= 1
            image_budgets[label] -= sizes[index]
    return is_held_out[burst]


def _sample_roles(dataset: Dataset, table: pa.Table, seed: int) -> np.ndarray:
    """Return each row's role: `test`, which is both query and gallery, if bursts are scored.

    In a benchmark or split version 1, `QUERY_FRACTION` of each identity's images in each camera are queries instead.
    """
    if dataset.scores_bursts:
        return np.full(len(table), "test", object)
    rows_by_identity: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    identity, camera = encode_labels(table["identity"]), encode_labels(table["camera"])
    for row in np.random.default_rng(seed).permutation(len(table)):
        rows_by_identity[identity[row]][camera[row]].append(row)
    roles = np.full(len(table), "gallery", object)
    for rows_by_camera in rows_by_identity.values():
        groups = list(rows_by_camera.values())
        queries = [row for rows in groups if len(rows) > 1 for row in rows[: max(1, int(QUERY_FRACTION * len(rows)))]]
        roles[queries or (groups[0] if len(groups) > 1 else [])] = "query"
    return roles
