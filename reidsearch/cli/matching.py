"""The `match` and `calibrate` commands."""

from pathlib import Path

from reidsearch.cli.options import AsJson
from reidsearch.cli.output import print_json, print_table, quote_path


def match_images(
    model: Path,
    gallery: Path,
    images: Path,
    /,
    *,
    top: int = 5,
    false_accept_rate: float = 0.05,
    threshold: float | None = None,
    picture: Path | None = None,
    as_json: AsJson = False,
) -> None:
    """Identify each image in a gallery, or reject it as an unknown identity.

    Parameters
    ----------
    model
        A model directory that train or auto wrote.
    gallery
        One subdirectory per identity, files such as anna_1.jpg, a manifest, or a file that embed wrote.
        Its embeddings are cached.
    images
        The queries: an image file, a directory or a manifest.
    top
        The number of candidate identities per image. Default: 5.
    false_accept_rate
        The target probability that an image of an unknown identity is accepted by this gallery. Default: 0.05.
    threshold
        The cosine similarity that a match must exceed. It overrides --false-accept-rate.
    picture
        A PNG or JPEG file in which to draw the images beside their candidates.
    """
    from reidsearch import api

    matches = api.match(
        model, gallery, images, top=top, false_accept_rate=false_accept_rate, threshold=threshold, picture=picture
    )
    if as_json:
        print_json(matches)
        return
    rows = [
        [
            quote_path(Path(match["image"])),
            match["identity"] or "(unknown)",
            f"{match['similarity']:.3f}",
            ", ".join("{identity} {similarity:.3f}".format(**candidate) for candidate in match["candidates"]),
        ]
        for match in matches
    ]
    print_table(["image", "identity", "similarity", "candidates"], rows, numeric=["similarity"])


def calibrate_model(model: Path, data: Path, /) -> None:
    """Recalibrate a model's threshold, for example for other cameras.

    Parameters
    ----------
    model
        A model directory that train or auto wrote.
    data
        A directory or manifest with several dozen identities that the model has not trained on.
    """
    from reidsearch import api

    print(api.calibrate(model, data).describe_threshold())


def print_threshold(model_directory: Path) -> None:
    """Print the calibrated threshold of the model in `model_directory`, or that it has none."""
    from reidsearch.records.model_files import read_threshold

    if calibration := read_threshold(model_directory):
        print(calibration.describe_threshold())
    else:
        print("No identity was held out for calibration, so `match` sets its threshold from the gallery alone.")
