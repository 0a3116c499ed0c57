"""Infer labels from a directory tree of images.

Each directory level is interpreted as splits, cameras, modalities or identities from the whole tree. An ambiguous tree
is rejected.
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from reidsearch.data.dataset import TRAINING_SPLITS, Dataset, ImageRow, build_table, format_examples
from reidsearch.data.file_scanner import scan_directory
from reidsearch.data.labels import MODALITY_NAMES
from reidsearch.data.readers.file_names import (
    NameLabels,
    contains_split_name,
    is_camera,
    is_session,
    parse_file_name,
    parse_split_name,
)
from reidsearch.errors import UserError


class UnknownLayoutError(UserError):
    """The identities cannot be inferred from a directory tree. `cause` is the reason, as a clause."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


@dataclass(slots=True)
class _ImageEntry:
    """An image, with the labels that have been inferred so far."""

    relative_path: str
    directories: list[str]
    """Names of the ancestor directories that are not yet interpreted, outermost first."""
    name_labels: NameLabels
    identity: str = ""
    camera: str | None = None
    split: str | None = None
    modality: str = "visible"


def read_dataset(directory: Path, unlabelled: bool = False, used_files: Collection[Path] = ()) -> Dataset:
    """Read the images below `directory`, with labels inferred from directory and file names.

    Parameters
    ----------
    directory
        Root of the tree.
    unlabelled
        Whether a tree without splits keeps the images that are outside any identity's directory.
    used_files
        Files that the caller reads, and that are therefore not reported as skipped.

    Raises
    ------
    UnknownLayoutError
        If the layout is ambiguous, or has fewer than two identities.
    """
    scan = scan_directory(directory)
    used_paths = set(map(str, used_files))
    scan = scan._replace(skipped=[(kind, path) for kind, path in scan.skipped if path not in used_paths])
    images = _parse_paths(directory, scan.images)
    try:
        labelled, label_sources = _assign_labels(images)
    except UnknownLayoutError as error:
        remedy = "Use a directory of images for each identity, or a CSV manifest with the columns path and identity."
        error.args = (
            " ".join([f"No known layout in {directory}: {error.cause}.", remedy, *scan.describe_skipped(directory)]),
        )
        raise
    notes = [f"Read with {'; '.join(label_sources)}.", *scan.describe_skipped(directory)]
    if unlabelled and not labelled[0].split:
        labelled = images
    elif unlabelled_paths := [image.relative_path for image in images if not image.identity]:
        notes.append(
            f"{len(unlabelled_paths):,} images outside any identity's directory are left out: "
            f"{format_examples(unlabelled_paths)}."
        )
    return _build_dataset(directory, labelled, notes)


def read_unlabelled(directory: Path, force: bool) -> Dataset | None:
    """Read the images below `directory` with their splits and cameras, and with identities only in a test split.

    Unless `force` is set, return None if a table, a subdirectory or the file names may be meant to give identities.
    Raises UnknownLayoutError if there are no images, or if the splits or the test identities are ambiguous.
    """
    scan = scan_directory(directory)
    if not scan.images:
        return None
    images = _parse_paths(directory, scan.images)
    while (
        len({tuple(image.directories[:1]) for image in images}) == 1
        and images[0].directories
        and not parse_split_name(images[0].directories[0])
    ):
        for image in images:
            del image.directories[0]
    label_sources = []
    if all(image.directories for image in images) and _extract_splits(images):
        label_sources.append("splits from the directories")
    label_sources += _extract_cameras_and_modalities(images)
    training_images = [image for image in images if image.split in (None, *TRAINING_SPLITS)]
    names = [image.name_labels.identity for image in training_images if image.name_labels.identity]
    if not force and (
        any(path.lower().endswith((".csv", ".tsv", ".parquet")) for _, path in scan.skipped)
        or any(image.directories for image in training_images)
        or (2 * len(names) > len(training_images) and len(set(names)) > 1)
    ):
        return None
    if test_images := [image for image in images if image.split not in (None, *TRAINING_SPLITS)]:
        has_directories = all(image.directories for image in test_images)
        assign_identities = _assign_directory_identities if has_directories else _assign_file_name_identities
        label_sources.append(f"test {assign_identities(test_images)}")
    if images[0].camera or all(image.name_labels.camera for image in images):
        label_sources += _assign_file_name_cameras(images)
    notes = [f"Read with {'; '.join(label_sources or ['no cameras'])}.", *scan.describe_skipped(directory)]
    return _build_dataset(directory, images, notes)


def _parse_paths(directory: Path, paths: list[str]) -> list[_ImageEntry]:
    """Return an entry for each of the `paths` below `directory`. The list is emptied, since it may have millions."""
    root_length, images = len(str(directory).rstrip("/")) + 1, []
    while paths:
        *ancestors, file_name = (relative_path := paths.pop()[root_length:]).split("/")
        images.append(_ImageEntry(relative_path, list(map(sys.intern, ancestors)), parse_file_name(file_name)))
    return images[::-1]


def _build_dataset(directory: Path, images: list[_ImageEntry], notes: list[str]) -> Dataset:
    root = f"{str(directory).rstrip('/')}/"
    rows = (
        ImageRow(root + image.relative_path, image.identity, image.camera, image.split, image.modality)
        for image in images
    )
    return Dataset(directory.name, build_table(rows), notes=tuple(notes))


def _assign_labels(images: list[_ImageEntry]) -> tuple[list[_ImageEntry], list[str]]:
    """Label `images` in place. Return those that have an identity, and the source of each kind of label."""
    if not images:
        raise UnknownLayoutError("it has no images")
    label_sources: list[str] = []
    images = _strip_common_directories(images)
    if _extract_splits(images):
        label_sources.append("splits from the directories")
        images_by_split = [
            [image for image in images if image.split == split] for split in {image.split for image in images}
        ]
        for split_images in images_by_split:
            _strip_image_directory(split_images)
    label_sources += _extract_cameras_and_modalities(images)
    # A split may have a single identity directory, so the layout is determined per split.
    splits_with_directories = {image.split for image in images if image.directories}
    flat_images = [image for image in images if image.split not in splits_with_directories]
    nested_images = [image for image in images if image.directories]
    if misplaced_paths := [
        image.relative_path
        for image in images
        if image.split and image.split in splits_with_directories and not image.directories
    ]:
        raise UnknownLayoutError(
            f"{format_examples(misplaced_paths)} should be in SPLIT/IDENTITY/, as the split's other images are"
        )
    if nested_images:
        label_sources.append(_assign_directory_identities(nested_images))
    if flat_images:
        label_sources.append(_assign_file_name_identities(flat_images))
    images = [image for image in images if image.identity]
    if len({image.identity for image in images}) < 2:
        raise UnknownLayoutError(f"it seems to have only one identity, {images[0].identity}")
    return images, [*label_sources, *_assign_file_name_cameras(images)]


def _strip_common_directories(images: list[_ImageEntry]) -> list[_ImageEntry]:
    """Strip leading directories common to all images, such as `images/`. Drop a minority of images beside them."""
    while True:
        nested_images = [image for image in images if image.directories]
        top_names = {image.directories[0] for image in nested_images}
        if 2 * len(nested_images) < len(images) and not any(map(parse_split_name, top_names)):
            if nested_images:
                raise UnknownLayoutError(
                    f"most images are in no subdirectory, but others are in {format_examples(sorted(top_names))}"
                )
            return images
        if len(top_names) > 1 or parse_split_name(*top_names):
            return nested_images
        images = nested_images
        for image in images:
            del image.directories[0]


def _extract_splits(images: list[_ImageEntry]) -> bool:
    """Consume the outermost directory level as the splits if it is named after them, and return whether it is."""
    top_names = sorted({image.directories[0] for image in images if image.directories})
    splits = {name: split for name in top_names if (split := parse_split_name(name))}
    non_leaf_names = {image.directories[0] for image in images if len(image.directories) > 1}
    if len(splits) == 1 and len(top_names) > (1 if "Val" in splits else 3) and not non_leaf_names & splits.keys():
        splits = {}  # an identity may be named Val
    if not splits:
        nested_split_paths = [
            image.relative_path for image in images if any(map(parse_split_name, image.directories[1:]))
        ]
        if 2 * len(nested_split_paths) > len(images):
            raise UnknownLayoutError(f"the splits are not the outermost directories, as in {nested_split_paths[0]}")
        if len(split_like_names := list(filter(contains_split_name, top_names))) > 1 and len(top_names) < 10:
            raise UnknownLayoutError(
                f"{format_examples(split_like_names)} seem to be splits; "
                "rename them to train, validation, test, query or gallery"
            )
        return False
    if non_split_names := [name for name in top_names if name not in splits]:
        raise UnknownLayoutError(
            f"beside the splits {format_examples(list(splits))} there is {format_examples(non_split_names)}, "
            "which is not a split name"
        )
    for image in images:
        image.split = splits[image.directories.pop(0)]
    return True


def _strip_image_directory(images: list[_ImageEntry]) -> None:
    """Strip a leading `images/`, `imgs/` or `crops/` directory if all `images` have one."""
    if all(image.directories and image.directories[0].lower() in ("images", "imgs", "crops") for image in images):
        for image in images:
            del image.directories[0]


def _extract_cameras_and_modalities(images: list[_ImageEntry]) -> list[str]:
    """Consume the levels whose directories all name cameras, or all name modalities. Return the label sources."""
    label_sources = []
    for level in reversed(range(min(len(image.directories) for image in images))):
        names = {image.directories[level] for image in images}
        # c1, c2 and so on are cameras only if another level or the file name gives the identity.
        is_short_camera_level = all(re.fullmatch(r"[cC]\d{1,3}", name) for name in names) and all(
            len(image.directories) > 1 or image.name_labels.camera == image.directories[level][1:] for image in images
        )
        if (is_short_camera_level or all(map(is_camera, names))) and images[0].camera is None:
            label_sources.append("cameras from the directories")
            for image in images:
                image.camera = image.directories.pop(level)
        elif all(name.lower() in MODALITY_NAMES for name in names):
            label_sources.append("modalities from the directories")
            for image in images:
                image.modality = MODALITY_NAMES[image.directories.pop(level).lower()]
    return label_sources


def _assign_directory_identities(images: list[_ImageEntry]) -> str:
    """Set each image's identity from its directories, and return a description of the label source."""
    level = _infer_identity_level(images)
    for image in images:
        image.identity = "/".join(image.directories[: level + 1])
    if level and _has_repeated_names({(image.identity, image.directories[level]) for image in images}):
        raise UnknownLayoutError(
            f"directory names such as {images[0].directories[level]} repeat, and may be one identity or several"
        )
    _raise_if_file_names_disagree(images)
    return f"identities from the directories, such as {images[0].identity}"


def _infer_identity_level(images: list[_ImageEntry]) -> int:
    """Return the index of the directory level that names the identities: 0, or 1 if the file names agree with it.

    Raises UnknownLayoutError if either level could be the identities.
    """
    top_names = {image.directories[0] for image in images}
    if 2 * len(cameras := sorted(filter(is_camera, top_names))) > len(top_names):
        raise UnknownLayoutError(
            f"{format_examples(cameras)} seem to be cameras, but not all their sibling directories are"
        )
    children = defaultdict(set)
    nested_images = [image for image in images if len(image.directories) > 1]
    for image in nested_images:
        children[image.directories[0]].add(image.directories[1])
    branching_count = sum(len(children[image.directories[0]]) > 1 for image in nested_images)
    if 2 * branching_count < len(images):
        return 0
    for level in (0, 1):
        if len(nested_images) == len(images) and all(
            image.name_labels.identity == image.directories[level] for image in images
        ):
            return level
    if all(is_session(name) or is_camera(name) for names in children.values() for name in names):
        return 0
    are_numbered = all(re.fullmatch(r"(id|pid|p|person)?[_-]?\d+", name, re.IGNORECASE) for name in top_names)
    if are_numbered and len(top_names) > 2 * max(map(len, children.values())):
        return 0
    outer, inner = nested_images[0].directories[:2]
    raise UnknownLayoutError(f"in {nested_images[0].relative_path}, either {outer} or {inner} could be the identity")


def _raise_if_file_names_disagree(images: list[_ImageEntry]) -> None:
    """Reject directories, such as one per species or site, whose file names indicate several identities in each."""
    image_counts = Counter(
        (image.identity, image.name_labels.identity) for image in images if image.name_labels.identity
    )
    groups = {group for group, count in image_counts.items() if count > 1}
    directory_count = len({image.identity for image in images})
    has_cameras = all(image.name_labels.camera for image in images)
    cameras = {(image.identity, image.name_labels.camera) for image in images}
    if (
        has_cameras
        and len(cameras) == directory_count
        and not _has_repeated_names(cameras)
        and len(image_counts) > directory_count
    ):
        groups = set(image_counts)  # one directory per camera, in which an identity may have only one image
    if 2 * sum(image_counts[group] for group in groups) < len(images):
        return
    has_many_groups = len(groups) > directory_count * max(directory_count, 2)
    if has_many_groups or (has_cameras and not _has_repeated_names(groups) and len(groups) >= 2 * directory_count):
        directory = Counter(identity for identity, _ in sorted(groups)).most_common(1)[0][0]
        names = sorted(str(name) for identity, name in groups if identity == directory)
        raise UnknownLayoutError(
            f"either the directory {directory} is an identity, "
            f"or its files {format_examples(names, 3)} are several identities"
        )


def _has_repeated_names(pairs: set[tuple[str, str]] | set[tuple[str, str | None]]) -> bool:
    """Return whether two of `pairs` have the same second element."""
    return len({name for _, name in pairs}) < len(pairs)


def _assign_file_name_identities(images: list[_ImageEntry]) -> str:
    """Set each image's identity from its file name, and return a description of the label source."""
    has_cameras = any(image.name_labels.camera for image in images)
    unparsed_paths = [
        image.relative_path
        for image in images
        if not image.name_labels.identity or (has_cameras and not image.name_labels.camera)
    ]
    if unparsed_paths:
        raise UnknownLayoutError(
            f"{format_examples(unparsed_paths, 3)} is in no identity's directory, "
            "nor named like 0001_c2.jpg or alice_1.jpg"
        )
    for image in images:
        image.identity = str(image.name_labels.identity)
    return f"identities from the file names, such as {images[0].identity} from {images[0].relative_path}"


def _assign_file_name_cameras(images: list[_ImageEntry]) -> list[str]:
    """Set cameras from the file names if no directory gave them, and return the label sources."""
    paths_without_camera = [image.relative_path for image in images if not image.name_labels.camera]
    if images[0].camera or 2 * len(paths_without_camera) >= len(images):
        return [] if images[0].camera else ["no cameras"]
    if paths_without_camera:
        raise UnknownLayoutError(f"most file names give a camera, but not {format_examples(paths_without_camera, 3)}")
    for image in images:
        image.camera = image.name_labels.camera
    return ["cameras from the file names"]
