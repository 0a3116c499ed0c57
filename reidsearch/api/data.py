"""Checking and cropping data sets, and managing the cache."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from reidsearch.api.paths import StrPath
from reidsearch.cache import eviction
from reidsearch.config.keys import FlatConfig
from reidsearch.errors import UserError
from reidsearch.utils.files import get_cache_directory


def check_data(path: StrPath | None, *, out: StrPath | None = None, set: FlatConfig | None = None) -> dict[str, Any]:
    """Validate a data set, count its images and draw a contact sheet.

    Parameters
    ----------
    path
        A data set's directory or manifest, or None for the generated demo data.
    out
        The directory for the contact sheet, and for `split.csv` if a split is generated. Default: the cache.
    set
        Overrides of `data.*` keys.

    Returns
    -------
    dict
        What `data check --json` prints: the `name` and `protocol`, the counts in `splits`, `held_out_for_validation`
        and `test`, the kinds of `labels` and `test_labels`, the `notes` and `problems`, and the paths `contact_sheet`
        and, if one was written, `split_file`.
    """
    from reidsearch.data.overview import check_dataset

    return check_dataset(path, Path(out) if out else None, set)


def crop_data(
    *sequences: StrPath,
    out: StrPath,
    min_size: int = 32,
    min_visibility: float = 0.5,
    class_name: str | int | None = None,
) -> FlatConfig:
    """Crop tracked boxes into a new data set, with one identity per track.

    Parameters
    ----------
    sequences
        Directories with `gt/gt.txt` and either `img1/` or a video, or videos with a track file of the same stem.
    out
        The directory to create.
    min_size
        The minimum length of a box's longer side, in pixels. The shorter side needs a third of it.
    min_visibility
        The minimum visible fraction of a box, from 0 to 1.
    class_name
        The class to crop, by its name or number in the track file. Default: all classes.

    Returns
    -------
    dict
        The output directory as `folder`, the counts of `images` and `identities`, the counts of boxes `dropped` by
        reason, the `tracks` and `boxes` of each of the `classes`, and `notes` on how each sequence was read.
    """
    if not sequences:
        raise UserError("No sequence was given. Name at least one directory or video.")
    if min_size < 1:
        raise UserError(f"--min-size must be at least 1 pixel, but is {min_size}.")
    if not 0 <= min_visibility <= 1:
        raise UserError(f"--min-visibility must be from 0 to 1, but is {min_visibility}.")
    from reidsearch.data.mot.crop import crop_sequences

    # Unlike Path.resolve, abspath keeps the name of a symbolic link, which names the sequence.
    paths = [Path(os.path.abspath(Path(sequence).expanduser())) for sequence in sequences]  # noqa: PTH100
    return crop_sequences(
        paths,
        Path(out).expanduser().resolve(),
        min_size,
        min_visibility,
        None if class_name is None else str(class_name),
    )


def cache(*, clear: bool = False) -> FlatConfig:
    """Return the location and usage of the cache.

    Parameters
    ----------
    clear
        First remove every entry that no other process is using.

    Returns
    -------
    dict
        The cache directory as `folder`, its `limit` and `size` in bytes, and the `entries` count and `size` in bytes
        of each of its `kinds`.
    """
    cache_directory = get_cache_directory()
    if clear:
        eviction.recent_leases.clear()
        eviction.trim_cache(cache_directory, 0)
    usage_by_kind: dict[str, dict[str, int]] = {}
    for entry in eviction.list_entries(cache_directory):
        kind = "other" if entry.path.parent == cache_directory else entry.path.parent.name
        usage_by_kind.setdefault(kind, Counter()).update({"entries": 1, "size": entry.size})
    size = sum(usage["size"] for usage in usage_by_kind.values())
    return {"folder": str(cache_directory), "limit": eviction.get_size_limit(), "size": size, "kinds": usage_by_kind}
