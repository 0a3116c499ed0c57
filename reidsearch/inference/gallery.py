"""The `match` command: open-set identification of images against a gallery."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypedDict

from reidsearch.data.file_scanner import is_image_file
from reidsearch.data.inference_inputs import list_all_images, resolve_input_path
from reidsearch.data.validation import raise_if_invalid
from reidsearch.evaluation.embeddings import Embeddings, create_embeddings
from reidsearch.evaluation.open_set import CONFIDENCE_LEVEL, compute_min_identity_count, estimate_thresholds
from reidsearch.inference.audit import describe_findings, list_duplicates, list_suspects
from reidsearch.inference.candidates import find_candidates
from reidsearch.inference.enrolment import create_empty_labels, load_enrolment
from reidsearch.inference.model import Model
from reidsearch.records.calibration import format_percent
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

DEFAULT_FALSE_ACCEPT_RATE = 0.05


class Candidate(TypedDict):
    """A gallery identity, and the cosine similarity of its nearest image to a query."""

    identity: str
    similarity: float


class Match(TypedDict):
    """The result for one query image, as `match --json` prints it."""

    image: str
    identity: str | None
    """None for an unknown identity."""
    similarity: float
    threshold: float
    """The cosine similarity that the first candidate must exceed."""
    candidates: list[Candidate]
    false_accept_rate: float | None
    false_accept_rate_interval: list[float] | None
    false_accept_rate_supported: bool | None
    """All three are None if the caller passed a threshold."""


class Threshold(NamedTuple):
    """A gallery's cosine thresholds at one false-accept rate.

    Identities that the model has trained on have one threshold, and all others have another.

    Attributes
    ----------
    value
        The threshold of the larger of those two groups.
    explanation
        A summary of the other attributes, as `match` prints it.
    by_identity
        The threshold of each enrolled identity, by name.
    false_accept_rate
        The requested fraction of unknown identities' images that get a name.
    interval
        The 95% confidence interval of the false-accept rate; (0, 1) if no data measures it.
    is_supported
        Whether the gallery has enough identities that the model has not trained on to verify the rate.
    """

    value: float
    explanation: str
    by_identity: dict[str, float]
    false_accept_rate: float
    interval: tuple[float, float]
    is_supported: bool


class Gallery:
    """Enrolled identities to match images against. Later changes to the gallery's files do not affect it.

    Attributes
    ----------
    names
        The names of the enrolled identities.
    suspects
        The suspected wrong labels, as `audit_data` returns them; empty if the audit is unreliable.
    duplicates
        The suspected duplicate identities, likewise.
    """

    def __init__(self, model: Model, path: str | Path) -> None:
        self.model, self.enrolment = model, load_enrolment(model, resolve_input_path(path))
        self.names, self.embeddings = self.enrolment.names, self.enrolment.embeddings
        is_reliable = self.enrolment.is_audit_reliable
        self.suspects = list_suspects(self.enrolment) if is_reliable else []
        self.duplicates = list_duplicates(self.enrolment) if is_reliable else []
        summary = f"Gallery: {len(self.embeddings):,} images, {_format_identity_count(len(self.names))}."
        logger.info("\n  ".join([summary, *self.enrolment.notes, *describe_findings(self.suspects, self.duplicates)]))

    def match(
        self,
        images: str | Path | Sequence[str | Path],
        *,
        top: int = 5,
        false_accept_rate: float = DEFAULT_FALSE_ACCEPT_RATE,
        threshold: float | None = None,
    ) -> list[Match]:
        """Identify each image, and return one result for each, as `match --json` prints them.

        Parameters
        ----------
        images
            An image file, a directory, a manifest, or a list of image files.
        top
            The number of candidate identities in each result.
        false_accept_rate
            The fraction of unknown identities' images that may get a name, between 0 and 1.
        threshold
            A cosine similarity to use for all identities, in place of those that `false_accept_rate` gives.
        """
        applied_threshold = self.threshold(false_accept_rate) if threshold is None else threshold
        if isinstance(applied_threshold, Threshold):
            logger.info(applied_threshold.explanation)
        if not isinstance(images, str | Path):
            paths = list(map(os.path.expanduser, images))
        elif is_image_file(path := resolve_input_path(images)):
            paths = [str(path)]  # building an Arrow table would import pandas
        else:
            dataset = list_all_images(path)
            raise_if_invalid(dataset.name, dataset.problems)
            for note in dataset.notes:
                logger.info(note)
            paths = dataset.table["path"].to_pylist()
        return self.match_embeddings(paths, self.embed_queries(paths), top, applied_threshold)

    def embed_queries(self, paths: list[str]) -> Embeddings:
        """Return the unlabelled embeddings of the image files `paths`."""
        labels = create_empty_labels(len(paths), self.model.embedder.device)
        return create_embeddings(**self.model.compute_outputs(paths), **labels)

    def match_embeddings(
        self, paths: list[str], queries: Embeddings, top: int, threshold: float | Threshold
    ) -> list[Match]:
        """Identify embedded images, and return one result for each.

        Parameters
        ----------
        paths
            The path to report for each query.
        queries
            The embeddings, as `embed_queries` returns them.
        top
            The number of candidate identities in each result.
        threshold
            One cosine similarity for all identities, or the result of `threshold`.
        """
        estimate = threshold if isinstance(threshold, Threshold) else None
        similarities, identities = find_candidates(queries, self.embeddings, top)
        matches = []
        for path, scores, indices in zip(paths, similarities.clamp(-1, 1).tolist(), identities.tolist(), strict=True):
            candidates = [
                Candidate(identity=self.names[index], similarity=score)
                for index, score in zip(indices, scores, strict=True)
            ]
            nearest_name = candidates[0]["identity"]
            min_similarity = threshold.by_identity[nearest_name] if isinstance(threshold, Threshold) else threshold
            matches.append(
                Match(
                    image=path,
                    identity=nearest_name if scores[0] > min_similarity else None,
                    similarity=scores[0],
                    threshold=min_similarity,
                    candidates=candidates,
                    false_accept_rate=estimate.false_accept_rate if estimate else None,
                    false_accept_rate_interval=list(estimate.interval) if estimate else None,
                    false_accept_rate_supported=estimate.is_supported if estimate else None,
                )
            )
        return matches

    def threshold(self, rate: float = DEFAULT_FALSE_ACCEPT_RATE) -> Threshold:
        """Estimate the thresholds at which a fraction `rate` of the images of unknown identities get a name.

        Raises UserError if the gallery has one identity and the model has no calibration.
        """
        is_unseen = self.enrolment.is_unseen.cpu().numpy()
        image_counts = self.embeddings.identity.bincount().cpu().numpy()
        estimate = estimate_thresholds(
            self.enrolment.impostor_scores, image_counts, is_unseen, self.model.calibration, rate
        )
        unseen_count, trained_count = int(is_unseen.sum()), int((~is_unseen).sum())
        value = estimate.unseen if unseen_count >= trained_count else estimate.trained
        text = f"Threshold {value:.3f}"
        if unseen_count and trained_count:
            text = f"Threshold {estimate.trained:.3f} for {_format_identity_count(trained_count)}"
            text += f" that the model has trained on, and {estimate.unseen:.3f} for the other {unseen_count:,}"
        text += f", for a false-accept rate of {format_percent(rate)} of unknown identities' photos"
        text += " ({} confidence interval: {} to {}).".format(
            *map(format_percent, (CONFIDENCE_LEVEL, *estimate.interval))
        )
        if not estimate.is_supported:
            text += f" That rate is not verified: it needs {compute_min_identity_count(rate):,} enrolled identities"
            text += f" that the model has not trained on, and was measured on {estimate.unseen_count:,}."
            if not self.model.calibration:
                text += " `reidsearch calibrate` on other identities narrows the interval."
            if trained_count:
                text += " If no unknown identities occur, --threshold=-1 names every photo."
        by_identity = {
            name: estimate.unseen if unseen else estimate.trained
            for name, unseen in zip(self.names, is_unseen.tolist(), strict=True)
        }
        return Threshold(value, text, by_identity, rate, estimate.interval, estimate.is_supported)

    def find_nearest_image(self, query: Embeddings, identity: str) -> str:
        """Return the path of the image of `identity` that is nearest to one `query`; empty if it has no path."""
        rows = (self.embeddings.identity == self.names.index(identity)).nonzero()[:, 0]
        return self._paths[rows[query.compute_similarity(self.embeddings[rows]).argmax()]]

    @cached_property
    def _paths(self) -> list[str]:
        return self.enrolment.paths


def _format_identity_count(count: int) -> str:
    return "one identity" if count == 1 else f"{count:,} identities"
