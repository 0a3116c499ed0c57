"""Locate a MOT sequence's track file and frames, and decode the frames."""

import configparser
import math
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, Self

from PIL import Image

from reidsearch.data.file_scanner import IMAGE_SUFFIXES, is_system_file
from reidsearch.data.images import read_image_size, read_rgb
from reidsearch.data.labels import parse_number
from reidsearch.errors import UserError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".ts", ".mts", ".wmv")
_TRACK_FILE_SUFFIXES = (".txt", ".csv")
_DEFAULT_FRAME_RATE = 30
_LAYOUT_HINT = (
    "Give a directory with gt/gt.txt and either img1/ or one video, or a video beside a .txt file of the same name."
)


class Frame(NamedTuple):
    """A decoded frame."""

    frame_index: int
    """Zero-based."""
    seconds: float
    """Timestamp within the sequence."""
    image: Image.Image


class MotSequence(NamedTuple):
    """The files of one sequence: a track file, and either a video or one image per frame."""

    path: Path
    track_file: Path
    video: Path | None
    images: dict[int, Path]
    """Image files by zero-based frame index; empty if there is a video."""
    frame_rate: float | None
    """Frames per second, from seqinfo.ini."""

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Locate the files of the sequence at `path`: a directory, or a video or track file beside its counterpart.

        Raises UserError unless there is exactly one track file and one source of frames.
        """
        if path.is_file():
            sibling_files = [
                file
                for file in _list_files(path.parent, VIDEO_SUFFIXES + _TRACK_FILE_SUFFIXES)
                if file.stem == path.stem
            ]
            videos = [file for file in sibling_files if file.suffix.lower() in VIDEO_SUFFIXES]
            track_files, images = sibling_files, []
        elif path.is_dir():
            videos = _list_files(path, VIDEO_SUFFIXES)
            images = _list_files(path / "img1", IMAGE_SUFFIXES) or _list_files(path, IMAGE_SUFFIXES)
            images = [] if videos and not (path / "img1").is_dir() else images
            track_files = _list_files(path / "gt", _TRACK_FILE_SUFFIXES) + _list_files(path, _TRACK_FILE_SUFFIXES)
        else:
            raise UserError(f"{path} does not exist. {_LAYOUT_HINT}")
        track_files = [file for file in track_files if file.suffix.lower() in _TRACK_FILE_SUFFIXES]
        track_files = [file for file in track_files if file.stem == "gt"][:1] or track_files
        counts = {"track files": len(track_files), "videos or frame directories": bool(images) or len(videos)}
        for kind, count in counts.items():
            if count != 1:
                raise UserError(f"{path} has {count or 'no'} {kind}. {_LAYOUT_HINT}")
        return cls(
            path,
            track_files[0],
            None if images else videos[0],
            _index_images_by_frame(images),
            _read_frame_rate(path / "seqinfo.ini"),
        )

    def read_frame_size(self) -> tuple[int, int]:
        """Return the width and height of the first frame, in pixels."""
        if not self.video:
            return read_image_size(str(self.images[min(self.images)]))[::-1]
        with closing(self._decode_video_frames([0])) as frames:
            for frame in frames:
                return frame.image.size
        raise UserError(f"{self.video} has no frames.")

    def describe_clock(self) -> str:
        """Return a sentence that names the source of the frames' timestamps."""
        if self.video:
            return "Times are the video's timestamps."
        if self.frame_rate:
            return f"Times are at seqinfo.ini's {self.frame_rate:g} frames per second."
        return f"Times assume {_DEFAULT_FRAME_RATE} frames per second, since no seqinfo.ini gives a frameRate."

    def read_frames(self, frame_indexes: list[int]) -> Iterator[Frame]:
        """Yield the frames at the ascending, zero-based `frame_indexes`. Raises UserError if one is missing."""
        frame_rate = self.frame_rate or _DEFAULT_FRAME_RATE
        frames = (
            self._decode_video_frames(frame_indexes)
            if self.video
            else (
                Frame(index, index / frame_rate, read_rgb(str(self.images[index])))
                for index in frame_indexes
                if index in self.images
            )
        )
        for index in frame_indexes:
            frame = next(frames, None)
            if not frame or frame.frame_index != index:
                raise UserError(
                    f"{self.track_file} has boxes in frame {index + 1}, which {self.video or self.path} lacks."
                )
            yield frame

    def _decode_video_frames(self, frame_indexes: list[int]) -> Generator[Frame]:
        import av

        requested_indexes = set(frame_indexes)
        try:
            with av.open(str(self.video), options={"protocol_whitelist": "file"}) as video:
                (stream := video.streams.video[0]).codec_context.thread_type = "AUTO"
                frame_rate = float(stream.guessed_rate or _DEFAULT_FRAME_RATE)
                for index, frame in enumerate(video.decode(video=0)):
                    if index in requested_indexes:
                        image = frame.to_image()
                        image = image.rotate(frame.rotation, expand=True) if frame.rotation else image
                        yield Frame(index, index / frame_rate if frame.time is None else frame.time, image)
        except (av.FFmpegError, IndexError) as error:
            raise UserError(f"{self.video} is not a readable video: {error}") from None


def _read_frame_rate(file: Path) -> float | None:
    """Return the `frameRate` of a seqinfo.ini, or None if the file or the key is missing."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read(file, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UserError(f"{file} is not a UTF-8 INI file: {error}") from None
    text = next((section["frameRate"] for section in parser.values() if "frameRate" in section), None)
    if text is None:
        return None
    if not 0 < (frame_rate := parse_number(text)) < math.inf:
        raise UserError(f"{file}: frameRate is {text!r}, but must be a positive number of frames per second.")
    return frame_rate


def _list_files(directory: Path, suffixes: tuple[str, ...]) -> list[Path]:
    files = sorted(directory.iterdir()) if directory.is_dir() else []
    return [
        file for file in files if file.suffix.lower() in suffixes and not is_system_file(file.name) and file.is_file()
    ]


def _index_images_by_frame(images: list[Path]) -> dict[int, Path]:
    """Map zero-based frame indexes to `images` by the last number in each name, which is one-based unless one is 0."""
    images_by_number = {int(digits[-1]): image for image in images if (digits := re.findall(r"\d+", image.stem))}
    if len(images_by_number) < len(images):
        raise UserError(
            f"The frames in {images[0].parent} must have distinct numbers in their names, as in 000001.jpg."
        )
    first_number = 0 if 0 in images_by_number else 1
    return {number - first_number: image for number, image in images_by_number.items()}
