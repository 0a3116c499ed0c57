"""Matching images against a gallery, calibrating the threshold, and auditing labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from reidsearch.api.models import load_model
from reidsearch.api.paths import StrPath
from reidsearch.cache.entries import register_entry
from reidsearch.errors import UserError
from reidsearch.records.calibration import Calibration
from reidsearch.utils.files import compute_content_key, get_cache_directory

if TYPE_CHECKING:
    from reidsearch.inference.audit import AuditResult
    from reidsearch.inference.gallery import Gallery, Match


def enrol(model: StrPath, gallery: StrPath) -> "Gallery":
    """Load a gallery for repeated matching. Only images without a cached embedding are embedded.

    Parameters
    ----------
    model
        A model directory.
    gallery
        A labelled directory, a manifest, or a Parquet file that `embed` wrote.

    Returns
    -------
    Gallery
        The enrolled identities, with their embeddings in memory.
    """
    loaded_model = load_model(model)
    from reidsearch.inference.gallery import Gallery

    return Gallery(loaded_model, gallery)


def match(
    model: StrPath,
    gallery: StrPath,
    images: StrPath | Sequence[StrPath],
    *,
    top: int = 5,
    false_accept_rate: float = 0.05,
    threshold: float | None = None,
    picture: StrPath | None = None,
) -> "list[Match]":
    """Identify each image in a gallery, or reject it as an unknown identity.

    Parameters
    ----------
    model
        A model directory.
    gallery
        A labelled directory, a manifest, or a Parquet file that `embed` wrote.
    images
        The queries: an image file, a directory, a manifest, or a list of image files.
    top
        The number of candidate identities per image.
    false_accept_rate
        The target probability that an image of an unknown identity is accepted, above 0 and below 1.
    threshold
        A cosine similarity from -1 to 1 that a match must exceed. It overrides `false_accept_rate`.
    picture
        A PNG or JPEG file in which to draw the first 50 images beside their candidates.

    Returns
    -------
    list of dict
        What `match --json` prints. For each `image`: its `identity` or None, the cosine `similarity` and the
        `threshold` of its first candidate, and the `candidates`. `false_accept_rate`, its 95%
        `false_accept_rate_interval` and `false_accept_rate_supported` are None if `threshold` was given.
    """
    if top < 1:
        raise UserError(f"--top must be at least 1, but is {top}.")
    if not 0 < false_accept_rate < 1:
        raise UserError(f"--false-accept-rate must be above 0 and below 1, but is {false_accept_rate}.")
    if threshold is not None and not -1 <= threshold <= 1:
        raise UserError(f"--threshold must be a cosine from -1 to 1, but is {threshold}.")
    if picture and Path(picture).suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UserError(f"--picture must end in .png or .jpg, but is {picture}.")
    from reidsearch.data.inference_inputs import resolve_input_path

    for path in [images] if isinstance(images, str | Path) else images:
        resolve_input_path(path)  # Report a missing path before the gallery is embedded.
    loaded_gallery = enrol(model, gallery)
    matches = loaded_gallery.match(images, top=top, false_accept_rate=false_accept_rate, threshold=threshold)
    if picture:
        from reidsearch.inference.match_picture import draw_matches

        draw_matches(loaded_gallery, matches, Path(picture).expanduser())
    return matches


def calibrate(model: StrPath, data: StrPath) -> Calibration:
    """Recalibrate a model's threshold, and save it in the model directory.

    Parameters
    ----------
    model
        A model directory.
    data
        A labelled directory or manifest. Identities that the model trained on and test splits are excluded.

    Returns
    -------
    Calibration
        The cosine `threshold`, the `false_accept_rate` per image pair that it was set for, and the number of
        `identities` used. It is also the `calibration` of the model when it is next loaded.
    """
    from reidsearch.data.inference_inputs import resolve_input_path
    from reidsearch.inference.calibration import recalibrate_model

    return recalibrate_model(load_model(model), resolve_input_path(data))


def audit_data(model: StrPath, data: StrPath, *, out: StrPath | None = None) -> "AuditResult":
    """List and draw the suspected wrong labels and duplicate identities in all splits of a data set.

    Parameters
    ----------
    model
        A model directory.
    data
        A labelled directory, a manifest, or a Parquet file that `embed` wrote.
    out
        The directory for the pictures. Default: the cache.

    Returns
    -------
    dict
        What `data audit --json` prints: the `suspects` and `duplicates` in descending order of suspicion,
        `image_count`, `identity_count`, the paths of the `pictures`, `notes`, and whether the audit is `reliable`.
    """
    from reidsearch.data.inference_inputs import resolve_input_path

    path, loaded_model = resolve_input_path(data), load_model(model)
    from reidsearch.inference.audit import AuditResult, list_duplicates, list_suspects
    from reidsearch.inference.enrolment import load_enrolment
    from reidsearch.inference.match_picture import draw_audit

    enrolment = load_enrolment(loaded_model, path, audit_all=True)
    if not enrolment.checked_count:
        raise UserError(f"Cannot audit {path}: it needs at least two identities, and one with at least two images.")
    suspects, duplicates = list_suspects(enrolment), list_duplicates(enrolment)
    cache_directory = get_cache_directory() / "audits" / compute_content_key([loaded_model.key, str(path)])
    directory = Path(out).expanduser().absolute() if out else cache_directory
    pictures = draw_audit(suspects, duplicates, loaded_model.config, directory)
    if pictures and not out:
        register_entry(directory)
    return AuditResult(
        image_count=enrolment.checked_count,
        identity_count=len(enrolment.names),
        reliable=enrolment.is_audit_reliable,
        suspects=suspects,
        duplicates=duplicates,
        pictures=pictures,
        notes=enrolment.notes,
    )
