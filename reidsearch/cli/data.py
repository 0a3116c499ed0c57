"""The `data check` and `data crop` commands."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from reidsearch.cli.options import AsJson, Assignments, DataPath, parse_overrides
from reidsearch.cli.output import print_json, quote_path
from reidsearch.errors import UserError


def check_data(
    path: DataPath = None, /, *, out: Path | None = None, set: Assignments = (), as_json: AsJson = False
) -> None:
    """Count a data set's images, draw a contact sheet, and list every problem.

    Parameters
    ----------
    out
        The directory for the contact sheet, and for split.csv if a split is generated. Default: the cache.
    """
    from reidsearch import api

    result = api.check_data(path, out=out, set=parse_overrides(set))
    if as_json:
        print_json(result)
    else:
        print(f"{result['name']}, {result['protocol']} protocol" if result["test_labels"] != "none" else result["name"])
        for split, counts in result["splits"].items():
            labels = result["labels"] if split in ("train", "validation") else result["test_labels"]
            sizes = "{min} to {max} per {}, median {median:g}".format(
                "track" if labels == "tracks" else "identity", **counts["images_per_identity"]
            )
            groups = "" if labels == "none" else f" of {counts['identities']:,} {labels} ({sizes})"
            print(f"{split}: {counts['images']:,} images{groups}")
            for label in ("cameras", "modalities", "poses"):
                if counts[label]:
                    print(f"  {label}: " + ", ".join(f"{name} ({count:,})" for name, count in counts[label].items()))
        held_out = result["held_out_for_validation"]
        if result["labels"] == "identities":
            print("A search is scored on {identities:,} held-out identities, {images:,} images.".format(**held_out))
        else:
            print("A search is scored by the label-free proxy, on {images:,} held-out images.".format(**held_out))
        if result["test_labels"] != "none":
            test = result["test"]
            print(f"The test is scored on {test['identities']:,} {result['test_labels']}, {test['queries']:,} queries.")
        print(*result["notes"], f"Contact sheet: {result['contact_sheet']}", sep="\n")
        if "split_file" in result:
            print(f"Split: {result['split_file']}")
    if problems := result["problems"]:
        raise UserError("\n  ".join([f"Problems to fix ({len(problems)}):", *problems]))
    if not as_json:
        print("No problems found.")


def crop_data(
    *sequences: Path,
    out: Path,
    min_size: int = 32,
    min_visibility: float = 0.5,
    class_name: Annotated[str | None, Parameter(name="--class")] = None,
) -> None:
    """Crop tracked boxes, from MOT-format or CSV files, into a data set with one identity per track.

    Parameters
    ----------
    sequences
        Directories with gt/gt.txt and either img1/ or a video, or videos with a track file of the same stem.
    out
        The directory to create.
    min_size
        The minimum length of a box's longer side, in pixels. The shorter side needs a third of it. Default: 32.
    min_visibility
        The minimum visible fraction of a box. Default: 0.5.
    class_name
        The class to crop, by its name or number in the track file. Default: all classes.
    """
    from reidsearch import api
    from reidsearch.data.mot.crop import describe_dropped

    result = api.crop_data(*sequences, out=out, min_size=min_size, min_visibility=min_visibility, class_name=class_name)
    print(*result["notes"], sep="\n")
    for name, counts in result["classes"].items():
        print(f"Class {name}: {counts['tracks']:,} tracks, {counts['boxes']:,} boxes.")
    if len(result["classes"]) > 1 and class_name is None:
        print(f"All {len(result['classes'])} classes were cropped into one data set. Choose one with --class.")
    print(f"Wrote {result['images']:,} images of {result['identities']:,} identities to {quote_path(out)}")
    print(f"Boxes dropped: {describe_dropped(result['dropped'])}.")
    print("Each track is one identity in manifest.csv. Training links the tracks of one individual by itself.")
