"""The `group` command."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from reidsearch.cli.options import AsJson
from reidsearch.cli.output import print_json, quote_path


def group_images(
    model: Path, images: Path, /, *, out: Annotated[Path, Parameter(alias="-o")], as_json: AsJson = False
) -> None:
    """Group unlabelled crops or whole tracks into identities.

    Parameters
    ----------
    model
        A model directory that train or auto wrote.
    images
        A directory, such as one that data crop wrote, or a manifest. Any identities in it are ignored.
    out
        The new CSV manifest to write. The contact sheets are written beside it.
    """
    from reidsearch import api

    result = api.group(model, images, out)
    if as_json:
        print_json(result)
        return
    tracks = f" in {result['track_count']:,} tracks" if result["track_count"] else ""
    print(f"Grouped {result['image_count']:,} images{tracks}. Identities: {result['identity_count']:,}.")
    print(f"Images that are doubtful or resemble no other have an empty identity: {result['ungrouped_count']:,}.")
    print(f"Contact sheets: {quote_path(Path(result['sheets'][0]).parent)}")
    print(f"Check them, and correct the identity column of {quote_path(Path(result['manifest']))}")
