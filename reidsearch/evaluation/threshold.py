"""Calibration of the similarity threshold for verification, at a target false-accept rate."""

import math

import numpy as np
import torch
from torch import Tensor

from reidsearch.config.schema import Protocol
from reidsearch.data.prepared_splits import compute_index_within_group
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.scores import mask_ignored
from reidsearch.records.calibration import AcceptRates, Calibration

PAIR_FALSE_ACCEPT_RATE = 0.01
MIN_EXPECTED_FALSE_ACCEPTS = 3
"""A false-accept rate is supported if at least this many independent false accepts are expected at it."""
_FALSE_ACCEPT_RATES = np.logspace(0, -6, 25)
"""The rates at which `Calibration.impostors` stores quantiles of the impostor scores."""
_ENROLLED_IMAGE_COUNTS = (1, 2, 4, 8, 16)
_MAX_TEST_QUERIES = 1024


def calibrate_threshold(unseen: Embeddings) -> Calibration | None:
    """Calibrate a threshold from the leave-one-identity-out impostor scores of `unseen`.

    `unseen` holds identities that the model has not trained on. Return None if it has fewer than two.
    """
    if (identity_count := len(unseen.identity.unique())) < 2:
        return None
    similarity = unseen.compute_similarity(unseen).cpu()  # [images, images]
    identity = unseen.identity.unique(return_inverse=True)[1].cpu()
    index_in_identity = torch.from_numpy(compute_index_within_group(identity.numpy()))
    impostor_quantiles = {}
    for enrolled_count in (count for count in _ENROLLED_IMAGE_COUNTS if count <= identity.bincount().median()):
        if enrolled_count > 1:  # an identity's score is the maximum over its first `enrolled_count` images
            is_enrolled = index_in_identity < enrolled_count
            enrolled_identity = identity[is_enrolled].expand(len(identity), -1)  # [images, enrolled images]
            maxima = similarity.new_empty(len(identity), identity_count)
            maxima.scatter_reduce_(1, enrolled_identity, similarity[:, is_enrolled], "amax", include_self=False)
            impostor_scores = maxima[identity[:, None] != torch.arange(identity_count)]
        else:
            impostor_scores = similarity[identity[:, None] != identity]
        quantiles = np.quantile(impostor_scores.numpy(), 1 - _FALSE_ACCEPT_RATES)
        impostor_quantiles[enrolled_count] = quantiles.round(5).tolist()
    threshold = _interpolate_threshold(impostor_quantiles[1], PAIR_FALSE_ACCEPT_RATE)
    return Calibration(
        threshold=threshold,
        false_accept_rate=PAIR_FALSE_ACCEPT_RATE,
        true_accept_rate=_measure_accept_rates(unseen, unseen, "all", threshold).true_accept_rate,
        identities=identity_count,
        lowest_rate=min(1, MIN_EXPECTED_FALSE_ACCEPTS / math.comb(identity_count, 2)),
        impostors=impostor_quantiles,
    )


def add_test_rates(calibration: Calibration, query: Embeddings, gallery: Embeddings, protocol: Protocol) -> Calibration:
    """Return a copy of `calibration` whose `on_test` has its threshold's accept rates under `protocol`.

    They are measured between an evenly spaced sample of `query` and all of `gallery`.
    """
    rows = torch.arange(0, len(query), math.ceil(len(query) / _MAX_TEST_QUERIES))
    rates = _measure_accept_rates(query[rows], gallery, protocol, calibration.threshold)
    return calibration.model_copy(update={"on_test": rates})


def _measure_accept_rates(query: Embeddings, gallery: Embeddings, protocol: Protocol, threshold: float) -> AcceptRates:
    is_accepted = query.compute_similarity(gallery) >= threshold  # [queries, gallery]
    is_genuine = query.identity[:, None] == gallery.identity
    rows, columns = is_genuine.nonzero().T
    is_genuine_accepted: Tensor = is_accepted[rows, columns]  # [genuine pairs]
    false_accept_count = int(is_accepted.count_nonzero() - is_genuine_accepted.count_nonzero())
    impostor_count = is_genuine.numel() - len(is_genuine_accepted)
    is_match_accepted = is_genuine_accepted[~mask_ignored(protocol, query, gallery, rows, columns)]
    return AcceptRates(
        false_accept_rate=false_accept_count / max(1, impostor_count),
        true_accept_rate=is_match_accepted.double().mean().item() if len(is_match_accepted) else None,
    )


def _interpolate_threshold(quantiles: list[float], false_accept_rate: float) -> float:
    """Interpolate `quantiles`, which are those at `_FALSE_ACCEPT_RATES`, linearly in the logarithm of the rate."""
    return float(np.interp(-math.log(false_accept_rate), -np.log(_FALSE_ACCEPT_RATES), quantiles))


def _compute_per_identity_rate(false_accept_rate: float, identity_count: int) -> float:
    """Return the rate against one identity that gives `false_accept_rate` against `identity_count` independent ones."""
    return -math.expm1(math.log1p(-false_accept_rate) / identity_count)


def compute_gallery_threshold(
    calibration: Calibration, false_accept_rate: float, identity_count: int, images_per_identity: float
) -> float:
    """Return the threshold at which an unknown identity matches some identity of a gallery at `false_accept_rate`.

    The gallery has `identity_count` identities, with a mean of `images_per_identity` images. Beyond the image counts
    that `calibration` measured, the rate is assumed to grow with the square root of the image count.
    """
    enrolled_counts = sorted(calibration.impostors)
    per_identity_rate = _compute_per_identity_rate(false_accept_rate, identity_count)
    per_identity_rate /= math.sqrt(max(1, images_per_identity / enrolled_counts[-1]))
    thresholds = [_interpolate_threshold(calibration.impostors[count], per_identity_rate) for count in enrolled_counts]
    return float(np.interp(math.log(images_per_identity), np.log(enrolled_counts), thresholds))
