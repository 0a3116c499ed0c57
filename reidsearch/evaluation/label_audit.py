"""Find suspected wrong labels and duplicate identities from embeddings, for `data audit`, `match` and the report.

An image's similarity to an identity is the mean over its nearest images of that identity, so that one wrong label does
not make its neighbours suspect. Tolerances are fractions of the gap between the median similarity to the own identity
and the median similarity to the nearest other identity, so they hold for any model.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from reidsearch.evaluation.embeddings import Embeddings, iter_row_blocks

_NEIGHBOUR_COUNT = 3
_CANDIDATE_COUNT = 12
"""The nearest images of other identities among which the nearest other identity is determined."""
_MASKED_SIMILARITY = -2.0
_MIN_ERROR_MARGIN = 0.5
"""A wrong label's image is closer to another identity than to its own by more than this fraction of the gap."""
_MIN_ERROR_DEVIATIONS = 3.5
"""That margin also exceeds the median margin by more than this many robust standard deviations."""
_ERROR_TOLERANCE = 0.75
_DUPLICATE_TOLERANCE = 0.15
"""For each kind of finding, how far the similarity to the other identity may be below a typical genuine one."""
_MIN_VOTE_FRACTION = 0.5
_MIN_PAIR_VOTES, _MIN_PAIR_IMAGES = 4, 8
"""A pair of identities must reach either count. Below both, a duplicate is indistinguishable from look-alikes."""
_MIN_ACCURACY = 0.8


class LabelScores(NamedTuple):
    """For each image: its nearest row and its similarity, in its own identity and in the nearest other identity.

    Each array is [images]. If an identity has one image, `genuine_row` is that image and `genuine_similarity` is NaN.
    """

    row: np.ndarray
    genuine_row: np.ndarray
    other_row: np.ndarray
    genuine_similarity: np.ndarray
    other_similarity: np.ndarray

    def take(self, indices: np.ndarray) -> Self:
        """Return the images that `indices`, an index array or a mask, selects."""
        return type(self)(*(column[indices] for column in self))


class LabelAudit(NamedTuple):
    """The findings of `audit_labels`."""

    errors: LabelScores
    """The suspected wrong labels, the most suspect first."""
    duplicates: LabelScores
    """A typical image for each pair of identities that may be one, the most similar pair first."""
    checked_count: int
    is_reliable: bool
    """Whether the model agrees with enough of the labels for its disagreements to be evidence."""


def audit_labels(
    embeddings: Embeddings, bursts: np.ndarray | None = None, max_sample_size: int | None = None
) -> LabelAudit:
    """Compare the label of each image in `embeddings` with the labels of its nearest neighbours.

    `bursts` is int [images]: images with equal values do not confirm each other's label. By default only exact copies
    do not. With more than `max_sample_size` images, a seeded sample is checked against all images, and so are the
    images of other identities that are nearest to it.
    """
    identity = embeddings.identity.cpu().numpy()
    if bursts is None:
        content = embeddings.content.cpu().numpy()
        bursts = np.where(content < 0, -1 - np.arange(len(content)), content)
    rows = np.sort(np.random.default_rng(0).permutation(len(identity))[:max_sample_size])
    scores = sample = _score_labels(embeddings, bursts, rows)
    comparable = sample.take(~np.isnan(sample.genuine_similarity) & (sample.other_similarity > _MASKED_SIMILARITY))
    if not len(comparable.row):
        return LabelAudit(comparable, comparable, 0, False)
    median_genuine = float(np.median(comparable.genuine_similarity))
    gap = max(0.0, median_genuine - float(np.median(comparable.other_similarity)))
    if len(unchecked_rows := np.setdiff1d(sample.other_row, rows)):
        neighbour_scores = _score_labels(embeddings, bursts, unchecked_rows)
        scores = LabelScores(*map(np.concatenate, zip(sample, neighbour_scores, strict=True)))

    margin = scores.other_similarity - scores.genuine_similarity
    # A weak model's margins vary widely even with correct labels, so an error must also be an outlier among them.
    lower_margin, median_margin = np.quantile(comparable.other_similarity - comparable.genuine_similarity, [0.16, 0.5])
    min_margin = max(_MIN_ERROR_MARGIN * gap, median_margin + _MIN_ERROR_DEVIATIONS * (median_margin - lower_margin))
    is_error = (margin > min_margin) & (scores.other_similarity > median_genuine - _ERROR_TOLERANCE * gap)
    order = np.argsort(-margin, kind="stable")
    errors = scores.take(order[is_error[order]])

    min_similarity = np.fmax(sample.genuine_similarity, median_genuine) - _DUPLICATE_TOLERANCE * gap
    is_vote = (sample.other_similarity >= min_similarity) & ~np.isin(sample.other_row, errors.row)
    duplicates = _find_duplicates(sample.take(is_vote), identity, np.bincount(identity[rows]))
    duplicate_pairs = _encode_pairs(duplicates, identity)
    errors = errors.take(~np.isin(_encode_pairs(errors, identity), duplicate_pairs))

    is_consistent = comparable.genuine_similarity > comparable.other_similarity
    is_consistent |= np.isin(_encode_pairs(comparable, identity), duplicate_pairs)
    return LabelAudit(errors, duplicates, len(scores.row), bool(gap > 0 and is_consistent.mean() >= _MIN_ACCURACY))


def _score_labels(embeddings: Embeddings, bursts: np.ndarray, rows: np.ndarray) -> LabelScores:
    """Score the images `rows` against all of `embeddings`."""
    device = embeddings.vectors.device
    identity = embeddings.identity.unique(return_inverse=True)[1]
    image_counts = identity.bincount()
    burst = torch.tensor(bursts, device=device)
    block_results = []
    for block in iter_row_blocks(len(rows), len(embeddings), device):
        query = torch.tensor(rows[block], device=device)
        similarity = embeddings[query].compute_similarity(embeddings)  # [block, images]
        is_same_identity = identity[query, None] == identity
        is_support = is_same_identity & (burst[query, None] != burst)
        # An identity that is one burst, such as a track, has only that burst's other frames to confirm a label.
        is_support |= is_same_identity & ~is_support.any(1, keepdim=True)
        is_support[torch.arange(len(query)), query] = False
        genuine = similarity.where(is_support, _MASKED_SIMILARITY).topk(min(_NEIGHBOUR_COUNT, len(embeddings)))
        genuine_similarity = genuine.values.where(genuine.values > _MASKED_SIMILARITY, torch.nan).nanmean(1)
        genuine_row = genuine.indices[:, 0].where(~genuine_similarity.isnan(), query)
        other = similarity.masked_fill_(is_same_identity, _MASKED_SIMILARITY).topk(
            min(_CANDIDATE_COUNT, len(embeddings))
        )
        other_identity = identity[other.indices]  # [block, candidates]
        best = _average_by_identity(other.values, other_identity, image_counts[other_identity]).max(1)
        other_row = other.indices.gather(1, best.indices[:, None])[:, 0]
        block_results.append([query, genuine_row, other_row, genuine_similarity, best.values])
    return LabelScores(*(torch.cat(column).cpu().numpy() for column in zip(*block_results, strict=True)))


def _average_by_identity(similarity: Tensor, identity: Tensor, image_counts: Tensor) -> Tensor:
    """Return, for each candidate, the mean similarity of its identity's nearest images.

    All tensors are [queries, candidates], and `similarity` descends along each row. An image that is not among the
    candidates counts with the last candidate's similarity.
    """
    is_same = identity[:, :, None] == identity[:, None, :]
    is_counted = is_same & (is_same.cumsum(2) <= _NEIGHBOUR_COUNT)
    expected_count = image_counts.clamp(max=_NEIGHBOUR_COUNT)
    total = (similarity[:, None, :] * is_counted).sum(2) + (expected_count - is_counted.sum(2)) * similarity[:, -1:]
    return (total / expected_count).where(similarity > _MASKED_SIMILARITY, _MASKED_SIMILARITY)


def _encode_pairs(scores: LabelScores, identity: np.ndarray) -> np.ndarray:
    """Return one integer for each image's unordered pair of own and nearest other identity."""
    first, second = identity[scores.row], identity[scores.other_row]
    return np.minimum(first, second) * (identity.max() + 1) + np.maximum(first, second)


def _find_duplicates(votes: LabelScores, identity: np.ndarray, checked_counts: np.ndarray) -> LabelScores:
    """Find the pairs in which most checked images of one identity vote for the other.

    `votes` are the images that match another identity as well as true matches do. `checked_counts` is [identities].
    """
    votes = votes.take(np.lexsort([votes.other_similarity, identity[votes.other_row], identity[votes.row]]))
    directed_pairs = np.column_stack([identity[votes.row], identity[votes.other_row]])
    _, starts, vote_counts = np.unique(directed_pairs, axis=0, return_index=True, return_counts=True)
    voters = votes.take(starts)
    image_counts = np.bincount(identity)
    has_majority = vote_counts > _MIN_VOTE_FRACTION * checked_counts[identity[voters.row]]
    pair_index = np.unique(_encode_pairs(voters, identity), return_inverse=True)[1]
    has_evidence = np.bincount(pair_index, vote_counts)[pair_index] >= _MIN_PAIR_VOTES
    has_evidence |= image_counts[identity[voters.row]] + image_counts[identity[voters.other_row]] >= _MIN_PAIR_IMAGES
    typical = votes.take((starts + vote_counts // 2)[has_majority & has_evidence])
    typical = typical.take(np.argsort(-typical.other_similarity, kind="stable"))
    return typical.take(np.sort(np.unique(_encode_pairs(typical, identity), return_index=True)[1]))
