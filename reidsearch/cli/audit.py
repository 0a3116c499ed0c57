"""The `data audit` command."""

from pathlib import Path

from reidsearch.cli.options import AsJson
from reidsearch.cli.output import print_json, print_table, quote_path
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)


def audit_data(model: Path, data: Path, /, *, out: Path | None = None, as_json: AsJson = False) -> None:
    """List and draw the suspected wrong labels and duplicate identities in a data set.

    Parameters
    ----------
    model
        A model directory that train or auto wrote.
    data
        A labelled directory or manifest, or a file that embed wrote. All its splits are checked.
    out
        The directory for the pictures. Default: the cache.
    """
    from reidsearch import api

    result = api.audit_data(model, data, out=out)
    if as_json:
        print_json(result)
        return
    for note in result["notes"]:
        logger.info(note)
    print(f"Checked {result['image_count']:,} images of {result['identity_count']:,} identities.")
    if not result["reliable"]:
        print("The model contradicts many labels, so most findings may be its own errors. Train it on this data.")
    print(f"\nSuspected wrong labels: {len(result['suspects']):,}")
    if result["suspects"]:
        rows = [
            [
                str(rank),
                quote_path(Path(suspect["image"])),
                suspect["identity"],
                f"{suspect['similarity']:.3f}",
                suspect["other_identity"],
                f"{suspect['other_similarity']:.3f}",
            ]
            for rank, suspect in enumerate(result["suspects"], 1)
        ]
        print_table(["rank", "image", "labelled", "cosine", "resembles", "cosine"], rows, numeric=["cosine"])
    print(f"\nSuspected duplicate identities: {len(result['duplicates']):,}")
    if result["duplicates"]:
        rows = [
            [str(rank), *duplicate["identities"], f"{duplicate['similarity']:.3f}"]
            for rank, duplicate in enumerate(result["duplicates"], 1)
        ]
        print_table(["rank", "identity", "other identity", "cosine"], rows, numeric=["cosine"])
    if result["pictures"]:
        print("\nPictures:", *(quote_path(Path(picture)) for picture in result["pictures"]), sep="\n  ")
