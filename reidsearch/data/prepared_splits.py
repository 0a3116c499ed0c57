"""The images that a run trains and is scored on.

They refer to cache entries and never to the user's files, so they can be sent to workers.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reidsearch.config.batch_size import DEFAULT_IDENTITIES
from reidsearch.config.schema import Config, DataConfig, LabelKind, Protocol
from reidsearch.data.dataset import (
    CATEGORIES,
    MODALITIES,
    POSES,
    TEST_SPLITS,
    TRAINING_SPLITS,
    Dataset,
    QueryGallerySplit,
    encode_labels,
    get_standard_variants,
    mask_rows,
    serialize_column,
    with_column,
)
from reidsearch.data.image_cache import concatenate_entries, decode_to_cache
from reidsearch.data.leakage import check_unseen
from reidsearch.data.observations import Comparison, compute_content_codes, select_observations, select_representatives
from reidsearch.data.splits import (
    KNOWN_INDIVIDUALS_HINT,
    NO_PAIRS_MESSAGE,
    assign_roles,
    has_positive_pairs,
    select_calibration_rows,
    select_validation_rows,
)
from reidsearch.errors import UserError, suggest_closest_name
from reidsearch.utils.console import warn_once
from reidsearch.utils.files import compute_content_key

Split = Literal["validation", "test"]

_MIN_PROXY_IMAGES, _MAX_PROXY_IMAGES = 8, 2000
_LABEL_COLUMNS = ("identity", "camera", "modality", "pose", "digest", "split")
_TIMING_IMAGE_COUNT = 32
_MAX_TIMING_PSEUDO_CLASSES = 1024
_CALIBRATION_IMAGES_PER_IDENTITY = 4
_MIN_CALIBRATION_IMAGES = 512
_MAX_CALIBRATION_IMAGES = 4096


@dataclass(frozen=True)
class ImageSubset:
    """Rows of an image cache entry, with their label codes. Each array is int64 [images], and a missing label is −1."""

    entry: str
    rows: np.ndarray
    identity: np.ndarray
    camera: np.ndarray
    modality: np.ndarray
    pose: np.ndarray
    content: np.ndarray
    """Equal for copies of one image, and for the images of one burst."""
    time: np.ndarray | None = None
    """For tracks, float: the capture time in seconds, or NaN."""
    is_distorted: np.ndarray | None = None
    """For the proxy score, bool: the first half are images, and the second half are the same ones, to be distorted."""

    def __len__(self) -> int:
        return len(self.rows)

    def select_images(self, indices: np.ndarray) -> Self:
        """Return the images at `indices`, with unchanged label codes."""
        arrays = {name: array[indices] for name, array in vars(self).items() if isinstance(array, np.ndarray)}
        return replace(self, **arrays)


@dataclass(frozen=True)
class PreparedSplits:
    """The training, scored and calibration images of a run that is scored on `split` of the data set `name`."""

    name: str
    split: Split
    protocol: Protocol
    train: ImageSubset
    scored: ImageSubset
    variants: dict[str, list[QueryGallerySplit]] = field(repr=False)
    """The draws of each evaluation variant, as indices into `scored`. The first variant gives the primary scores."""
    names: pa.Table = field(repr=False)
    """Each scored image's `identity`, and its `file` name with the parent directory's."""
    unseen: bool = True
    """Whether the scored identities are disjoint from the training identities."""
    calibration: ImageSubset | None = None
    """Images of identities that are neither trained on nor scored, in the cache entry of `train`."""
    comparison: Comparison = field(default_factory=Comparison)
    refit: ImageSubset | None = None
    """The images of a refit: all training and validation images, and those of a generated test split.

    The identities of `train` keep their codes. It is None unless the data settings ask for a refit and it adds images.
    """
    refits_on_test: bool = False
    """Whether `refit` includes the scored images, so that the model has to be scored before its refit."""
    labels: LabelKind = "identities"
    """What `train.identity` encodes: identities, tracks, or under `none` distinct images."""
    is_proxy: bool = False
    """Whether `scored` has no identities either, and so gets the proxy score."""

    @property
    def class_count(self) -> int:
        """The number of training identities. Without identities, it is an upper bound on the number of classes."""
        return int(self.train.identity.max()) + 1

    @property
    def draws(self) -> list[QueryGallerySplit]:
        """The query/gallery splits of the first variant."""
        return next(iter(self.variants.values()))


def encode_cameras(cameras: pa.ChunkedArray, protocol: Protocol) -> np.ndarray:
    """Return a code for each of `cameras`, or −1. Under `sysu`, whose rule names cameras, the code is the number."""
    return encode_labels(cameras, map(str, range(7)) if protocol == "sysu" else None)


def prepare_splits(dataset: Dataset, data: DataConfig, size: tuple[int, int], split: Split) -> PreparedSplits:
    """Plan the splits with `plan_splits`, and decode their images into the cache at `size`, (height, width) in pixels.

    For the `validation` split, no test image is decoded. For `test`, the validation images are trained on.
    """
    splits = plan_splits(dataset, data, split)
    train_entry = scored_entry = decode_to_cache(dataset.select_rows(*TRAINING_SPLITS), size, data.contrast)
    if split != "validation":
        scored_entry = decode_to_cache(dataset.select_rows(*TEST_SPLITS), size, data.contrast)
    refit_entry = concatenate_entries(train_entry, scored_entry) if splits.refits_on_test else train_entry
    return replace(
        splits,
        refit=splits.refit and replace(splits.refit, entry=refit_entry),
        train=replace(splits.train, entry=train_entry),
        scored=replace(splits.scored, entry=scored_entry),
        calibration=splits.calibration and replace(splits.calibration, entry=train_entry),
    )


def prepare_timing_splits(dataset: Dataset, data: DataConfig, size: tuple[int, int], split: Split) -> PreparedSplits:
    """Return splits for measuring throughput, with the parameters of `prepare_splits`.

    They have the real labels but repeat a few images, so almost nothing is decoded.
    """
    splits = plan_splits(dataset, data, split)
    sample = dataset.select_rows(*TRAINING_SPLITS).slice(0, _TIMING_IMAGE_COUNT)
    entry = decode_to_cache(sample, size, data.contrast)
    train, scored = (
        replace(subset, entry=entry, rows=subset.rows % len(sample)) for subset in (splits.train, splits.scored)
    )
    if splits.labels != "identities":  # a training step is timed without the relabelling
        train = replace(train, identity=train.identity % _MAX_TIMING_PSEUDO_CLASSES)
    return replace(splits, train=train, scored=scored, calibration=None, refit=None, labels="identities")


def plan_splits(dataset: Dataset, data: DataConfig, split: Split) -> PreparedSplits:
    """Select the rows and labels of a run that is scored on `split`, under the settings `data`.

    No image is decoded, so each subset's `entry` is empty. Raise `UserError` if no config could train or be scored on
    the result, or if the model in `data.seen_by` has trained on the scored images.
    """
    protocol = _get_protocol(dataset, split)
    pool = dataset.select_rows(*TRAINING_SPLITS)
    is_proxy = dataset.labels != "identities" if split == "validation" else not dataset.has_test_labels
    # `scored_rows` index `scored_source`, the table that the cache entry is decoded from.
    if split == "test":
        if data.hold_out_validation:
            is_held_out = select_validation_rows(dataset, data.validation, data.seed)
        else:
            is_held_out = select_calibration_rows(dataset, data.calibration, data.seed)
        scored_source = scored = dataset.select_rows(*TEST_SPLITS)
        scored_rows = np.arange(len(scored))
    elif dataset.known_individuals:
        is_held_out = select_validation_rows(dataset, data.validation, data.seed)
        scored_source, scored_rows = pool, np.arange(len(pool))
        scored = with_column(pool, "split", np.where(is_held_out, "query", "gallery"))
    else:
        is_held_out = select_validation_rows(dataset, data.validation, data.seed)
        scored_source, scored_rows = pool, np.flatnonzero(is_held_out)
        scored = pool.filter(is_held_out)
        scored = (
            with_column(scored, "split", ["test"] * len(scored))
            if is_proxy
            else assign_roles(dataset, scored, data.seed)
        )
    if not len(train_rows := np.flatnonzero(~is_held_out)):
        raise UserError(f"{dataset.name} has no images left for training. Add images to the train split.")
    if not scored or (dataset.known_individuals and not mask_rows(scored, "split", "query").any()):
        raise UserError(f"{dataset.name} has no images left for {split}. {_suggest_empty_split_remedy(dataset, split)}")
    check_unseen(dataset, scored, split)

    def build_subset(source: pa.Table, rows: np.ndarray) -> ImageSubset:
        table = source.select(_LABEL_COLUMNS).take(rows)
        content = encode_labels(table["digest"])
        if dataset.scores_bursts and not (is_proxy and dataset.labels == "none"):
            content = compute_content_codes(source.select(["identity", "burst"]).take(rows), content)
        return ImageSubset(
            entry="",
            rows=rows,
            identity=encode_labels(table["identity"]),
            camera=encode_cameras(table["camera"], protocol),
            modality=encode_labels(table["modality"], MODALITIES),
            pose=encode_labels(table["pose"], POSES),
            content=content,
            time=source["time"].take(rows).cast(pa.float64()).to_numpy() if dataset.labels == "tracks" else None,
        )

    variants, comparison = (get_standard_variants if is_proxy else dataset.variants)(scored), Comparison()
    if dataset.scores_bursts and not is_proxy:
        for draws in variants.values():
            for index, draw in enumerate(draws):
                draws[index], comparison = select_observations(scored, draw, protocol)
    if data.variant in variants:
        variants = {data.variant: variants[data.variant]} | variants
    elif data.variant and not is_proxy and dataset.name.rpartition(" ")[2] != data.variant:
        raise UserError(
            f"data.variant: {dataset.name} has no {data.variant} variant. "
            f"{suggest_closest_name(data.variant, variants)}"
        )
    calibration = None
    is_unseen = not (dataset.closed_set or dataset.known_individuals)
    if split == "test" and is_held_out.any() and is_unseen and data.calibration and dataset.labels != "none":
        is_candidate = is_held_out
        if dataset.scores_bursts:
            is_candidate = np.isin(np.arange(len(pool)), select_representatives(pool, np.flatnonzero(is_held_out)))
        calibration = build_subset(pool, sample_calibration_rows(encode_labels(pool["identity"]), is_candidate))
    refit, refits_on_test = None, False
    if split == "test" and (data.hold_out_validation or (dataset.known_individuals and dataset.test_generated)):
        source, rows = select_refit_rows(dataset)
        trained_names = pool["identity"].take(train_rows).unique().sort().to_pylist()
        added_names = sorted(set(source["identity"].unique().to_pylist()) - set(trained_names))
        identity = encode_labels(source["identity"].take(rows), trained_names + added_names)
        refit, refits_on_test = replace(build_subset(source, rows), identity=identity), dataset.test_generated
    file_names = pc.replace_substring_regex(scored["path"], r"^.*/([^/]*/[^/]*)$", r"\1")
    splits = PreparedSplits(
        name=dataset.name,
        split=split,
        protocol=protocol,
        train=build_subset(pool, train_rows),
        scored=build_subset(scored_source, scored_rows),
        variants=variants,
        names=pa.table({"identity": scored["identity"], "file": file_names}),
        unseen=is_unseen,
        calibration=calibration,
        comparison=comparison,
        refit=refit,
        refits_on_test=refits_on_test,
        labels=dataset.labels,
        is_proxy=is_proxy,
    )
    if dataset.labels != "identities":
        _check_label_free_sizes(splits)
    if is_proxy:
        return _pair_with_distorted_views(splits, data.seed)
    if splits.class_count < 2:
        held_out_count = len(scored["identity"].unique())
        raise UserError(
            f"Training needs two identities, but {dataset.name} has one, besides {held_out_count} held out for "
            f"{split}. Add identities. {KNOWN_INDIVIDUALS_HINT}"
        )
    is_generated_validation = split == "validation" and not dataset.select_rows("validation")
    if is_generated_validation and not has_positive_pairs(pool.take(train_rows)):
        raise UserError(f"In {dataset.name}, holding out validation identities leaves {NO_PAIRS_MESSAGE}.")
    _check_true_match_exists(splits)
    return splits


def select_refit_rows(dataset: Dataset) -> tuple[pa.Table, np.ndarray]:
    """Return the training and any generated test images of `dataset`, and the rows of those that a refit uses."""
    pool = dataset.select_rows(*TRAINING_SPLITS)
    if not dataset.test_generated:
        return pool, np.arange(len(pool))
    table = pa.concat_tables([pool, dataset.select_rows(*TEST_SPLITS)])
    is_training_copy = mask_rows(table, "split", "gallery") & dataset.known_individuals
    return table, np.flatnonzero(~is_training_copy)


def _pair_with_distorted_views(splits: PreparedSplits, seed: int) -> PreparedSplits:
    """Return `splits` with a bounded sample of the scored images as the gallery, and distorted copies as queries."""
    sample = np.sort(np.random.default_rng(seed).permutation(len(splits.scored))[:_MAX_PROXY_IMAGES])
    rows, indices = np.tile(sample, 2), np.arange(2 * len(sample))
    is_distorted = indices >= len(sample)
    return replace(
        splits,
        scored=replace(splits.scored.select_images(rows), is_distorted=is_distorted),
        variants={"standard": [QueryGallerySplit(indices[is_distorted], indices[~is_distorted])]},
        names=splits.names.take(rows),
    )


def _check_label_free_sizes(splits: PreparedSplits) -> None:
    if splits.class_count < 2 or (splits.is_proxy and len(splits.scored) < _MIN_PROXY_IMAGES):
        unit = "tracks" if splits.labels == "tracks" else "distinct images"
        raise UserError(
            f"{splits.name} is too small for data.labels={splits.labels}: it has {splits.class_count} {unit} to train "
            f"on and {len(splits.scored)} images for {splits.split}, and needs 2 and {_MIN_PROXY_IMAGES}. Add {unit}."
        )


def _suggest_empty_split_remedy(dataset: Dataset, split: Split) -> str:
    if dataset.seen and (split == "validation" or dataset.split_made):
        if dataset.known_individuals:
            return "The model has trained on the rest. Add new photos."
        return f"The model has trained on the rest. Add new identities. {KNOWN_INDIVIDUALS_HINT}"
    if split == "test":
        return "Add a test split, or remove all splits so that they are generated."
    return "Add photos taken on other occasions." if dataset.known_individuals else "Add identities."


def sample_calibration_rows(identity: np.ndarray, is_candidate: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the rows to embed for calibration: a bounded, round-robin sample of the identities.

    `identity` holds each row's identity code, and `is_candidate` masks the rows that may be sampled.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_candidate))
    index_in_identity = compute_index_within_group(identity[rows])
    identity_count = int((index_in_identity == 0).sum())
    sample_size = min(
        max(_MIN_CALIBRATION_IMAGES, _CALIBRATION_IMAGES_PER_IDENTITY * identity_count), _MAX_CALIBRATION_IMAGES
    )
    return np.sort(rows[np.argsort(index_in_identity, kind="stable")[:sample_size]])


def compute_index_within_group(group: np.ndarray) -> np.ndarray:
    """Return, for each element of `group`, the number of earlier elements with the same value."""
    order = np.argsort(group, kind="stable")
    return (np.arange(len(order)) - np.searchsorted(group[order], group[order]))[np.argsort(order)]


def _get_protocol(dataset: Dataset, split: Split) -> Protocol:
    if split == "validation" and dataset.validation_protocol:
        return dataset.validation_protocol
    return dataset.protocol or "all"


def _check_true_match_exists(splits: PreparedSplits) -> None:
    query, gallery = splits.draws[0]
    identity = splits.scored.identity
    source = splits.scored.camera if splits.protocol == "cross-camera" else splits.scored.content
    if not any(((identity[gallery] == identity[row]) & (source[gallery] != source[row])).any() for row in query):
        raise UserError(
            f"No {splits.split} query of {splits.name} has a true match under the {splits.protocol} protocol. "
            "Add images of each identity from other occasions, or increase data.validation."
        )


def count_batch_identities(config: Config, splits: PreparedSplits) -> int:
    """Return P, the number of identities in a batch: `train.identities`, limited to the training identities."""
    return min(config.train.identities or DEFAULT_IDENTITIES, splits.class_count)


def check_compatibility(config: Config, splits: PreparedSplits) -> None:
    """Raise `UserError` if `config` needs labels that `splits` lacks, and warn if `train.identities` is too large."""
    if config.train.identities and config.train.identities > splits.class_count:
        warn_once(
            f"{splits.name} has {splits.class_count} identities to train on, "
            "so train.identities is limited to that number."
        )
    for label, component in config.needs_labels.items():
        if (getattr(splits.train, label) < 0).all():
            raise UserError(
                f"{component} needs {label} labels, and no training image of {splits.name} has one. Add a `{label}` "
                f"column ({', '.join(CATEGORIES[label])}) to the manifest, or pass a file of image,pose rows with "
                "--set data.poses=FILE. Labelling a subset of the images is sufficient."
            )


def compute_fingerprint(dataset: Dataset, split: Split) -> str:
    """Return a hash of the pixels, labels and protocol that affect a run scored on `split`.

    Studies store the result, so the hashed values and strings must not change.
    """
    table = dataset.select_rows(*TRAINING_SPLITS) if split == "validation" else dataset.table
    optional_parts: list[object] = []
    if dataset.conversions:
        conversions = [dataset.conversions.get(digest) for digest in table["digest"].to_pylist()]
        if any(conversions):
            optional_parts.append(conversions)
    if dataset.known_individuals or dataset.scores_bursts:
        optional_parts.append(encode_labels(table["burst"]).tolist())
    if dataset.scores_bursts:
        optional_parts.append("split version 2")
    if split == "validation" and dataset.validation_repaired:
        optional_parts.append("validation repaired")
    if dataset.labels != "identities":
        optional_parts.append([dataset.labels, table["time"].to_pylist()])
    parts = [
        json.dumps(_get_protocol(dataset, split)).encode(),
        *(serialize_column(table[name]) for name in _LABEL_COLUMNS),
        *(json.dumps(part).encode() for part in optional_parts),
    ]
    return compute_content_key(b"[%b]" % b", ".join(parts))
