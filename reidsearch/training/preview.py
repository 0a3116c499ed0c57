"""The arrays from which a report draws a model: retrieval strips, failures, embeddings and patches."""

import io
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from reidsearch.data.image_cache import open_pixels
from reidsearch.data.prepared_splits import PreparedSplits
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.failures import Neighbours, find_confused_pairs, find_neighbours, select_worst_queries
from reidsearch.evaluation.label_audit import LabelScores, audit_labels
from reidsearch.evaluation.scores import mask_ignored
from reidsearch.models.vit import VitAdapter
from reidsearch.training.embedder import Embedder

_STRIP_COUNT, _STRIP_LENGTH = 5, 10
_THUMBNAIL_HEIGHT = 64
_FAILURE_COUNT = 8
_MAX_TRIPLETS = 25
_MAX_AUDITED_PAIRS = 2**25
_MAX_IDENTITIES, _MAX_IMAGES_PER_IDENTITY, _MAX_DIMENSIONS = 10, 100, 32
"""The size of the embedding sample."""
_MASKED_SIMILARITY = -2


@torch.no_grad()
def build_preview(
    splits: PreparedSplits, embedder: Embedder, embeddings: Embeddings, untrained_embedder: Embedder | None
) -> bytes | None:
    """Return the content of a trial's npz file, or None if the scored images have no identities to show.

    The sampled queries and identities depend only on the data, so that models can be compared on them.

    Parameters
    ----------
    splits
        The splits on which the model was scored.
    embedder
        The trained model.
    embeddings
        Its embeddings of `splits.scored`.
    untrained_embedder
        The untrained backbone, whose embeddings of the same sample are added; None to omit them.
    """
    if splits.is_proxy:
        return None
    identity = splits.scored.identity
    query_rows, gallery_rows = splits.draws[0]
    rng = np.random.default_rng(0)
    query_rows = rng.permutation(query_rows[np.isin(identity[query_rows], identity[gallery_rows])])
    sampled_identities = list(dict.fromkeys(identity[query_rows].tolist()))[:_MAX_IDENTITIES]
    sampled_rows = np.concatenate(
        [rng.permutation(np.flatnonzero(identity == label))[:_MAX_IMAGES_PER_IDENTITY] for label in sampled_identities]
    )
    query_rows = query_rows[:_STRIP_COUNT]
    arrays = _build_embedding_arrays(splits, sampled_rows, embeddings, embedder, untrained_embedder)
    arrays |= _build_strip_arrays(splits, embeddings, query_rows, gallery_rows)
    arrays |= _build_failure_arrays(splits, embeddings)
    arrays |= _build_audit_arrays(splits, embeddings)
    backbone = getattr(embedder.network, "backbone", None)
    if isinstance(adapter := getattr(backbone, "body", None), VitAdapter):
        images = _read_images(splits, query_rows)
        normalized_images = backbone.normalize_images(images.to(embedder.device))  # type: ignore[union-attr]
        arrays |= adapter.build_preview_arrays(images, normalized_images)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _build_embedding_arrays(
    splits: PreparedSplits,
    rows: np.ndarray,
    embeddings: Embeddings,
    embedder: Embedder,
    untrained_embedder: Embedder | None,
) -> dict[str, Any]:
    """Return the labels and principal components of `rows`, and a 2-D model's unnormalised embeddings."""
    arrays: dict[str, Any] = {"identity": splits.scored.identity[rows], "modality": splits.scored.modality[rows]}
    arrays["vectors"] = _compute_principal_components(embeddings.vectors[rows])
    if untrained_embedder:
        outputs = untrained_embedder.embed_batches(_read_images(splits, rows).split(untrained_embedder.batch_size))
        arrays["untrained_vectors"] = _compute_principal_components(outputs["embedding"])
    if embeddings.vectors.shape[1] == 2:
        batches = _read_images(splits, rows).to(embedder.device).split(embedder.batch_size)
        arrays["plane"] = torch.cat([embedder.network(batch).embedding for batch in batches]).cpu()
    return arrays


def _build_strip_arrays(
    splits: PreparedSplits, embeddings: Embeddings, query_rows: np.ndarray, gallery_rows: np.ndarray
) -> dict[str, Any]:
    """Return thumbnails of each query followed by its nearest gallery images, and which of those match it."""
    queries, gallery = embeddings[query_rows], embeddings[gallery_rows]
    rows, columns = (torch.arange(len(subset), device=embeddings.vectors.device) for subset in (queries, gallery))
    is_ignored = mask_ignored(splits.protocol, queries, gallery, rows[:, None], columns)
    similarity = queries.compute_similarity(gallery).masked_fill(is_ignored, _MASKED_SIMILARITY)
    length = min(_STRIP_LENGTH, int((similarity > _MASKED_SIMILARITY).sum(1).min()))
    strip_rows = np.column_stack([query_rows, gallery_rows[similarity.topk(length).indices.cpu().numpy()]])
    strip_identity = splits.scored.identity[strip_rows]
    return {"strips": _read_thumbnails(splits, strip_rows), "matches": strip_identity[:, 1:] == strip_identity[:, :1]}


def _build_failure_arrays(splits: PreparedSplits, embeddings: Embeddings) -> dict[str, Any]:
    """Return the worst queries and the most confused pairs of identities, if any query fails."""
    neighbours = find_neighbours(embeddings, *splits.draws[0], splits.protocol)
    worst_queries = select_worst_queries(neighbours, _FAILURE_COUNT)
    if not len(worst_queries.query_row):
        return {}
    arrays = _build_triplet_arrays(splits, "worst", worst_queries, worst_queries.rank)
    confused_pairs = find_confused_pairs(neighbours, splits.scored.identity, _FAILURE_COUNT)
    return arrays | _build_triplet_arrays(splits, "confused", *confused_pairs)


def _build_audit_arrays(splits: PreparedSplits, embeddings: Embeddings) -> dict[str, Any]:
    """Return the number of audited labels and, if the audit is reliable, its suspected errors and duplicates."""
    audit = audit_labels(embeddings, max_sample_size=_MAX_AUDITED_PAIRS // len(embeddings))
    errors, duplicates = audit.errors, audit.duplicates
    arrays = {"labels_checked": audit.checked_count if audit.is_reliable else 0, "scored_count": len(embeddings)}
    if audit.is_reliable and len(errors.row):
        arrays |= _build_triplet_arrays(splits, "suspect", errors, errors.genuine_similarity, errors.other_similarity)
    if audit.is_reliable and len(duplicates.row):
        arrays |= _build_triplet_arrays(splits, "duplicate", duplicates, duplicates.other_similarity)
    return arrays


def _build_triplet_arrays(
    splits: PreparedSplits, prefix: str, triplets: Neighbours | LabelScores, *value_columns: np.ndarray
) -> dict[str, Any]:
    """Return thumbnails, names and values for triplets of an image, its nearest positive and its nearest negative."""
    anchor_rows, positive_rows, negative_rows = triplets[:3]
    thumbnail_rows = np.column_stack([anchor_rows, positive_rows, negative_rows])[:_MAX_TRIPLETS]
    name_sources = [("file", anchor_rows), ("identity", anchor_rows), ("identity", negative_rows)]
    names = [splits.names[column].take(rows).to_pylist() for column, rows in name_sources]
    return {
        f"{prefix}_images": _read_thumbnails(splits, thumbnail_rows),
        f"{prefix}_names": np.array(names, str).T,
        f"{prefix}_numbers": np.column_stack(value_columns),
    }


def _compute_principal_components(vectors: Tensor) -> Tensor:
    centered_vectors = (vectors - vectors.mean(0)).cpu()
    left_vectors, singular_values, _ = torch.svd_lowrank(
        centered_vectors, min(_MAX_DIMENSIONS, *centered_vectors.shape)
    )
    return left_vectors * singular_values


def _read_images(splits: PreparedSplits, rows: np.ndarray) -> Tensor:
    """Return `rows` of the scored images as uint8, [rows, height, width, 3]."""
    return torch.from_numpy(open_pixels(splits.scored.entry)[splits.scored.rows[rows]])


def _read_thumbnails(splits: PreparedSplits, rows: np.ndarray) -> Tensor:
    """Return the scored images at `rows`, at most `_THUMBNAIL_HEIGHT` pixels high: [*rows.shape, height, width, 3]."""
    images = _read_images(splits, rows.ravel())
    _, height, width, _ = images.shape
    if height > _THUMBNAIL_HEIGHT:
        size = _THUMBNAIL_HEIGHT, max(1, width * _THUMBNAIL_HEIGHT // height)
        images = F.interpolate(images.permute(0, 3, 1, 2), size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)
    return images.unflatten(0, rows.shape)
