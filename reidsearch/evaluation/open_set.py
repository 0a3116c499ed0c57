"""Open-set thresholds for a gallery, at a false-accept rate: the fraction of unknown identities' images that match.

A model separates the identities that it trained on far better than others, and maps unknown identities close to them.
So trained and unseen identities each get their own threshold, and a fraction of the false-accept rate.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from reidsearch.data.links import label_components
from reidsearch.data.prepared_splits import compute_index_within_group
from reidsearch.errors import UserError
from reidsearch.evaluation.embeddings import Embeddings, iter_row_blocks
from reidsearch.evaluation.label_audit import LabelAudit
from reidsearch.evaluation.threshold import MIN_EXPECTED_FALSE_ACCEPTS, compute_gallery_threshold
from reidsearch.records.calibration import Calibration

CONFIDENCE_LEVEL = 0.95
_MAX_PROBES = 2048
"""The sample size of impostor scores, for each of the two groups."""
_UNSEEN_FRACTION_RANGE = (0.5, 0.75)
"""The limits of the unseen identities' fraction of the false-accept rate, in a gallery that has both groups."""
_MAX_PROXY_IDENTITIES = 20
"""Evidence other than the gallery's unseen identities may be biased, so it counts as at most this many identities."""
_MAX_SAMPLES_PER_IDENTITY = 2
"""An identity's images are correlated, and count as at most this many independent samples."""
_FULL_WEIGHT_PROBES = 10
"""An identity with fewer probes has a proportionally lower weight, and one with more has no higher weight."""
_GENUINE_QUANTILE = 1 / 3
_MIN_IDENTITY_PAIRS = 45
"""With fewer, impostor scores miss the upper tail, and the quantile of genuine scores makes up the missing weight."""


class ImpostorScores(NamedTuple):
    """Leave-one-identity-out scores of a sample of gallery images, the probes. Each array is [probes]."""

    identity: np.ndarray
    """Suspected duplicate identities share one value."""
    is_unseen: np.ndarray
    to_trained: np.ndarray
    to_unseen: np.ndarray
    """The highest cosine to another identity of each group; −inf if the group has none."""
    genuine: np.ndarray
    """The cosine to another image of the probe's identity; NaN if it has none."""


class GalleryThresholds(NamedTuple):
    """The thresholds of a gallery's trained and unseen identities, and the evidence for them."""

    trained: float
    unseen: float
    """The cosine to exceed with an identity of each group. A group without an estimate has the other's."""
    interval: tuple[float, float]
    """The confidence interval of the false-accept rate."""
    is_supported: bool
    """Whether `unseen_count` is large enough to verify the false-accept rate."""
    unseen_count: int
    """The number of unseen identities among the probes, with suspected duplicates counted once."""


def compute_impostor_scores(gallery: Embeddings, is_unseen: np.ndarray, audit: LabelAudit) -> ImpostorScores:
    """Score probes against the other identities. `gallery` is sorted by identity, and `is_unseen` is bool [identities].

    If `audit` is reliable, its suspected wrong labels are excluded and its duplicate identities are merged: they are
    true matches, and would otherwise be the highest impostor scores.
    """
    label = gallery.identity.cpu().numpy()
    device = gallery.vectors.device
    rows, identity = np.arange(len(label)), label
    if audit.is_reliable:
        rows = np.setdiff1d(rows, audit.errors.row)
        pairs = label[np.stack([audit.duplicates.row, audit.duplicates.other_row])]
        identity = label_components([pairs], len(is_unseen))[label]
    is_unseen_row = is_unseen[label]
    # The probes are a round-robin sample of the identities.
    shuffled = np.random.default_rng(0).permutation(rows)
    shuffled = shuffled[np.argsort(compute_index_within_group(identity[shuffled]), kind="stable")]
    probes = np.concatenate([shuffled[is_unseen_row[shuffled] == value][:_MAX_PROBES] for value in (True, False)])

    probe_identity = torch.tensor(identity[probes], device=device)
    maxima = torch.full((2, len(probes)), -math.inf, device=device)  # to the trained group, and to the unseen group
    for group, group_maxima in enumerate(maxima):
        group_rows = rows[is_unseen_row[rows] == group]
        for block in iter_row_blocks(len(group_rows), len(probes), device):
            similarity = gallery[probes].compute_similarity(gallery[group_rows[block]])
            is_same_identity = probe_identity[:, None] == torch.tensor(identity[group_rows[block]], device=device)
            group_maxima.clamp_(min=similarity.masked_fill_(is_same_identity, -math.inf).amax(1))

    # The partner is half of the identity's rows away, since adjacent rows are often frames of one burst.
    starts, ends = (np.searchsorted(label[rows], label[probes], side) for side in ("left", "right"))
    partners = rows[starts + (np.searchsorted(rows, probes) - starts + (ends - starts) // 2) % (ends - starts)]
    genuine = gallery.compute_paired_similarity(
        torch.tensor(probes, device=device), torch.tensor(partners, device=device)
    )
    genuine_scores = np.where(partners == probes, np.nan, genuine.cpu().numpy())
    to_trained, to_unseen = maxima.cpu().numpy()
    return ImpostorScores(identity[probes], is_unseen_row[probes], to_trained, to_unseen, genuine_scores)


def compute_min_identity_count(false_accept_rate: float) -> int:
    """Return the minimum number of enrolled unseen identities that can verify `false_accept_rate`."""
    return math.ceil(MIN_EXPECTED_FALSE_ACCEPTS / false_accept_rate)


def estimate_thresholds(
    scores: ImpostorScores,
    image_counts: np.ndarray,
    is_unseen: np.ndarray,
    calibration: Calibration | None,
    false_accept_rate: float,
) -> GalleryThresholds:
    """Estimate the thresholds for a gallery's trained and unseen identities.

    Parameters
    ----------
    scores
        The gallery's impostor scores, from `compute_impostor_scores`.
    image_counts
        The number of enrolled images of each identity, [identities].
    is_unseen
        Whether the model has not trained on each identity, bool [identities].
    calibration
        The model's calibration, which is used only if the gallery has too few unseen identities.
    false_accept_rate
        The target rate over both groups, between 0 and 1.

    Raises
    ------
    UserError
        If neither the gallery nor `calibration` gives an estimate.
    """
    unseen_count, trained_count = (
        len(np.unique(scores.identity[scores.is_unseen == value])) for value in (True, False)
    )
    is_supported = unseen_count >= compute_min_identity_count(false_accept_rate)
    calibration = None if is_supported else calibration
    calibration_count = min(calibration.identities, _MAX_PROXY_IDENTITIES) if calibration else 0
    unseen_fraction = float(is_unseen.mean())
    if 0 < unseen_fraction < 1:
        unseen_fraction = float(np.clip(unseen_fraction, *_UNSEEN_FRACTION_RANGE))

    def estimate_from_probes(probes_unseen: bool, group_unseen: bool, rate: float) -> float:
        is_probe = scores.is_unseen == probes_unseen
        if probes_unseen == group_unseen:  # a probe meets one identity fewer than an unknown identity does
            group_size = int((is_unseen == group_unseen).sum())
            rate = 1 - (1 - rate) ** ((group_size - 1) / group_size)
        maxima = scores.to_unseen if group_unseen else scores.to_trained
        # Trained probes only approximate unknown identities, so their quantile gets no small-sample margin.
        sample_size = _MAX_SAMPLES_PER_IDENTITY * unseen_count if probes_unseen else len(maxima)
        return _compute_identity_quantile(maxima[is_probe], scores.identity[is_probe], 1 - rate, sample_size)

    def estimate_from_calibration(group_unseen: bool, rate: float) -> float:
        counts = image_counts[is_unseen == group_unseen]
        return compute_gallery_threshold(calibration, rate, len(counts), counts.mean()) if calibration else math.nan

    def estimate_from_genuine(group_unseen: bool) -> float:
        genuine = scores.genuine[(scores.is_unseen == group_unseen) & ~np.isnan(scores.genuine)]
        return float(np.quantile(genuine, _GENUINE_QUANTILE)) if len(genuine) else math.nan

    unseen = trained = math.nan
    if is_unseen.any():
        rate = false_accept_rate * unseen_fraction
        proxy_count = 0 if is_supported else min(trained_count, _MAX_PROXY_IDENTITIES)
        # Each estimate is weighted by the pairs of identities that it rests on.
        from_probes = [
            (estimate_from_probes(True, True, rate), math.comb(unseen_count, 2)),
            (estimate_from_probes(False, True, rate), math.comb(proxy_count + 1, 2)),
        ]
        estimates = [*from_probes, (estimate_from_calibration(True, rate), math.comb(calibration_count, 2))]
        estimates.append((estimate_from_genuine(True), _MIN_IDENTITY_PAIRS - sum(weight for _, weight in estimates)))
        # The calibration may come from easier data, so it can raise the gallery's own estimate but not lower it.
        unseen = float(np.fmax(_average_estimates(from_probes), _average_estimates(estimates)))
    if not is_unseen.all():
        rate = false_accept_rate * (1 - unseen_fraction)
        # Scores among trained identities are a lower bound, so the highest estimate is used.
        lower_bounds = [estimate_from_probes(False, False, rate), estimate_from_calibration(False, rate)]
        if is_supported or math.comb(unseen_count, 2) >= _MIN_IDENTITY_PAIRS:
            lower_bounds.append(estimate_from_probes(True, False, rate))
        if not (is_supported or calibration):
            lower_bounds.append(estimate_from_genuine(False))
        trained = float(np.fmax.reduce(lower_bounds))
    if math.isnan(highest := float(np.fmax(trained, unseen))):
        raise UserError(
            "No threshold can be set: the model has no calibration, and the gallery has one identity. Enrol more "
            "identities, run `reidsearch calibrate`, or pass --threshold."
        )
    trained, unseen = (highest if math.isnan(value) else value for value in (trained, unseen))
    interval = _compute_rate_interval(false_accept_rate, max(unseen_count, calibration_count))
    return GalleryThresholds(trained, unseen, interval, is_supported, unseen_count)


def _average_estimates(estimates: list[tuple[float, int]]) -> float:
    """Return the weighted mean of the (value, weight) pairs with a value and a positive weight, or else NaN."""
    valid = np.array([(value, weight) for value, weight in estimates if weight > 0 and not math.isnan(value)])
    return float(np.average(valid[:, 0], weights=valid[:, 1])) if len(valid) else math.nan


def _compute_identity_quantile(values: np.ndarray, identity: np.ndarray, level: float, sample_size: int) -> float:
    """Return the `level` quantile of the finite `values`, in which large identities have equal weight, or else NaN."""
    values, identity = values[np.isfinite(values)], identity[np.isfinite(values)]
    if not len(values):
        return math.nan
    order = np.argsort(values)
    cumulative_weight = np.cumsum(1 / np.bincount(identity)[identity[order]].clip(min=_FULL_WEIGHT_PROBES))
    # Weibull's plotting positions, at which the expected fraction of new values above the quantile is 1 − level.
    sample_size = min(sample_size, len(values))
    positions = cumulative_weight / cumulative_weight[-1] * sample_size / (sample_size + 1)
    return float(np.interp(level, positions, values[order]))


def _compute_rate_interval(rate: float, identity_count: int) -> tuple[float, float]:
    """Return the Clopper-Pearson interval of `rate` on `identity_count` independent identities, rounded outwards."""
    from scipy.special import betaincinv

    if not identity_count:
        return 0.0, 1.0
    accepted, rejected = rate * identity_count, (1 - rate) * identity_count
    tail = (1 - CONFIDENCE_LEVEL) / 2
    low, high = betaincinv(accepted, rejected + 1, tail), betaincinv(accepted + 1, rejected, 1 - tail)
    return math.floor(low * 1e4) / 1e4, math.ceil(high * 1e4) / 1e4
