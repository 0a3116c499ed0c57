"""The expected scores of a uniformly random ranking."""

import torch

from reidsearch.config.schema import Protocol
from reidsearch.evaluation.embeddings import Embeddings, concatenate_ranges
from reidsearch.evaluation.scores import mask_ignored


def compute_chance_scores(query: Embeddings, gallery: Embeddings, protocol: Protocol) -> dict[str, float]:
    """Return the expected `mAP` (plain AP) and `rank1` of a random ranking under `protocol`, in percent.

    Only the labels of `query` and `gallery` are used.
    """
    sorted_identity, order = gallery.identity.sort()
    starts = torch.searchsorted(sorted_identity, query.identity)  # [queries]
    same_identity_counts = torch.searchsorted(sorted_identity, query.identity, right=True) - starts
    sorted_indices, rows = concatenate_ranges(starts, same_identity_counts)  # [same-identity pairs]
    # Each query has `match_counts` true matches among the `ranked_counts` gallery images that it does not ignore.
    is_ignored = mask_ignored(protocol, query, gallery, rows, order[sorted_indices])
    match_counts = rows[~is_ignored].bincount(minlength=len(query))
    ranked_counts = len(gallery) - same_identity_counts + match_counts
    if protocol == "sysu":
        ranked_counts = torch.where(query.camera == 3, (gallery.camera != 2).sum(), ranked_counts)
    has_match = match_counts > 0
    match_counts, ranked_counts = match_counts[has_match].double(), ranked_counts[has_match]
    ranks = torch.arange(1, len(gallery) + 1, dtype=torch.double, device=match_counts.device)
    harmonic_numbers = ranks.reciprocal().cumsum(0)[ranked_counts - 1]
    # The probability that an image ranked above a true match is a true match too.
    match_probability = (match_counts - 1) / (ranked_counts - 1).clamp(min=1)
    average_precision = match_probability + (1 - match_probability) * harmonic_numbers / ranked_counts
    return {"mAP": 100 * average_precision.mean().item(), "rank1": 100 * (match_counts / ranked_counts).mean().item()}
