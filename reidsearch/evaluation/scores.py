"""mAP, mINP and CMC, computed from the ranks of the true matches without sorting the gallery."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from reidsearch.config.schema import Protocol
from reidsearch.errors import UserError
from reidsearch.evaluation.embeddings import Embeddings, concatenate_ranges, iter_row_blocks

CMC_RANKS = 20
TIE_TOLERANCE = 3e-7
"""Similarities closer than this are tied: a matrix product rounds equal vectors differently from column to column."""
# Sentinels outside the similarity range, [−2, 2]. NaN counts against the query: an impostor with a NaN similarity ranks
# first, and a true match with one ranks last.
_NAN_IMPOSTOR = 3.0
_NAN_MATCH = -3.0
_IGNORED = -4.0
_ROW_STRIDE = 16
"""The distance between the sort keys of consecutive queries. It exceeds the range of the sentinels."""


@dataclass(frozen=True)
class Scores:
    """The metrics of a ranking, in percent."""

    mAP: float
    mINP: float
    cmc: list[float]
    """The cumulative matching characteristic at ranks 1 to `CMC_RANKS`."""
    queries: int
    """The number of scored queries."""
    skipped: int
    """The number of queries without a true match."""
    by_identity: dict[str, list[float]]
    """For each identity with a scored query, in order: its number of `queries`, and their mean mAP, mINP and rank1."""

    def to_metrics(self) -> dict[str, float]:
        """Return mAP, mINP, rank1, rank5 and rank10 by name."""
        return {"mAP": self.mAP, "mINP": self.mINP} | {f"rank{rank}": self.cmc[rank - 1] for rank in (1, 5, 10)}

    @classmethod
    def average_draws(cls, draws: list[Self]) -> Self:
        """Return the mean scores of `draws`, with the query counts of the first."""
        means = torch.tensor([[draw.mAP, draw.mINP, *draw.cmc] for draw in draws], dtype=torch.double).mean(0).tolist()
        return cls(means[0], means[1], means[2:], draws[0].queries, draws[0].skipped, _average_identity_scores(draws))


def _average_identity_scores(draws: Sequence[Scores]) -> dict[str, list[float]]:
    """Average `by_identity` over the draws that have the same query counts as the first."""
    tables = [draw.by_identity for draw in draws if draw.by_identity["queries"] == draws[0].by_identity["queries"]]
    return {name: np.mean([table[name] for table in tables], 0).round(2).tolist() for name in tables[0]}


def mask_ignored(protocol: Protocol, query: Embeddings, gallery: Embeddings, rows: Tensor, columns: Tensor) -> Tensor:
    """Return a mask of the pairs that `protocol` excludes from the ranking.

    `rows` index `query` and `columns` index `gallery`. They broadcast to the shape of the result.
    """
    is_ignored = query.content[rows] == gallery.content[columns]
    if protocol == "cross-camera":
        is_same_camera = query.camera[rows] == gallery.camera[columns]
        is_ignored |= is_same_camera & (query.identity[rows] == gallery.identity[columns])
    if protocol == "sysu":
        is_ignored |= (query.camera[rows] == 3) & (gallery.camera[columns] == 2)
    return is_ignored


def score_ranking(
    query: Embeddings,
    gallery: Embeddings,
    protocol: Protocol,
    trapezoid: bool = False,
    similarity: Callable[[slice], Tensor] | None = None,
) -> Scores:
    """Rank `gallery` for each image of `query`, and return the scores. Ties count against the query.

    Parameters
    ----------
    protocol
        Which gallery images a query ignores.
    trapezoid
        Whether average precision integrates the precision-recall curve with the trapezoidal rule.
    similarity
        Maps a slice of the queries to their similarities, [slice, gallery], between −2 and 2. Its result is
        overwritten. The default is the cosine similarity.

    Raises
    ------
    UserError
        If no query has a true match.
    """
    device = query.vectors.device
    identity_sort = gallery.identity.sort()
    block_metrics = []
    for rows in iter_row_blocks(len(query), len(gallery), device):
        block = similarity(rows) if similarity else query[rows].compute_similarity(gallery)
        match_ranks, cmc_ranks = _compute_match_ranks(block, query[rows], gallery, identity_sort, protocol)
        block_metrics.append(_compute_query_metrics(match_ranks, cmc_ranks, query.identity[rows], trapezoid))
    # Each is [scored queries].
    ap, inp, cmc_ranks, identity = torch.cat(block_metrics, dim=1) if block_metrics else torch.empty(4, 0)
    if not (scored_count := len(cmc_ranks)):
        raise UserError(f"No query has a true match in the gallery under the {protocol} protocol.")
    cmc = (cmc_ranks[:, None] <= torch.arange(1, CMC_RANKS + 1, device=device)).double().mean(0)
    means = (100 * torch.cat([ap.mean()[None], inp.mean()[None], cmc])).tolist()
    _, identity_indices, query_counts = identity.unique(return_inverse=True, return_counts=True)
    by_query = {"mAP": ap, "mINP": inp, "rank1": (cmc_ranks == 1).double()}
    by_identity = {"queries": query_counts.tolist()} | {
        name: (100 * identity_indices.bincount(values) / query_counts).tolist() for name, values in by_query.items()
    }
    return Scores(means[0], means[1], means[2:], scored_count, len(query) - scored_count, by_identity)


def _compute_match_ranks(
    block: Tensor, query: Embeddings, gallery: Embeddings, identity_sort: tuple[Tensor, Tensor], protocol: Protocol
) -> tuple[Tensor, Tensor]:
    """Return the ranks of each query's true matches, and the rank that CMC counts, [queries].

    The former are [queries, max matches], best first and padded with 0. `block` holds the similarities,
    [queries, gallery], and is overwritten. `identity_sort` is `gallery.identity.sort()`.
    """
    sorted_identity, order = identity_sort
    starts = torch.searchsorted(sorted_identity, query.identity)  # [queries]
    counts = torch.searchsorted(sorted_identity, query.identity, right=True) - starts
    sorted_indices, rows = concatenate_ranges(starts, counts)  # [same-identity pairs]
    columns = order[sorted_indices]
    max_matches = max(1, int(counts.max()))
    matches = block.new_full((len(block), max_matches), _IGNORED)  # the true matches' similarities
    is_ignored = mask_ignored(protocol, query, gallery, rows, columns)
    pair_similarities = block[rows, columns].nan_to_num(_NAN_MATCH).masked_fill(is_ignored, _IGNORED)
    matches[rows, sorted_indices - starts[rows]] = pair_similarities
    matches = matches.sort(descending=True).values
    is_match = matches > _IGNORED  # [queries, max matches]
    block[rows, columns] = _IGNORED

    # Only an impostor that ties with or exceeds the worst true match can change a rank.
    cutoffs = (matches - TIE_TOLERANCE).masked_fill(~is_match, _IGNORED)  # [queries, max matches]
    min_cutoffs = cutoffs.masked_fill(~is_match, -_IGNORED).amin(1, keepdim=True)
    impostors = _find_not_below(block, min_cutoffs)  # flat indices into `block`, [impostors]
    query_indices = torch.arange(len(block), device=block.device)
    gallery_size = block.shape[1]
    if protocol == "sysu" or torch.isin(query.content, gallery.content).any():
        impostors = impostors[
            ~mask_ignored(protocol, query, gallery, impostors // gallery_size, impostors % gallery_size)
        ]
    # One ascending sort serves all queries: each query's impostors, most similar first, have their own key interval.
    key_offsets = _ROW_STRIDE * query_indices.double()  # [queries]
    impostor_starts = torch.searchsorted(impostors, query_indices * gallery_size)  # [queries]
    impostor_counts = impostor_starts.diff(append=impostor_starts.new_tensor([len(impostors)]))
    sort_keys = key_offsets.repeat_interleave(impostor_counts)  # [impostors]
    sort_keys -= block.flatten().index_select(0, impostors).nan_to_num_(_NAN_IMPOSTOR)
    cutoff_indices = torch.searchsorted(_sort_values(sort_keys), key_offsets[:, None] - cutoffs, right=True)
    impostors_ahead = cutoff_indices - impostor_starts[:, None]  # [queries, max matches]
    match_ranks = (impostors_ahead + torch.arange(1, max_matches + 1, device=block.device)) * is_match
    if protocol != "sysu":
        return match_ranks, match_ranks[:, 0]
    # SYSU's CMC counts the distinct identities that rank above the best true match.
    leading = impostors[sort_keys <= (key_offsets - cutoffs[:, 0])[impostors // gallery_size]]
    query_identity_pairs = torch.stack([leading // gallery_size, gallery.identity[leading % gallery_size]])
    return match_ranks, 1 + torch.bincount(query_identity_pairs.unique(dim=1)[0], minlength=len(block))


def _find_not_below(block: Tensor, minima: Tensor) -> Tensor:
    """Return the flat indices of the entries of `block` that are NaN or at least their row's `minima`, [rows, 1]."""
    if not block.is_cpu:
        return (block < minima).logical_not_().flatten().nonzero()[:, 0]
    # Such entries are rare, so the mask is scanned as packed bits. That is several times as fast on a CPU.
    packed_mask = ~np.packbits(block.numpy() < minima.numpy())
    nonzero_bytes = np.flatnonzero(packed_mask != 0)
    bits = np.flatnonzero(np.unpackbits(packed_mask[nonzero_bytes]).view(bool))
    indices = 8 * nonzero_bytes[bits >> 3] + (bits & 7)
    return torch.from_numpy(indices[: np.searchsorted(indices, block.numel())])  # the last byte may have padding bits


def _sort_values(values: Tensor) -> Tensor:
    """Sort the 1-D `values` in ascending order. On a CPU, NumPy's sort is vectorised and torch's is not."""
    return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values


def _compute_query_metrics(match_ranks: Tensor, cmc_ranks: Tensor, identity: Tensor, trapezoid: bool) -> Tensor:
    """Return AP, INP, the CMC rank and the identity of each query that has a true match: [4, scored queries]."""
    has_match = match_ranks[:, 0] > 0
    ranks = match_ranks[has_match].double()  # [scored queries, max matches]
    cmc_ranks = cmc_ranks[has_match].double()
    is_match = ranks > 0
    hits = torch.arange(1, ranks.shape[1] + 1, device=ranks.device)
    precision = hits / ranks
    if trapezoid:
        precision = (precision + torch.where(ranks > 1, (hits - 1) / (ranks - 1), 1)) / 2
    match_counts = is_match.sum(1)
    ap = precision.masked_fill(~is_match, 0).sum(1) / match_counts
    inp = match_counts / ranks.amax(1)
    return torch.stack([ap, inp, cmc_ranks, identity[has_match]])
