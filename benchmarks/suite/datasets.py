"""The suite's data sets. Each becomes train.csv, which a system is given, and test.csv, which has other identities."""

import csv
import hashlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

_TEST_FRACTION = 1 / 3
_MAX_TEST_IMAGES = 20
"""For each identity."""
_MAX_CORRELATION = 0.8
"""Of the 16×16 thumbnails of two test images of one identity. Above it, they count as frames of one burst."""
_MOT_FRAME_INTERVAL, _MOT_TEST_FRAME_INTERVAL = 5, 25
_MOT_EXCLUDED_SEQUENCE = "PETS09-S2L1"
"""Its ground truth gives a returning person a new ID, which would put one person in both splits."""
_MOT_MIN_VISIBILITY, _MOT_MIN_HEIGHT = 0.5, 50


class Row(NamedTuple):
    """An image. In test.csv, its `role` is `query`, `gallery` or `both`."""

    path: str
    identity: str
    camera: str = ""
    role: str = "both"


Splits = tuple[list[Row], list[Row]]


def split_market(source: Path, directory: Path) -> Splits:
    """Return the published splits, without the junk images."""

    def list_rows(name: str, role: str) -> list[Row]:
        return [Row(str(file), file.name[:4], file.name[6], role) for file in sorted(source.glob(f"{name}/[0-9]*.jpg"))]

    return list_rows("bounding_box_train", ""), list_rows("query", "query") + list_rows("bounding_box_test", "gallery")


def split_vehicles(source: Path, directory: Path) -> Splits:
    files = sorted(source.glob("images/**/*_cam?.jpg"), key=lambda file: file.name)
    return _hold_out_identities([Row(str(file), *file.stem.rsplit("_", 1)) for file in files])


def split_identity_directories(source: Path, directory: Path) -> Splits:
    """Pool the images in SPLIT/IDENTITY/, and keep one test image of each burst."""
    files = sorted(file for file in source.glob("*/*/*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
    train_rows, test_rows = _hold_out_identities([Row(str(file), file.parent.name) for file in files])
    return train_rows, list(_drop_bursts(test_rows))


def split_mot(source: Path, directory: Path) -> Splits:
    """Crop the visible ground-truth pedestrians into `directory`. A track is an identity."""
    rows = []
    for file in sorted(file for file in source.glob("*/gt/gt.txt") if file.parents[1].name != _MOT_EXCLUDED_SEQUENCE):
        sequence, boxes = file.parents[1], np.loadtxt(file, delimiter=",")
        is_usable = (boxes[:, 6] > 0) & (boxes[:, 5] >= _MOT_MIN_HEIGHT) & (boxes[:, 0] % _MOT_FRAME_INTERVAL == 0)
        if boxes.shape[1] == 9:  # MOT16 adds the class and the visibility
            is_usable &= (boxes[:, 7] == 1) & (boxes[:, 8] >= _MOT_MIN_VISIBILITY)
        for frame, frame_boxes in itertools.groupby(sorted(boxes[is_usable].tolist()), key=lambda box: int(box[0])):
            image = Image.open(sequence / "img1" / f"{frame:06}.jpg")
            for _, track, left, top, width, height, *_ in frame_boxes:
                path = directory / "crops" / f"{sequence.name}-{track:.0f}" / f"{frame}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                image.crop((left, top, left + width, top + height)).save(path, quality=95)
                rows.append(Row(str(path), path.parent.name))
    train_rows, test_rows = _hold_out_identities(rows)
    distant_rows = [row for row in test_rows if int(Path(row.path).stem) % _MOT_TEST_FRAME_INTERVAL == 0]
    return train_rows, list(_drop_bursts(distant_rows))


SPLITTERS: dict[str, Callable[[Path, Path], Splits]] = {
    "market": split_market,
    "vehicles": split_vehicles,
    "cattle": split_identity_directories,
    "lions": split_identity_directories,
    "nyala": split_identity_directories,
    "mot": split_mot,
}


def _hold_out_identities(rows: list[Row]) -> Splits:
    names = sorted({row.identity for row in rows}, key=lambda name: hashlib.sha256(name.encode()).digest())
    test_names = set(names[: round(_TEST_FRACTION * len(names))])
    return [row for row in rows if row.identity not in test_names], [row for row in rows if row.identity in test_names]


def _drop_bursts(rows: list[Row]) -> Iterator[Row]:
    signatures: dict[str, list[np.ndarray]] = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(rows)):
        row = rows[index]
        if len(others := signatures[row.identity]) < _MAX_TEST_IMAGES:
            thumbnail = np.asarray(Image.open(row.path).convert("RGB").resize((16, 16)), float)
            signature = (thumbnail - thumbnail.mean((0, 1))).ravel()
            signature /= np.linalg.norm(signature)
            if all(signature @ other < _MAX_CORRELATION for other in others):
                others.append(signature)
                yield row


def prepare_dataset(name: str, source: Path, directory: Path) -> None:
    """Write train.csv and test.csv of the data set `name` at `source` into `directory`, unless they exist."""
    if (directory / "test.csv").exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    train_rows, test_rows = SPLITTERS[name](source.absolute(), directory.absolute())
    column_count = 3 if train_rows[0].camera else 2
    write_table(directory / "train.csv", [row[:column_count] for row in (Row._fields, *train_rows)])
    write_table(directory / "test.csv", [Row._fields, *test_rows])


def write_table(file: Path, rows: list[tuple[str, ...]]) -> None:
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)


def read_rows(file: Path) -> list[Row]:
    with file.open(newline="") as stream:
        return [Row(**fields) for fields in csv.DictReader(stream)]
