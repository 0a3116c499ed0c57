"""Loading and validation of a data set. All its problems are collected in one pass."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from reidsearch.config.schema import DataConfig
from reidsearch.data import split_version_1
from reidsearch.data.bursts import Bursts, group_into_bursts
from reidsearch.data.contrast import ContrastMode
from reidsearch.data.dataset import (
    TEST_SPLITS,
    TRAINING_SPLITS,
    Dataset,
    encode_labels,
    format_examples,
    mask_rows,
    with_column,
)
from reidsearch.data.image_cache import check_images, compute_digests
from reidsearch.data.index_cache import load_cached_index
from reidsearch.data.label_kinds import label_by_digest, read_training_source
from reidsearch.data.leakage import mark_seen_identities
from reidsearch.data.poses import add_poses
from reidsearch.data.splits import KNOWN_INDIVIDUALS_HINT, assign_protocols, complete_splits
from reidsearch.errors import UserError

_MAX_LEAK_EXAMPLES = 5
_MAX_LISTED_PROBLEMS = 20
_MIN_RELIABLE_IDENTITIES = 20
_BURSTS_DESCRIPTION = "bursts (near-identical frames, a track, or photos taken seconds apart)"
_PROXY_TEST_NOTE = (
    "No test split with identities can be scored, so held-out images get only the label-free proxy score."
)
_SPLIT_VERSION_1_NOTE = (
    "data.split_version is 1, which reproduces the splits and scores of release 0.3.0: frames of one burst can "
    "retrieve each other. For a new run, use --set data.split_version=2."
)


def inspect_dataset(data: DataConfig) -> Dataset:
    """Read the data set that `data` specifies, and add its splits, protocols, file digests, notes and problems.

    Unlike `load_dataset`, this returns a data set that has problems.
    """
    return load_cached_index(data, _build_dataset)


def _build_dataset(data: DataConfig) -> Dataset:
    dataset = read_training_source(data)
    if data.poses:
        dataset = add_poses(dataset, Path(data.poses))
    if not dataset.table:
        empty_dataset = replace(dataset, table=with_column(dataset.table, "digest", []), protocol="all")
        return empty_dataset.with_messages(problems=[f"{data.path} has no images"])
    dataset = complete_splits(prepare_for_split(dataset, data), data.seed)
    if dataset.labels != "identities" and dataset.split_made and _lacks_true_matches(dataset):
        dataset = replace(dataset, has_test_labels=False)
    if not dataset.has_test_labels:
        return replace(dataset, protocol="all").with_messages([_PROXY_TEST_NOTE], find_leaks(dataset))
    dataset = assign_protocols(dataset, data.validation, data.seed)
    unmatched_count = _count_unmatched_queries(dataset)
    problems = [*find_leaks(dataset), *_find_split_problems(dataset, unmatched_count)]
    return dataset.with_messages(_describe_splits(dataset, unmatched_count), problems)


def prepare_for_split(dataset: Dataset, data: DataConfig) -> Dataset:
    """Validate the images of `dataset`, and add what constrains a split under `data`: bursts and seen identities."""
    dataset = validate_images(dataset, data.contrast)
    if dataset.labels == "none":
        dataset = label_by_digest(dataset)
    if data.individuals == "known":
        dataset = replace(dataset, known_individuals=True, protocol="all")
    return mark_seen_identities(_add_bursts(dataset, data), data)


def _add_bursts(dataset: Dataset, data: DataConfig) -> Dataset:
    """Add the column `burst`, the path of each row's representative. A published benchmark keeps its own protocol."""
    table = dataset.table
    if (dataset.published or dataset.closed_set or not dataset.has_test_labels) and not dataset.known_individuals:
        return dataset
    if data.split_version == 1:
        dataset = dataset.with_messages([_SPLIT_VERSION_1_NOTE])
        if not dataset.known_individuals:
            return dataset
    bursts = Bursts(np.arange(len(table)), np.zeros(len(table), bool))
    if not dataset.problems and data.split_version == 1:
        bursts = bursts._replace(representative=split_version_1.find_bursts(table, data.contrast))
    elif not dataset.problems:  # an unreadable image has no thumbnail
        bursts = group_into_bursts(table, data.contrast, tracks_span_cameras=dataset.known_individuals)
    table = with_column(table, "burst", table["path"].take(bursts.representative).combine_chunks())
    table = table.append_column("within_sequence", pa.array(bursts.within_sequence))
    return replace(dataset, table=table, scores_bursts=data.split_version > 1).with_messages(_describe_bursts(bursts))


def _describe_bursts(bursts: Bursts) -> Iterator[str]:
    image_count = len(bursts.representative)
    burst_count = len(np.unique(bursts.representative))
    if burst_count < image_count:
        yield (
            f"The {image_count:,} images form {burst_count:,} {_BURSTS_DESCRIPTION}. "
            "The images of a burst stay in one split, and never retrieve each other."
        )
    if bursts.within_sequence.any():
        gap = f"are over {bursts.gap_seconds:.1f} s apart and " if bursts.gap_seconds else ""
        yield (
            "Most identities have one track or sequence. "
            f"Two of its frames count as a true match if they {gap}are not near-identical."
        )


def load_dataset(data: DataConfig) -> Dataset:
    """Return the validated data set that `data` specifies. Raise `UserError` if it has problems."""
    dataset = inspect_dataset(data)
    raise_if_invalid(dataset.name, dataset.problems)
    return dataset


def raise_if_invalid(name: str, problems: tuple[str, ...]) -> None:
    """Raise a `UserError` that lists the first `problems` of the data set `name`, if there are any."""
    if problems:
        lines = list(problems[:_MAX_LISTED_PROBLEMS])
        if len(problems) > _MAX_LISTED_PROBLEMS:
            lines.append(f"and {len(problems) - _MAX_LISTED_PROBLEMS:,} more, which `reidsearch data check` lists")
        raise UserError("\n  ".join([f"Fix these problems in {name}:", *lines]))


def validate_images(dataset: Dataset, contrast: ContrastMode) -> Dataset:
    """Add the column `digest`, a problem for each unreadable image, and notes on blank and converted images.

    `contrast` is how images of more than 8 bits are decoded.
    """
    table = with_column(dataset.table, "digest", compute_digests(dataset.table["path"]))
    checks = check_images(table, contrast)
    problems = [f"{_format_location(table, row)}: {check.error}" for row, check in checks.items() if check.error]
    conversions = {}
    locations_by_description = defaultdict(list)
    for row, check in checks.items():
        if check.conversion:
            conversions[table["digest"][row].as_py()] = check.conversion
            locations_by_description[check.conversion].append(_format_location(table, row))
        if check.uniform_colour:
            locations_by_description["blank, all one colour"].append(_format_location(table, row))
    notes = []
    for description, locations in locations_by_description.items():
        examples = format_examples(locations, 3 if description in conversions.values() else 10)
        notes.append(f"{len(locations):,} images are {description}: {examples}.")
    blank_colour_counts = Counter(check.uniform_colour for check in checks.values() if check.uniform_colour)
    if len(table) > 1 and len(table) in blank_colour_counts.values():
        remedy = (
            "export them again" if contrast == "stretch" else "for float or 16-bit files, set data.contrast=stretch"
        )
        problems.append(f"every image is blank, such as {_format_location(table, 0)}: {remedy}")
    return replace(dataset, table=table, conversions=conversions).with_messages(notes, problems)


def _format_location(table: pa.Table, row: int) -> str:
    """Return the image's path, preceded by the manifest row that lists it, if any."""
    origin, path = table["origin"][row].as_py(), table["path"][row].as_py()
    return f"{origin}: {path}" if origin else path


def find_leaks(dataset: Dataset) -> Iterator[str]:
    """Yield a problem for each pair of splits that have identities or images in common.

    For known individuals, whose splits share identities by design, bursts are compared instead.
    """
    if dataset.closed_set:
        return
    table = dataset.table
    if not dataset.known_individuals:
        yield from _find_overlaps(table, {"identity": "identities", "digest": "images"})
        return
    is_gallery = mask_rows(table, "split", "gallery")
    problems = list(_find_overlaps(table.filter(~is_gallery), {"burst": _BURSTS_DESCRIPTION, "digest": "images"}))
    if not problems:
        # The gallery is relabelled as `train`, since `_find_overlaps` treats queries and gallery as one split.
        test_table = with_column(table, "split", np.where(is_gallery, "train", "query"))
        test_table = test_table.filter(mask_rows(table, "split", *TEST_SPLITS))
        overlaps = _find_overlaps(test_table, {"burst": _BURSTS_DESCRIPTION})
        problems = [problem.replace("train and test", "gallery and query") for problem in overlaps]
    yield from problems


def _find_overlaps(table: pa.Table, plural_by_column: dict[str, str]) -> Iterator[str]:
    """Yield a problem for each column and each pair of train, validation and test that share one of its values."""
    split_codes = encode_labels(table["split"], (*TRAINING_SPLITS, *TEST_SPLITS, "test")).clip(max=2)
    splits = np.array(["train", "validation", "test", None])[split_codes]
    for column, plural in plural_by_column.items():
        unique_counts = (len(table[column].filter(split_codes == code).unique()) for code in range(3))
        if sum(unique_counts) == len(table[column].unique()):
            continue
        first_row_by_value: dict[str, int] = {}
        examples_by_split_pair: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
        for row, value in enumerate(table[column].to_pylist()):
            first_row = first_row_by_value.setdefault(value, row)
            if value and splits[row] and splits[first_row] and splits[first_row] != splits[row]:
                prefix = f"{value}: " if column == "identity" else ""
                example = f"{prefix}{_format_location(table, first_row)} and {_format_location(table, row)}"
                examples_by_split_pair[splits[first_row], splits[row]].setdefault(value, example)
        for (first_split, second_split), examples in examples_by_split_pair.items():
            lines = [
                f"{len(examples)} {plural} in both {first_split} and {second_split}, which would inflate the scores:",
                *list(examples.values())[:_MAX_LEAK_EXAMPLES],
            ]
            if column == "identity":
                lines += [
                    "Keep each identity in one split. If the numbering restarts in each split, prefix the names with "
                    "the split.",
                    KNOWN_INDIVIDUALS_HINT,
                ]
            yield "\n    ".join(lines)


def _count_unmatched_queries(dataset: Dataset) -> int:
    """Count the test queries whose identity is not in the gallery under another camera, burst or digest."""
    source_column = "camera" if dataset.protocol == "cross-camera" else "burst" if dataset.scores_bursts else "digest"
    gallery_pairs, query_pairs = (
        zip(table["identity"].to_pylist(), table[source_column].to_pylist(), strict=True)
        for table in (dataset.select_rows("gallery"), dataset.select_rows("query"))
    )
    gallery_sources = defaultdict(set)
    for identity, source in gallery_pairs:
        gallery_sources[identity].add(source)
    return sum(gallery_sources[identity] <= {source} for identity, source in query_pairs if source)


def _lacks_true_matches(dataset: Dataset) -> bool:
    """Return whether the test split of `dataset` consists of tracks that are too short to score."""
    is_tracks = dataset.labels == "tracks" and not dataset.select_rows("query")["track"].null_count
    return is_tracks and _count_unmatched_queries(dataset) == len(dataset.select_rows("query"))


def _find_split_problems(dataset: Dataset, unmatched_count: int) -> Iterator[str]:
    """Yield a problem if there is nothing to train on, or nothing to score."""
    if not dataset.select_rows(*TRAINING_SPLITS):
        yield "no image is in the train split"
    if dataset.known_individuals and dataset.split_made and not (dataset.select_rows("query") or dataset.seen):
        yield (
            "each individual's images are all one burst, so none can be held out for testing. "
            "Add photos taken on other occasions"
        )
    elif dataset.select_rows(*TEST_SPLITS) and unmatched_count == len(dataset.select_rows("query")):
        qualifier = " from another camera" if dataset.protocol == "cross-camera" else ""
        if not qualifier and dataset.scores_bursts:
            qualifier = f" in another of its {_BURSTS_DESCRIPTION}"
        yield (
            f"no query's identity has a gallery image{qualifier}, so nothing can be scored. Add images taken on other "
            "occasions, or give the frames of long tracks a `time` column in a manifest"
        )


def _describe_splits(dataset: Dataset, unmatched_count: int) -> Iterator[str]:
    """Yield the notes on how `dataset` is split and scored."""
    table = dataset.table
    if dataset.split_made:
        yield "The data specifies no queries and gallery, so a seeded split was generated. It is saved as split.csv."
    if dataset.known_individuals:
        yield "Scored on the same individuals in new photos."
    elif not dataset.closed_set and (identity_count := len(table["identity"].unique())) < _MIN_RELIABLE_IDENTITIES:
        yield f"{identity_count} identities are too few for a reliable score on held-out ones. {KNOWN_INDIVIDUALS_HINT}"
    if dataset.protocol == "all":
        ignored = "the query's own burst" if dataset.scores_bursts else "the query image itself"
        yield f"Scored under the `all` protocol: cameras are not used, and only {ignored} is ignored."
    if (
        dataset.labels == "identities"
        and dataset.validation_protocol != dataset.protocol
        and dataset.select_rows(*TRAINING_SPLITS)
    ):
        yield (
            f"Trials are scored under the `{dataset.validation_protocol}` protocol, which was inferred from the "
            "validation split's cameras."
        )
    if unmatched_count:
        query_count = len(dataset.select_rows("query"))
        yield f"{unmatched_count} of {query_count} queries have no true match in the gallery, and are skipped."
    for split, published_count in dataset.published.items():
        if (image_count := int(mask_rows(table, "split", split).sum())) != published_count:
            yield f"{split} has {image_count:,} images, and the published {dataset.name} has {published_count:,}."
    digests = dataset.select_rows(*TRAINING_SPLITS)["digest"].drop_null()
    if duplicate_count := len(digests) - len(digests.unique()):
        yield f"{duplicate_count} training images are exact duplicates of others."
