"""Grouping unlabelled images into identities."""

from pathlib import Path
from typing import TYPE_CHECKING

from reidsearch.api.models import load_model
from reidsearch.api.paths import StrPath
from reidsearch.errors import UserError

if TYPE_CHECKING:
    from reidsearch.inference.grouping import GroupingResult


def group(model: StrPath, images: StrPath, file: StrPath) -> "GroupingResult":
    """Group unlabelled crops or whole tracks into identities, and write a manifest and contact sheets.

    Parameters
    ----------
    model
        A model directory.
    images
        A directory, such as one that `crop_data` wrote, or a manifest. Any identities in it are ignored.
    file
        The CSV manifest to write, which must not exist. An image that joins no group has an empty `identity`.

    Returns
    -------
    dict
        What `group --json` prints: the `manifest`, the paths of the contact `sheets`, and `image_count`,
        `track_count`, `identity_count` and `ungrouped_count`.
    """
    output_file = Path(file).expanduser().absolute()
    if output_file.suffix.lower() != ".csv":
        raise UserError(f"The output file must end in .csv, but is {file}.")
    if output_file.exists():
        raise UserError(f"{file} exists, and may have your corrections. Delete it, or choose another file with -o.")
    from reidsearch.data.inference_inputs import resolve_input_path

    input_path, loaded_model = resolve_input_path(images), load_model(model)
    from reidsearch.inference.grouping import group_images

    return group_images(loaded_model, input_path, output_file)
