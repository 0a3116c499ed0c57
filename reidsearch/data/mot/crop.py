"""Crop tracks from their frames into one directory per identity, and write a manifest."""

import re
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from reidsearch.data.csv_text import write_csv
from reidsearch.data.dataset import format_examples
from reidsearch.data.labels import is_missing, normalize_camera, normalize_identity, normalize_whitespace
from reidsearch.data.mot.boxes import Boxes, compute_visible_fractions, read_track_file
from reidsearch.data.mot.sequence import Frame, MotSequence
from reidsearch.data.thumbnail_similarity import NEAR_DUPLICATE_CORRELATION, THUMBNAIL_SIZE, compute_signatures
from reidsearch.errors import UserError
from reidsearch.utils.console import track_progress
from reidsearch.utils.files import compute_content_key, explain_full_disk

_UNSAFE_IN_FILE_NAME = re.compile(r"[/\\%\x00-\x1f]")
_JPEG_QUALITY = 95
_DUPLICATE_WINDOW = 256
"""Number of a track's most recently saved crops that a new crop is compared with."""


def crop_sequences(
    paths: list[Path], output_directory: Path, min_size: int, min_visibility: float, class_name: str | None = None
) -> dict[str, Any]:
    """Crop the tracks of MOT sequences into a data set, and return the result of `api.crop_data`.

    Parameters
    ----------
    paths
        Sequence directories, or videos with a track file of the same stem.
    output_directory
        A new or empty directory. It is written atomically, so a failure leaves nothing in it.
    min_size
        Minimum length of a box's longer side, in pixels. The shorter side must be at least a third of it.
    min_visibility
        Minimum visible fraction of a box, from 0 to 1.
    class_name
        The only class to crop, or None for all.

    Raises
    ------
    UserError
        If an input is invalid, or if every box is dropped.
    """
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise UserError(f"{output_directory} is not empty. Give a new directory, and all sequences in one command.")
    sequences, names = list(map(MotSequence.from_path, paths)), _make_sequence_names(paths)
    track_files = [read_track_file(sequence.track_file, sequence.read_frame_size()) for sequence in sequences]
    boxes = [_split_tracks_by_class(track_file.boxes) for track_file in track_files]
    _raise_if_duplicate_sequences(sequences, boxes)
    classes = _count_classes(boxes)
    class_name = None if class_name is None else _find_class(class_name, classes)
    staging_directory = output_directory.with_name(f".{uuid.uuid4().hex[:8]}.{output_directory.name}")
    croppers = [_SequenceCropper(name, staging_directory, min_size, min_visibility, class_name) for name in names]
    try:
        with explain_full_disk(output_directory, staging_directory, None):
            staging_directory.mkdir(parents=True)
            for cropper, sequence, sequence_boxes in zip(croppers, sequences, boxes, strict=True):
                cropper.crop_sequence(sequence, sequence_boxes)
            rows = [row for cropper in croppers for row in cropper.rows]
            dropped = sum((cropper.dropped for cropper in croppers), Counter[str]())
            if not rows:
                raise UserError(
                    f"Every box is dropped: {describe_dropped(dropped)}. Lower --min-size or --min-visibility."
                )
            write_csv(staging_directory / "manifest.csv", pa.Table.from_pylist(rows))
            staging_directory.replace(output_directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    return {
        "folder": str(output_directory),
        "images": len(rows),
        "identities": len({row["identity"] for row in rows}),
        "dropped": dict(dropped),
        "classes": classes,
        "notes": [
            " ".join([f"{name}:", *track_file.notes, sequence.describe_clock()])
            for name, track_file, sequence in zip(names, track_files, sequences, strict=True)
        ],
    }


def _split_tracks_by_class(boxes: Boxes) -> Boxes:
    """Prefix each track with its class if the tracker numbers each class separately.

    That is detected from a track ID that has two classes in one frame.
    """
    has_track = boxes.track != ""
    keys = set(
        zip(*(column[has_track].tolist() for column in (boxes.frame, boxes.track, boxes.class_name)), strict=True)
    )
    if len({key[:2] for key in keys}) == len(keys):
        return boxes
    return boxes._replace(track=np.where(has_track, boxes.class_name + "_" + boxes.track, ""))


def _count_classes(sequences: list[Boxes]) -> dict[str, dict[str, int]]:
    """Return the `tracks` and `boxes` of each class, without ignored boxes and those that have no track."""
    classes: dict[str, Counter[str]] = defaultdict(Counter)
    for boxes in sequences:
        is_counted = ~boxes.ignored & (boxes.track != "") & (boxes.class_name != "")
        for name in np.unique(boxes.class_name[is_counted]).tolist():
            tracks = boxes.track[is_counted & (boxes.class_name == name)]
            classes[name].update(tracks=len(np.unique(tracks)), boxes=len(tracks))
    return {name: dict(counts) for name, counts in sorted(classes.items())}


def _find_class(requested: str, classes: Collection[str]) -> str:
    """Return the name in `classes` that equals `requested`, ignoring case. Raises UserError if there is none."""
    for name in classes:
        if name.casefold() == normalize_identity(requested).casefold():
            return name
    available = (
        f"the classes are {format_examples(list(classes), 20)}" if classes else "no track file has a class column"
    )
    raise UserError(f"--class is {requested!r}, but {available}.")


def describe_dropped(dropped: dict[str, int]) -> str:
    """Format the box counts in `dropped`, keyed by reason, as text such as `6 tiny, 2 hidden`."""
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items()) or "none"


def _raise_if_duplicate_sequences(sequences: list[MotSequence], boxes: list[Boxes]) -> None:
    """Raise UserError if two sequences have the same boxes and the same first 16 MiB of video or first frame."""
    sequences_by_key: dict[str, MotSequence] = {}
    for sequence, sequence_boxes in zip(sequences, boxes, strict=True):
        media_file = sequence.video or min(sequence.images.values())
        with media_file.open("rb") as file:
            key = compute_content_key(sequence_boxes.corners.tobytes() + file.read(2**24))
        if (other := sequences_by_key.setdefault(key, sequence)) is not sequence:
            raise UserError(
                f"{other.path} and {sequence.path} are one sequence, whose identities would be counted twice. "
                "Give only one of them."
            )


def _make_sequence_names(paths: list[Path]) -> list[str]:
    """Return a name for each path, prefixed with a number unless all are valid and distinct as camera labels."""
    names = [
        normalize_whitespace(path.stem if path.is_file() else path.name).replace("\\", "-").lstrip(".")
        for path in paths
    ]
    counts = Counter(map(normalize_camera, names))
    are_distinct = all(count == 1 for count in counts.values()) and not any(map(is_missing, names))
    return names if are_distinct else [f"{number}-{name}" for number, name in enumerate(names, 1)]


class _SequenceCropper:
    """Crop one sequence, collecting manifest `rows` and the counts of `dropped` boxes by reason."""

    def __init__(
        self, name: str, output_directory: Path, min_size: int, min_visibility: float, class_name: str | None
    ) -> None:
        self.name = name
        self.output_directory = output_directory
        self.min_size = min_size
        self.min_visibility = min_visibility
        self.class_name = class_name
        self.rows: list[dict[str, str | float]] = []
        self.dropped = Counter[str]()
        self.signatures_by_track: dict[str, list[np.ndarray]] = defaultdict(list)
        self.spans_by_track: dict[str, dict[str, float]] = {}
        """The times of each track's first and last box, including dropped boxes. `group` reads them."""

    def crop_sequence(self, sequence: MotSequence, boxes: Boxes) -> None:
        """Decode each frame of `sequence` that has `boxes`, and save the crops that pass the filters."""
        frame_indexes, starts = np.unique(boxes.frame, return_index=True)
        frames = zip(
            np.split(np.arange(len(boxes.frame)), starts[1:]), sequence.read_frames(frame_indexes.tolist()), strict=True
        )
        for rows, frame in track_progress(frames, f"Cropping {self.name}", len(frame_indexes)):
            self._crop_frame(frame, Boxes(*(column[rows] for column in boxes)))
        self.rows = [row | self.spans_by_track[str(row["track"])] for row in self.rows]

    def _crop_frame(self, frame: Frame, boxes: Boxes) -> None:
        image = frame.image
        clipped = boxes.corners.round().clip(0, image.size * 2).astype(int)
        sides = clipped[:, 2:] - clipped[:, :2]
        visible_fractions = np.where(
            np.isnan(boxes.visibility), compute_visible_fractions(boxes.corners, *image.size), boxes.visibility
        )
        masks_by_reason = {
            "marked as ignored": boxes.ignored,
            "without a track": boxes.track == "",
            "of another class": (boxes.class_name != self.class_name) & (self.class_name is not None),
            "hidden": visible_fractions < self.min_visibility,
            "tiny": (sides.max(1) < self.min_size) | (sides.min(1) < max(1, self.min_size / 3)),
            "of a track with two boxes in one frame": (boxes.track == boxes.track[:, None]).sum(1) > 1,
        }
        seconds = round(frame.seconds, 3)
        for row, track_id in enumerate(boxes.track.tolist()):
            self.spans_by_track.setdefault(f"{self.name}_{track_id}", {"track_start": seconds})["track_end"] = seconds
            if reason := next((reason for reason, mask in masks_by_reason.items() if mask[row]), None):
                self.dropped[reason] += 1
            else:
                self._save_unless_duplicate(image.crop(tuple(clipped[row].tolist())), track_id, frame)

    def _save_unless_duplicate(self, crop: Image.Image, track_id: str, frame: Frame) -> None:
        """Save `crop` and add its manifest row, unless it is a near-duplicate of a saved crop of its track."""
        [signature] = compute_signatures(np.asarray(crop.resize(THUMBNAIL_SIZE, Image.Resampling.BICUBIC))[None])
        saved_signatures = self.signatures_by_track[track_id]
        if saved_signatures and not (
            signature.any()
            and (np.array(saved_signatures[-_DUPLICATE_WINDOW:]) @ signature).max() < NEAR_DUPLICATE_CORRELATION
        ):
            self.dropped["near-identical"] += 1
            return
        saved_signatures.append(signature)
        identity = f"{self.name}_{track_id}"
        directory_name = _UNSAFE_IN_FILE_NAME.sub(lambda match: f"%{ord(match[0]):02X}", identity)
        (self.output_directory / directory_name).mkdir(exist_ok=True)
        path = f"{directory_name}/{frame.frame_index + 1:06}.jpg"
        crop.save(self.output_directory / path, quality=_JPEG_QUALITY)
        self.rows.append(
            {
                "path": path,
                "identity": identity,
                "camera": self.name,
                "track": identity,
                "time": round(frame.seconds, 3),
            }
        )
