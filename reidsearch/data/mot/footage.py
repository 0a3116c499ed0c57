"""Recognise tracked footage, and crop it into a data set."""

from pathlib import Path

from reidsearch.data.file_scanner import is_system_file, list_subdirectories
from reidsearch.data.mot.crop import crop_sequences, describe_dropped
from reidsearch.data.mot.sequence import VIDEO_SUFFIXES
from reidsearch.data.readers.manifest import find_manifest
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

_MIN_SIZE, _MIN_VISIBILITY = 32, 0.5
_PROBED_DIRECTORY_COUNT = 20
"""If none of this many subdirectories is a sequence, the others are not listed: they may be many identities."""


def list_sequences(path: Path) -> list[Path]:
    """Return the sequences at `path`, as arguments of `data crop`, or an empty list if it is not footage.

    `path` is a video, a sequence directory, or a directory of either.
    """
    if not path.is_dir():
        return [path] if path.suffix.lower() in VIDEO_SUFFIXES else []
    if find_manifest(path):
        return []
    if sequences := _list_direct_sequences(path):
        return sequences
    for index, child in enumerate(list_subdirectories(path, max_count=None)):
        if index == _PROBED_DIRECTORY_COUNT and not sequences:
            break
        sequences += _list_direct_sequences(child)
    return sequences


def _list_direct_sequences(directory: Path) -> list[Path]:
    """Return `directory` if it is one sequence, and otherwise its videos if any has a track file."""
    files = sorted(file for file in directory.iterdir() if not is_system_file(file.name))
    videos = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]
    track_stems = {file.stem for file in files if file.suffix.lower() in (".txt", ".csv")}
    if (directory / "gt").is_dir() and (videos or (directory / "img1").is_dir()):
        return [directory]
    if any(video.stem in track_stems for video in videos):
        return videos
    return [directory] if track_stems and (len(videos) == 1 or (directory / "img1").is_dir()) else []


def prepare_footage(path: Path, output_directory: Path) -> Path:
    """Return a data source for `path`: `output_directory` with the crops if it is footage, and otherwise `path`.

    The crops are made with the defaults of `data crop`, unless `output_directory` has a manifest already.
    """
    if not (sequences := list_sequences(path)):
        return path
    if not find_manifest(output_directory):
        result = crop_sequences(sequences, output_directory, _MIN_SIZE, _MIN_VISIBILITY)
        summary = (
            f"Cropped {result['images']:,} images of {result['identities']:,} tracks into {output_directory}. "
            f"Boxes dropped: {describe_dropped(result['dropped'])}."
        )
        logger.info("\n  ".join([summary, *result["notes"]]))
    return output_directory
