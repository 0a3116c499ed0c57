"""Reading, embedding and auditing a gallery. The result is cached, and an update embeds only the new images."""

import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from torch import Tensor

from reidsearch.cache import eviction
from reidsearch.cache.entries import register_entry
from reidsearch.data.bursts import find_bursts
from reidsearch.data.column_names import find_columns
from reidsearch.data.dataset import Dataset, encode_labels
from reidsearch.data.file_scanner import compute_file_stamp, scan_directory
from reidsearch.data.labels import SPLIT_NAMES, clean_labels, drop_junk
from reidsearch.data.leakage import mark_seen_identities
from reidsearch.data.tabular_io import cast_to_strings, read_parquet
from reidsearch.data.validation import raise_if_invalid, validate_images
from reidsearch.errors import UserError
from reidsearch.evaluation.embedding_files import list_extra_outputs, read_outputs
from reidsearch.evaluation.embeddings import Embeddings, create_embeddings
from reidsearch.evaluation.label_audit import LabelAudit, LabelScores, audit_labels
from reidsearch.evaluation.open_set import ImpostorScores, compute_impostor_scores
from reidsearch.inference.gallery_reader import read_gallery
from reidsearch.inference.model import MODEL_KEY_METADATA, Model
from reidsearch.utils.files import compute_content_key, get_cache_directory, write_atomically

_MAX_AUDITED_PAIRS = 2**27
"""The audit's budget for `match`: all images of a gallery of up to about 11,000, and a sample of a larger one."""
_CACHE_VERSION = 3
"""Increment it when the fields of `Enrolment`, or their meaning, change."""


@dataclass
class Enrolment:
    """An embedded and audited gallery, with its rows in the order that is fastest for `find_candidates`."""

    file_stamp: str
    """Changes when any file of the gallery does."""
    names: list[str]
    """The name of each identity index."""
    joined_paths: str
    joined_digests: str
    """Both have one value for each row, separated by NUL characters, which loads much faster than a list."""
    notes: list[str]
    tensors: dict[str, Tensor]
    """The fields of `embeddings`."""
    is_unseen: Tensor
    """For each identity, whether the model has not trained on it."""
    impostor_columns: list[Tensor]
    error_columns: list[Tensor]
    duplicate_columns: list[Tensor]
    """The arrays of `impostor_scores` and `audit`, as tensors, which load without unpickling."""
    checked_count: int
    """The number of audited images."""
    is_audit_reliable: bool

    @property
    def paths(self) -> list[str]:
        """Each row's image path, which is empty if an embeddings file has none."""
        return self.joined_paths.split("\0")

    @property
    def embeddings(self) -> Embeddings:
        """Each row's embedding and identity index."""
        return create_embeddings(**self.tensors)

    @property
    def impostor_scores(self) -> ImpostorScores:
        """The leave-one-identity-out scores from which thresholds are estimated."""
        return ImpostorScores(*(column.cpu().numpy() for column in self.impostor_columns))

    @property
    def audit(self) -> LabelAudit:
        """The suspected wrong labels and duplicate identities."""
        errors, duplicates = (
            LabelScores(*(column.cpu().numpy() for column in columns))
            for columns in (self.error_columns, self.duplicate_columns)
        )
        return LabelAudit(errors, duplicates, self.checked_count, self.is_audit_reliable)


def load_enrolment(model: Model, gallery: Path, *, audit_all: bool = False) -> Enrolment:
    """Return the cached enrolment of `gallery`, building or updating it if its files have changed.

    Parameters
    ----------
    model
        The model that embeds the images.
    gallery
        A directory, a manifest, one image, or an embeddings file of the same model.
    audit_all
        Whether to enrol and audit every image of every split. Otherwise only the gallery split is enrolled, if there
        is one, and a large gallery is audited on a sample.

    Raises
    ------
    UserError
        If the gallery has no labelled image, has an unreadable one, or holds another model's embeddings.
    """
    cache_key = compute_content_key([model.key, str(gallery), audit_all, _CACHE_VERSION])
    cache_file = get_cache_directory() / "galleries" / f"{cache_key}.pt"
    cached_enrolment = None
    with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):  # missing or corrupt
        cached_enrolment = Enrolment(**torch.load(cache_file, model.embedder.device, mmap=True, weights_only=True))
    if cached_enrolment and cached_enrolment.file_stamp == _compute_stamp(gallery, cached_enrolment.joined_paths):
        eviction.touch_entry(cache_file)
        return cached_enrolment
    enrolment = _build_enrolment(model, gallery, cached_enrolment, audit_all)
    with write_atomically(cache_file) as temporary_path, temporary_path.open("wb") as stream:
        torch.save(vars(enrolment), stream)
    register_entry(cache_file)
    return enrolment


def create_empty_labels(count: int, device: torch.device | None = None) -> dict[str, Tensor]:
    """Return the label fields of `Embeddings` for `count` unlabelled images: all −1, on `device`."""
    return dict.fromkeys(("identity", "camera", "content"), torch.full((count,), -1, device=device))


def _compute_stamp(gallery: Path, joined_paths: str) -> str:
    """Return a hash of the size and modification time of every file that `gallery` depends on."""
    if not gallery.is_dir():
        return compute_file_stamp([str(gallery), *(() if _is_embeddings_file(gallery) else joined_paths.split("\0"))])
    tree = scan_directory(gallery)
    # A table among the other files may label the images, and may list images outside the directory.
    return compute_file_stamp(sorted({*tree.images, *(file for _, file in tree.skipped), *joined_paths.split("\0")}))


def _is_embeddings_file(file: Path) -> bool:
    with suppress(OSError, pa.ArrowException):
        return "embedding" in pyarrow.parquet.read_schema(file).names
    return False


def _build_enrolment(model: Model, gallery: Path, previous_enrolment: Enrolment | None, audit_all: bool) -> Enrolment:
    has_embeddings = gallery.is_file() and _is_embeddings_file(gallery)
    dataset = _read_embeddings_file(model, gallery) if has_embeddings else read_gallery(gallery, model.config.data)
    dataset = _select_enrolled_rows(dataset, audit_all)
    joined_paths = _join_column(dataset.table["path"])
    file_stamp = _compute_stamp(gallery, joined_paths)
    if has_embeddings:
        outputs = read_outputs(gallery, dataset.table, dataset.table["row"].to_numpy())
        bursts = encode_labels(dataset.table["burst"])
    else:
        dataset = validate_images(dataset, model.config.data.contrast)
        raise_if_invalid(dataset.name, dataset.problems)
        outputs = _compute_or_reuse_outputs(model, dataset.table, previous_enrolment)
        bursts = find_bursts(dataset.table, model.config.data.contrast)
    table = dataset.table
    names = table["identity"].unique().to_pylist()
    labels = create_empty_labels(len(table)) | {"identity": torch.from_numpy(encode_labels(table["identity"], names))}
    tensors = {name: tensor.to(model.embedder.device) for name, tensor in (outputs | labels).items()}
    data = model.data.model_copy(update={"path": str(gallery), "individuals": "unseen"})
    trained_names = mark_seen_identities(dataset, data).seen
    is_unseen = np.array([name not in trained_names for name in names])
    embeddings = create_embeddings(**tensors)
    audit = audit_labels(embeddings, bursts, None if audit_all else _MAX_AUDITED_PAIRS // len(table))
    return Enrolment(
        file_stamp=file_stamp,
        names=names,
        joined_paths=joined_paths,
        joined_digests=_join_column(table["digest"]),
        notes=list(dataset.notes),
        tensors=tensors,
        is_unseen=torch.tensor(is_unseen),
        impostor_columns=list(map(torch.tensor, compute_impostor_scores(embeddings, is_unseen, audit))),
        error_columns=list(map(torch.tensor, audit.errors)),
        duplicate_columns=list(map(torch.tensor, audit.duplicates)),
        checked_count=audit.checked_count,
        is_audit_reliable=audit.is_reliable,
    )


def _select_enrolled_rows(dataset: Dataset, use_all_splits: bool) -> Dataset:
    """Return the labelled rows to enrol, sorted by their identity's image count and then by identity."""
    if not use_all_splits and (gallery_table := dataset.select_rows("gallery")):
        dataset = replace(dataset, table=gallery_table).with_messages(["The gallery split is enrolled."])
    dataset = drop_junk(clean_labels(dataset))
    if not dataset.table:
        dataset = dataset.with_messages(problems=["it has no image with an identity label"])
    raise_if_invalid(dataset.name, dataset.problems)
    identity = encode_labels(dataset.table["identity"])
    return replace(dataset, table=dataset.table.take(np.lexsort([identity, np.bincount(identity)[identity]])))


def _join_column(column: pa.ChunkedArray) -> str:
    return "\0".join(column.fill_null("").to_pylist())


def _compute_or_reuse_outputs(model: Model, table: pa.Table, previous_enrolment: Enrolment | None) -> dict[str, Tensor]:
    """Return the model's outputs for the rows of `table`, reusing those of previous images with the same digest."""
    previous_digests = previous_enrolment.joined_digests.split("\0") if previous_enrolment else []
    source_rows = encode_labels(table["digest"], previous_digests)
    new_rows = np.flatnonzero(source_rows < 0)
    sources = [previous_enrolment.tensors] if previous_enrolment else []
    if len(new_rows):
        sources.append(model.compute_outputs(table["path"].take(new_rows).to_pylist()))
        source_rows[new_rows] = len(previous_digests) + np.arange(len(new_rows))
    return {name: torch.cat([outputs[name] for outputs in sources])[source_rows] for name in sources[-1]}


def _read_embeddings_file(model: Model, file: Path) -> Dataset:
    """Read a Parquet file of embeddings as a gallery. Raise UserError if another model wrote it."""
    file_table = read_parquet(file)
    row_count = len(file_table)
    optional_names = ("path", "digest", "split", "burst")
    column_indices, _ = find_columns(
        file, file_table, ("identity", "embedding"), (*optional_names, *list_extra_outputs())
    )
    columns: dict[str, Any] = {name: file_table.column(index) for name, index in column_indices.items()}
    for name in ("identity", *optional_names):
        cells = cast_to_strings(file, name, columns[name]) if name in columns else [""] * row_count
        columns[name] = pa.array([SPLIT_NAMES.get(cell.lower()) for cell in cells] if name == "split" else cells, "str")
    columns |= {"row": np.arange(row_count), "origin": [f"row {row + 1}" for row in range(row_count)]}
    burst_keys = zip(*(columns[name].to_pylist() for name in ("burst", "digest")), columns["origin"], strict=True)
    columns["burst"] = pa.array([burst or digest or origin for burst, digest, origin in burst_keys], pa.string())
    table = pa.table(columns | {"camera": pa.nulls(row_count, pa.string())})
    file_model_key = (file_table.schema.metadata or {}).get(MODEL_KEY_METADATA, model.key.encode()).decode()
    if table and (
        file_model_key != model.key or read_outputs(file, table[:1], np.zeros(1, int))["vectors"].shape[1] != model.dim
    ):
        raise UserError(
            f"{file} holds another model's embeddings. "
            f"Use the images as the gallery, or embed them with {model.directory}."
        )
    return Dataset(file.name, table)
