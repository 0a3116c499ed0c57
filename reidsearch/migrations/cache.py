"""Cache files of earlier formats, which nothing reads any more."""

import re
from pathlib import Path

_FORMAT_1_IMAGES = re.compile(r"[0-9a-f]{24}-\d+x\d+-1\.npy")


def list_obsolete_files(cache_directory: Path) -> list[Path]:
    """Return the decoded-image files of format 1 in `cache_directory`. They have no size record."""
    return [file for file in cache_directory.glob("images/*-1.npy") if _FORMAT_1_IMAGES.fullmatch(file.name)]
