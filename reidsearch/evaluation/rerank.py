"""k-reciprocal re-ranking (Zhong et al. 2017), sparse and blockwise: no [images, images] array is allocated."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from reidsearch.evaluation.embeddings import Embeddings, concatenate_ranges, iter_row_blocks, split_into_tiles

_MIN_NEIGHBOURS = 32
"""At least this many neighbours are stored, so that a larger k1 or k2 rarely needs another search."""
_GATHER_BLOCK_DIVISOR = {"cpu": 64, "cuda": 1}
"""Blocks of gathered vectors are smaller than other blocks by this factor, to fit in the CPU's cache."""
_MAX_CACHED_ELEMENTS = 2**26
"""If queries × pool images is at most this, both distance terms are cached for the next setting."""


class SparseMatrix(NamedTuple):
    """A matrix in coordinate format, sorted by row. Each tensor is [entries]."""

    rows: Tensor
    columns: Tensor
    values: Tensor

    def get_row_spans(self, row_count: int) -> tuple[Tensor, Tensor]:
        """Return the index of each row's first entry, and its number of entries. Both are [`row_count`]."""
        lengths = torch.bincount(self.rows, minlength=row_count)
        return lengths.cumsum(0) - lengths, lengths


class Reranker:
    """Re-rank `gallery` for `query`. Their concatenation is the pool in which neighbours are searched.

    The neighbour lists are reused for every k1 and k2, and the Jaccard distances for every λ. The last `shared_count`
    queries must be the first images of `gallery`, and enter the pool once.
    """

    def __init__(self, query: Embeddings, gallery: Embeddings, shared_count: int = 0) -> None:
        gallery_tensors = gallery[shared_count:].to_tensors()
        tensors = {name: torch.cat([tensor, gallery_tensors[name]]) for name, tensor in query.to_tensors().items()}
        self.pool = type(query)(**tensors | {"vectors": tensors["vectors"].nan_to_num_(0)})
        self.pool_size = len(self.pool)
        self.query_count = len(query)
        self.gallery_start = len(query) - shared_count
        self.device = query.vectors.device
        self.neighbours = torch.empty(self.pool_size, 0, dtype=torch.long)  # [pool, neighbours], nearest first
        self._encodings_by_k1: dict[int, SparseMatrix] = {}
        self._cached_k1_k2: tuple[int, int] | None = None
        self._jaccard_blocks: dict[int, Tensor] = {}
        self._original_blocks: dict[int, Tensor] = {}

    def build_similarity(self, k1: int, k2: int, weight: float) -> Callable[[slice], Tensor]:
        """Return a function from a slice of the queries to their negated re-ranked distances, [slice, gallery].

        The function is valid until the next call of this method.

        Parameters
        ----------
        k1
            The size of the reciprocal neighbourhood.
        k2
            The number of neighbours that local query expansion averages.
        weight
            λ, the weight of the original distance. The Jaccard distance has 1 − λ.
        """
        if self._cached_k1_k2 != (k1, k2):
            self._compute_jaccard_distance = self.build_jaccard_distance(self.compute_encoding(k1, k2))
            self._cached_k1_k2 = k1, k2
            self._jaccard_blocks.clear()

        def get_or_compute(cache: dict[int, Tensor], compute: Callable[[slice], Tensor], rows: slice) -> Tensor:
            if self.query_count * self.pool_size > _MAX_CACHED_ELEMENTS:
                return compute(rows)
            if rows.start not in cache:
                cache[rows.start] = compute(rows)
            return cache[rows.start]

        def compute_similarity(rows: slice) -> Tensor:
            jaccard_distance = get_or_compute(self._jaccard_blocks, self._compute_jaccard_distance, rows)
            original_distance = get_or_compute(self._original_blocks, self._compute_original_distance, rows)
            return torch.lerp(jaccard_distance, original_distance, weight).neg_()

        return compute_similarity

    def compute_encoding(self, k1: int, k2: int) -> SparseMatrix:
        """Return the k-reciprocal encoding that the Jaccard distance compares, [pool, pool]. Each row sums to 1."""
        required_count = min(self.pool_size, max(k1 + 1, k2))
        if required_count > self.neighbours.shape[1]:
            self._find_neighbours(min(self.pool_size, max(required_count, _MIN_NEIGHBOURS)))
        if k1 not in self._encodings_by_k1:
            self._encodings_by_k1[k1] = self._encode_reciprocal_sets(k1)
        return self._expand_locally(self._encodings_by_k1[k1], k2)

    def _compute_original_distance(self, rows: slice) -> Tensor:
        """Return the cosine distances, [rows, gallery], each divided by its row's largest distance in the pool."""
        cosines = self.pool[rows].compute_similarity(self.pool[self.gallery_start :])
        return cosines.neg_().add_(1).div_(self.max_distances[rows, None])

    def _find_neighbours(self, count: int) -> None:
        """Set `neighbours`, [pool, `count`], and `max_distances`, [pool].

        If the similarity is symmetric, only the tiles on and above the diagonal are computed.
        """
        top_cosines = torch.full((self.pool_size, count), -torch.inf, device=self.device)
        neighbours = torch.zeros(self.pool_size, count, dtype=torch.long, device=self.device)
        min_cosines = torch.ones(self.pool_size, device=self.device)

        def merge_tile(rows: slice, columns: slice, cosines: Tensor) -> None:
            min_cosines[rows] = min_cosines[rows].minimum(cosines.amin(1))
            if rows == columns:
                cosines.fill_diagonal_(2)  # an image is its own first neighbour, even among duplicates
            tile_cosines, tile_indices = cosines.contiguous().topk(min(count, cosines.shape[1]), sorted=False)
            top_cosines[rows], top_indices = torch.cat([top_cosines[rows], tile_cosines], 1).topk(count)
            neighbours[rows] = torch.cat([neighbours[rows], tile_indices + columns.start], 1).gather(1, top_indices)

        is_symmetric = self.pool.symmetric
        for rows, columns in itertools.product(split_into_tiles(self.pool_size, self.device), repeat=2):
            if rows.start <= columns.start or not is_symmetric:
                cosines = self.pool[rows].compute_similarity(self.pool[columns])  # [rows, columns]
                merge_tile(rows, columns, cosines)
                if is_symmetric and rows != columns:
                    merge_tile(columns, rows, cosines.T)
        self.neighbours = neighbours
        self.max_distances = (1 - min_cosines).clamp(min=1e-6)

    def _find_reciprocal_neighbours(self, k: int) -> Tensor:
        """Return each image's k + 1 nearest neighbours, [pool, k + 1], with −1 for those that are not reciprocal."""
        nearest = self.neighbours[:, : k + 1].int().contiguous()
        is_reciprocal = [
            (nearest[nearest[rows]] == nearest[rows, :1, None]).any(2)  # [rows, k + 1, k + 1] before the reduction
            for rows in iter_row_blocks(self.pool_size, nearest.shape[1] ** 2, self.device)
        ]
        return nearest.masked_fill(~torch.cat(is_reciprocal), -1)

    def _encode_reciprocal_sets(self, k1: int) -> SparseMatrix:
        """Return each image's expanded k1-reciprocal set as a row of [pool, pool], with weights exp(−distance).

        Each row is normalised to sum to 1.
        """
        full_sets = self._find_reciprocal_neighbours(k1)  # [pool, k1 + 1]
        half_sets = self._find_reciprocal_neighbours(round(k1 / 2))  # [pool, k1 / 2 + 1]
        index_blocks = []
        for rows in iter_row_blocks(self.pool_size, 8 * full_sets.shape[1] * half_sets.shape[1], self.device):
            sets = full_sets[rows]
            # Each member's half set is merged in if over 2/3 of it is in the set already.
            candidates = half_sets[sets].masked_fill(sets[:, :, None] < 0, -1)  # [rows, k1 + 1, k1 / 2 + 1]
            sorted_sets = sets.sort().values
            positions = torch.searchsorted(sorted_sets, candidates.flatten(1)).clamp(max=sets.shape[1] - 1)
            is_member = (sorted_sets.gather(1, positions).view_as(candidates) == candidates) & (candidates >= 0)
            is_merged = 3 * is_member.sum(2) > 2 * (candidates >= 0).sum(2)  # [rows, k1 + 1]
            new_members = candidates.masked_fill(~is_merged[..., None] | is_member, -1).flatten(1)
            members = torch.cat([sets, new_members], dim=1)  # [rows, slots], −1 for an empty slot
            row, slot = (members >= 0).nonzero(as_tuple=True)
            index_blocks.append(((row + rows.start) * self.pool_size + members[row, slot]).unique())
        flat_indices = torch.cat(index_blocks)  # [entries]
        row, column = flat_indices // self.pool_size, flat_indices % self.pool_size
        elements_per_entry = _GATHER_BLOCK_DIVISOR[self.device.type] * self.pool.vectors.shape[1]
        chunks = iter_row_blocks(len(flat_indices), elements_per_entry, self.device)
        cosines = torch.cat([self.pool.compute_paired_similarity(row[chunk], column[chunk]) for chunk in chunks])
        weights = ((cosines - 1) / self.max_distances[row]).exp()  # [entries]
        row_sums = weights.new_zeros(self.pool_size).index_add_(0, row, weights)
        return SparseMatrix(row, column, weights / row_sums[row])

    def _expand_locally(self, encoding: SparseMatrix, k2: int) -> SparseMatrix:
        """Apply local query expansion: replace each row of `encoding` by the mean row of its k2 nearest neighbours."""
        starts, lengths = encoding.get_row_spans(self.pool_size)
        k2 = min(k2, self.pool_size)
        blocks = []
        for rows in iter_row_blocks(self.pool_size, 8 * k2 * int(lengths.max()), self.device):
            source_rows = self.neighbours[rows, :k2].flatten()  # [rows × k2]
            entries, source_indices = concatenate_ranges(starts[source_rows], lengths[source_rows])
            flat_indices = (source_indices // k2 + rows.start) * self.pool_size + encoding.columns[entries]
            unique_indices, inverse = flat_indices.unique(return_inverse=True)
            sums = encoding.values.new_zeros(len(unique_indices)).index_add_(0, inverse, encoding.values[entries])
            blocks.append((unique_indices // self.pool_size, unique_indices % self.pool_size, sums / k2))
        return SparseMatrix(*(torch.cat(tensors) for tensors in zip(*blocks, strict=True)))

    def build_jaccard_distance(self, encoding: SparseMatrix) -> Callable[[slice], Tensor]:
        """Return a function from a slice of the queries to their Jaccard distances, [slice, gallery]."""
        starts, lengths = encoding.get_row_spans(self.pool_size)
        gallery_entries = slice(int(starts[self.gallery_start]), None)
        sorted_columns, order = encoding.columns[gallery_entries].sort(stable=True)
        inverted_index = SparseMatrix(  # the transpose of the gallery's rows, [pool, gallery]
            sorted_columns,
            encoding.rows[gallery_entries][order] - self.gallery_start,
            encoding.values[gallery_entries][order],
        )
        posting_starts, posting_lengths = inverted_index.get_row_spans(self.pool_size)
        gallery_size = self.pool_size - self.gallery_start

        def compute_jaccard_distance(rows: slice) -> Tensor:
            query_entries = slice(int(starts[rows.start]), int(starts[rows.stop - 1] + lengths[rows.stop - 1]))
            row, column, value = (tensor[query_entries] for tensor in encoding)  # [query entries]
            intersection = value.new_zeros((rows.stop - rows.start) * gallery_size)  # [rows × gallery]
            posting_counts = posting_lengths[column]
            for chunk in iter_row_blocks(len(column), int(posting_counts.max()), self.device):
                postings, entry_indices = concatenate_ranges(posting_starts[column[chunk]], posting_counts[chunk])
                row_offsets = (row[chunk] - rows.start) * gallery_size  # [chunk]
                flat_indices = row_offsets[entry_indices] + inverted_index.columns[postings]  # [postings]
                minima = torch.minimum(value[chunk][entry_indices], inverted_index.values[postings])
                intersection.index_add_(0, flat_indices, minima)
            return (1 - intersection / (2 - intersection)).view(-1, gallery_size)  # each row of `encoding` sums to 1

        return compute_jaccard_distance
