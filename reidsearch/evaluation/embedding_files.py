"""Reading and validation of embeddings files: Parquet tables with a vector and labels for each image."""

from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn import functional as F

from reidsearch.config.schema import Protocol
from reidsearch.data.column_names import find_columns
from reidsearch.data.dataset import (
    CATEGORIES,
    TEST_SPLITS,
    TRAINING_SPLITS,
    Dataset,
    QueryGallerySplit,
    encode_labels,
    format_examples,
    get_standard_variants,
    mask_rows,
    mask_split,
    with_column,
)
from reidsearch.data.labels import (
    SPLIT_NAMES,
    clean_labels,
    drop_junk,
    is_junk,
    is_missing,
    normalize_camera,
    normalize_whitespace,
)
from reidsearch.data.links import combine_codes
from reidsearch.data.observations import Comparison, compute_content_codes, select_observations
from reidsearch.data.prepared_splits import encode_cameras
from reidsearch.data.splits import infer_protocol, is_gallery_named_test
from reidsearch.data.tabular_io import cast_to_strings
from reidsearch.data.validation import raise_if_invalid
from reidsearch.errors import UserError
from reidsearch.evaluation.embeddings import create_embeddings, list_embedding_types
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

_REQUIRED_COLUMNS = ("split", "identity", "embedding")
_TEXT_COLUMNS = ("digest", "path", "protocol")
_FLAG_COLUMNS = ("within_sequence", "trained_on")
_OPTIONAL_COLUMNS = ("camera", "modality", "draws", "pose", *_TEXT_COLUMNS, *_FLAG_COLUMNS)


def to_vector_column(vectors: Tensor) -> pa.Array:
    """Convert `vectors`, [rows, dim], to an Arrow array of fixed-size lists."""
    return pa.FixedSizeListArray.from_arrays(vectors.cpu().numpy().ravel(), vectors.shape[1])


def list_extra_outputs() -> list[str]:
    """Return the names of the columns, besides `embedding`, that the built-in methods need for ranking."""
    return [name for embedding_type in list_embedding_types() for name in embedding_type.get_extra_output_names()]


def create_evaluator(
    file: Path,
    file_table: pa.Table,
    protocol: Protocol | None,
    ap: str,
    device: torch.device,
    *,
    print_notes: bool = True,
) -> tuple[Evaluator, dict[int, str]]:
    """Return an evaluator for an embeddings file, and the name of each camera code.

    Parameters
    ----------
    file
        The file's path, for messages.
    file_table
        The file's content.
    protocol
        If None, the value of the `protocol` column, or else the protocol that `train` would infer.
    ap
        The definition of average precision: `plain` or `trapezoid`.
    device
        Where the embeddings are scored.
    print_notes
        Whether to log how the columns were interpreted, and which rows were dropped.

    Raises
    ------
    UserError
        If a column is missing or invalid.
    """
    grouping_column = "burst" if "burst" in file_table.column_names else "track"
    optional_columns = list(dict.fromkeys([*_OPTIONAL_COLUMNS, grouping_column, *list_extra_outputs()]))
    column_indices, notes = find_columns(file, file_table, _REQUIRED_COLUMNS, optional_columns)
    table = pa.table({name: file_table.column(index) for name, index in column_indices.items()})
    labels, rows = _read_scored_labels(file, table, notes)
    if len(rows) < len(table):
        table = table.take(rows)
    protocol = protocol or _read_protocol(file, labels) or infer_protocol(labels)
    camera = encode_cameras(labels["camera"], protocol)
    if protocol != "all" and (camera < 0).any():
        raise UserError(
            f"{file}: the {protocol} protocol needs every row's camera (1 to 6 for sysu). Add the cameras, or use "
            "--protocol all."
        )
    copy_codes = [encode_labels(labels[name]) for name in ("digest", "path") if not labels[name].null_count]
    content = compute_content_codes(labels, copy_codes[0] if copy_codes else np.arange(len(table)))
    label_codes = {"identity": encode_labels(labels["identity"]), "camera": camera, "content": content}
    tensors = {name: torch.from_numpy(codes) for name, codes in label_codes.items()} | read_outputs(file, table, rows)
    embeddings = create_embeddings(**{name: tensor.to(device) for name, tensor in tensors.items()})
    if print_notes:
        for note in notes:
            logger.info(note)
    draws, comparison = _read_draws(file, table, labels), Comparison()
    for index, draw in enumerate(draws):
        draws[index], comparison = select_observations(labels, draw, protocol)
    cameras = zip(camera.tolist(), labels["camera"].to_pylist(), strict=True)
    camera_names = {code: name for code, name in cameras if name}
    return Evaluator(embeddings, draws, protocol, ap, comparison), dict(sorted(camera_names.items()))


def read_outputs(file: Path, table: pa.Table, rows: np.ndarray) -> dict[str, Tensor]:
    """Return the network outputs in `table`, keyed by the field names of `Embeddings`. Vectors are L2-normalised.

    `rows` holds the index in `file` of each row of `table`, for messages. Raise `UserError` for an invalid vector.
    """
    extra_columns = [name for name in list_extra_outputs() if name in table.column_names]
    outputs = {name: _read_vectors(file, table, name, rows) for name in extra_columns if name not in CATEGORIES}
    if outputs:
        for name in (name for name in list_extra_outputs() if name in CATEGORIES):
            values = pa.array(_read_text_column(file, table, name), pa.string())
            outputs[name] = torch.from_numpy(encode_labels(values, CATEGORIES[name]))
    return outputs | {"vectors": _read_vectors(file, table, "embedding", rows)}


def _read_text_column(file: Path, table: pa.Table, name: str) -> list[str]:
    """Return the column `name` as strings, which are empty if `table` lacks the column."""
    return cast_to_strings(file, name, table[name]) if name in table.column_names else [""] * len(table)


def _read_scored_labels(file: Path, table: pa.Table, notes: list[str]) -> tuple[pa.Table, np.ndarray]:
    """Return the cleaned labels of the queries and the gallery, and their row indices. Append to `notes`."""
    read_text = partial(_read_text_column, file, table)
    splits = [SPLIT_NAMES.get(split.lower(), split) for split in read_text("split")]
    columns = {
        name: [None if is_missing(cell) else cell for cell in read_text(name)]
        for name in (*_TEXT_COLUMNS, "track", "burst")
    }
    columns |= {
        "identity": list(map(normalize_whitespace, read_text("identity"))),
        "camera": list(read_text("camera")),
        "split": list(splits),
    }
    labels = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
    labels = with_column(labels, "origin", [f"row {row + 1}" for row in range(len(table))])
    labels = labels.append_column("row", pa.array(np.arange(len(table))))
    for name in _FLAG_COLUMNS:
        flags = [cell.lower() in ("true", "1") for cell in read_text(name)]
        labels = labels.append_column(name, pa.array(flags, pa.bool_()))
    if is_gallery_named_test(labels):
        labels = with_column(labels, "split", ["gallery" if split == "test" else split for split in splits])
    if not all(mask_split(labels, split).any() for split in TEST_SPLITS):
        raise UserError(f"{file} needs rows whose split is `query` and rows whose split is `gallery`, or `test` rows.")
    invalid_rows = np.flatnonzero(~mask_split(labels, *TRAINING_SPLITS, *TEST_SPLITS) & _mask_labelled_rows(labels))
    if len(invalid_rows):
        raise UserError(
            f"{file}: split is {splits[invalid_rows[0]]!r} in {_format_rows(invalid_rows)}. "
            "Use query, gallery, test, train or validation."
        )
    scored = labels.filter(mask_split(labels, *TEST_SPLITS))
    if len(scored) < len(labels):
        notes.append(f"{len(labels) - len(scored):,} rows that are neither queries nor gallery are left out.")
    dataset = drop_junk(clean_labels(Dataset(file.name, _drop_trained_rows(file, scored, notes))))
    raise_if_invalid(str(file), dataset.problems)
    if not all(dataset.select_rows(split) for split in TEST_SPLITS):
        raise UserError(f"{file}: all queries, or all gallery rows, are junk (identity -1). Add their identities.")
    notes += dataset.notes
    cameras = [camera and normalize_camera(camera) for camera in dataset.table["camera"].to_pylist()]
    return _fill_bursts_from_tracks(with_column(dataset.table, "camera", cameras)), dataset.table["row"].to_numpy()


def _drop_trained_rows(file: Path, scored: pa.Table, notes: list[str]) -> pa.Table:
    """Drop the rows that the model trained on, except a gallery of known individuals that have new queries."""
    is_trained = scored["trained_on"].to_numpy()
    if not is_trained.any():
        return scored
    new_queries = scored.filter(mask_split(scored, "query") & ~is_trained)
    if not new_queries:
        raise UserError(
            f"{file}: the model that wrote it has trained on every query (column trained_on), which would inflate the "
            "scores. Embed images of identities that it has not trained on."
        )
    is_enrolled = is_trained & mask_rows(scored, "split", "gallery")
    known_individuals = mask_rows(scored.filter(is_enrolled), "identity", *new_queries["identity"].to_pylist()).any()
    is_dropped = is_trained & ~(is_enrolled & known_individuals)
    if dropped_count := is_dropped.sum():
        notes.append(f"{dropped_count:,} rows that the model has trained on are left out, since they inflate scores.")
    return scored.filter(~is_dropped)


def _fill_bursts_from_tracks(labels: pa.Table) -> pa.Table:
    """If no row has a burst, make each track of each camera a burst."""
    if labels["burst"].null_count < len(labels):
        return labels
    track = encode_labels(labels["track"])
    bursts = pa.array(combine_codes(track, encode_labels(labels["camera"])), mask=track < 0)
    return with_column(labels, "burst", bursts.cast(pa.string()))


def _mask_labelled_rows(labels: pa.Table) -> np.ndarray:
    return np.array([not is_missing(label) and not is_junk(label) for label in labels["identity"].to_pylist()])


def _read_protocol(file: Path, labels: pa.Table) -> Protocol | None:
    protocols = labels["protocol"].unique().drop_null().to_pylist()
    if len(protocols) > 1 or not set(protocols) <= set(get_args(Protocol)):
        raise UserError(
            f"{file}: the protocol column holds {format_examples(protocols)}, but must hold exactly one of "
            f"{', '.join(get_args(Protocol))}. Choose one with --protocol."
        )
    return protocols[0] if protocols else None


def _read_draws(file: Path, table: pa.Table, labels: pa.Table) -> list[QueryGallerySplit]:
    """Return the query/gallery splits. The optional column `draws` lists the random galleries that each row is in."""
    [[full_split]] = get_standard_variants(labels).values()
    if "draws" not in table.column_names:
        return [full_split]
    try:
        column = table["draws"].cast(pa.list_(pa.int64())).combine_chunks()
    except pa.ArrowException:
        raise UserError(
            f"{file}: the column draws must hold lists of integers, not {table['draws'].type}. Rename or remove it."
        ) from None
    rows = pc.list_parent_indices(column).to_numpy()
    draw_indices = pc.list_flatten(column).fill_null(-1).to_numpy()
    galleries = (np.intersect1d(rows[draw_indices == index], full_split.gallery) for index in np.unique(draw_indices))
    return [QueryGallerySplit(full_split.query, gallery) for gallery in galleries] or [full_split]


def _read_vectors(file: Path, table: pa.Table, name: str, rows: np.ndarray) -> Tensor:
    """Return the list column `name` as L2-normalised float32 vectors, [rows, dim]."""
    try:
        lengths = pc.list_value_length(table[name]).fill_null(0).to_numpy()
        values = pc.list_flatten(table[name]).cast(pa.float32(), safe=False).to_numpy()
    except pa.ArrowException:
        raise UserError(f"{file}: the column {name} must hold lists of numbers, not {table[name].type}.") from None
    modal_length = np.bincount(lengths).argmax()
    if (has_invalid_length := (lengths != modal_length) | (lengths == 0)).any():
        raise UserError(
            f"{file}: every {name} must have the same length, and it is empty or differs in "
            f"{_format_rows(rows[has_invalid_length])}."
        )
    vectors = torch.tensor(values).view(len(table), -1)
    max_magnitudes = torch.maximum(vectors.amax(1), -vectors.amin(1))
    if (is_non_finite := ~max_magnitudes.isfinite().numpy()).any():
        raise UserError(
            f"{file}: {name} has NaN or infinite values in {_format_rows(rows[is_non_finite])}. "
            "Embed those images again, or remove the rows."
        )
    # The squares of such values would overflow or underflow float32.
    is_extreme = (max_magnitudes > 1e9) | ((max_magnitudes > 0) & (max_magnitudes < 1e-9))
    vectors[is_extreme] /= max_magnitudes[is_extreme, None]
    return F.normalize(vectors, out=vectors)


def _format_rows(rows: np.ndarray) -> str:
    return format_examples([f"row {row + 1}" for row in rows])
