"""Parse identities, cameras and splits from the names of image files and directories."""

import re
from typing import NamedTuple

from reidsearch.data.labels import SPLIT_NAMES

MSMT_NAME = re.compile(r"(\d+)_\d+_(\d+)_\d{4}(?:morning|noon|afternoon)")
_MARS_NAME = re.compile(r"(\d{4}|00-1)C(\d)T\d{4}F")
_IDENTITY_AND_CAMERA = re.compile(r"(.+?)[_-](?:camera|cam|c)[_-]?(\d+)(?=$|[_. -]|[sft]\d)", re.IGNORECASE)
_CAMERA_FIRST = re.compile(r"cam(?:era)?[_-]?(\d+)(?=$|[_. -])", re.IGNORECASE)
_IDENTITY_AND_NUMBER = re.compile(r"(-1|\d{1,6}|[^\W\d_]+(?:[ _-][^\W\d_]+)*(?:[_-]?\d{1,6})?)[ _-]\(?\d+\)?")
_GENERIC_PREFIX = re.compile(
    r"(img|image|dsc[nf]?|pxl|photo|pic|frame|crop|shot|screenshot|cam|camera|c)[ _-]?\d*", re.I
)
_TRACK_WORDS = "burst|track|tracklet|seq|sequence|clip|video|vid|take"
_SESSION = re.compile(
    rf"(day|session|{_TRACK_WORDS}|visit|outfit|scene|t|s)[ _-]?\d+"
    r"|\d{4}[_-]?\d\d[_-]?\d\d.*|front|back|side|left|right|day|night|indoor|outdoor|images?|photos?|crops?",
    re.IGNORECASE,
)
_CAMERA_DIRECTORY = re.compile(r"(cam|camera|view)[ _-]?\d+|(cam|camera)([ _-]\w+|[a-d])", re.IGNORECASE)
_IGNORED_WORDS = {"image", "images", "img", "imgs", "set", "data", "split", "bounding", "box", "bbox", "crops"}


class NameLabels(NamedTuple):
    """The labels in a file name, or None for those that it lacks."""

    identity: str | None = None
    camera: str | None = None


def parse_file_name(file_name: str) -> NameLabels:
    """Parse the identity and the camera from `file_name`.

    `0001_c2…` and `car_7_cam2…` give both, `cam2_…` gives a camera, and `alice_3` gives an identity.
    """
    stem = file_name.rpartition(".")[0]
    if match := MSMT_NAME.match(stem) or _MARS_NAME.match(stem) or _IDENTITY_AND_CAMERA.match(stem):
        return NameLabels(None if _GENERIC_PREFIX.fullmatch(match[1]) else match[1], match[2])
    if match := _CAMERA_FIRST.match(stem):
        return NameLabels(None, match[1])
    if (
        (match := _IDENTITY_AND_NUMBER.fullmatch(stem))
        and not _GENERIC_PREFIX.fullmatch(match[1])
        and not is_session(match[1])
    ):
        return NameLabels(None if parse_split_name(match[1]) else match[1])
    return NameLabels()


def parse_split_name(name: str) -> str | None:
    """Return the canonical split for a `name` such as `Training` or `image_query`, or None if it is not one."""
    return SPLIT_NAMES.get(" ".join(word for word in re.split(r"[ _-]+", name.lower()) if word not in _IGNORED_WORDS))


def contains_split_name(name: str) -> bool:
    """Return whether `name` has a split's name as one of its words, as `train_v2` does."""
    return bool(
        re.search(r"(?<![a-z])(train(ing|val)?|test(ing)?|validation|query|gallery)(set)?(?![a-z])", name.lower())
    )


def is_camera(name: str) -> bool:
    """Return whether the directory `name` denotes a camera, such as `cam2` or `camera_left`."""
    return bool(_CAMERA_DIRECTORY.fullmatch(name))


def is_session(name: str) -> bool:
    """Return whether `name` denotes a recording session or a viewpoint, such as `day2`, `track_07` or `front`."""
    return bool(_SESSION.fullmatch(name))


def is_track_directory(name: str) -> bool:
    """Return whether the directory `name` denotes one burst or track, such as `burst2`."""
    return bool(re.fullmatch(rf"({_TRACK_WORDS})[ _-]?\d+", name, re.IGNORECASE))
