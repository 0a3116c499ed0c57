"""A gallery's suspected wrong labels and duplicate identities, by path and name."""

from typing import TypedDict

import numpy as np

from reidsearch.data.dataset import format_examples
from reidsearch.inference.enrolment import Enrolment
from reidsearch.utils.console import escape_control_characters

_MAX_DESCRIBED_SUSPECTS = 40


class Suspect(TypedDict):
    """An image whose label may be wrong.

    It has the cosine similarity and the nearest image for the labelled identity, and for the nearest other identity.
    """

    image: str
    identity: str
    similarity: float
    nearest_image: str
    other_identity: str
    other_similarity: float
    other_image: str


class Duplicate(TypedDict):
    """Two identities that may be one individual, with a typical pair of their images and its cosine similarity."""

    identities: list[str]
    similarity: float
    images: list[str]


class AuditResult(TypedDict):
    """The output of `data audit --json`."""

    image_count: int
    identity_count: int
    reliable: bool
    """False if the model contradicts so many labels that most findings are its own errors."""
    suspects: list[Suspect]
    duplicates: list[Duplicate]
    pictures: list[str]
    notes: list[str]


def list_suspects(enrolment: Enrolment) -> list[Suspect]:
    """Return the suspected wrong labels of `enrolment`, the most suspect first."""
    paths, names = _get_paths_and_names(enrolment)
    return [
        Suspect(
            image=paths[row],
            identity=names[row],
            similarity=float(genuine_similarity),
            nearest_image=paths[genuine_row],
            other_identity=names[other_row],
            other_similarity=float(other_similarity),
            other_image=paths[other_row],
        )
        for row, genuine_row, other_row, genuine_similarity, other_similarity in zip(
            *enrolment.audit.errors, strict=True
        )
    ]


def list_duplicates(enrolment: Enrolment) -> list[Duplicate]:
    """Return the suspected duplicate identities of `enrolment`, the most similar pair first."""
    paths, names = _get_paths_and_names(enrolment)
    return [
        Duplicate(
            identities=[names[row], names[other_row]],
            similarity=float(similarity),
            images=[paths[row], paths[other_row]],
        )
        for row, _, other_row, _, similarity in zip(*enrolment.audit.duplicates, strict=True)
    ]


def _get_paths_and_names(enrolment: Enrolment) -> tuple[list[str], np.ndarray]:
    """Return each row's path and identity name."""
    return enrolment.paths, np.array(enrolment.names, object)[enrolment.tensors["identity"].cpu().numpy()]


def describe_findings(suspects: list[Suspect], duplicates: list[Duplicate]) -> list[str]:
    """Return the lines in which `match` reports the `suspects` and `duplicates` that its threshold corrects for."""
    lines = []
    if suspects:
        lines.append(f"Suspected wrong labels ({len(suspects):,}), which stay enrolled and do not set the threshold:")
        lines += [
            f"  {suspect['image'] or 'an image'}: labelled {suspect['identity']}, resembles {suspect['other_identity']}"
            for suspect in suspects[:_MAX_DESCRIBED_SUSPECTS]
        ]
        if len(suspects) > _MAX_DESCRIBED_SUSPECTS:
            lines.append(f"  and {len(suspects) - _MAX_DESCRIBED_SUSPECTS:,} more")
    if duplicates:
        pairs = [" = ".join(duplicate["identities"]) for duplicate in duplicates]
        lines.append(f"Suspected duplicate identities, which count as one for the threshold: {format_examples(pairs)}.")
    if lines:
        lines.append("`reidsearch data audit MODEL GALLERY` lists and draws them all.")
    return list(map(escape_control_characters, lines))
