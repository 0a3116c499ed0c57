"""Which labels training may use: identities, tracks that hold within one camera, or none."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reidsearch.config.schema import DataConfig, LabelKind
from reidsearch.data.dataset import TEST_SPLITS, Dataset, encode_labels, mask_rows, mask_split
from reidsearch.data.labels import clean_labels, drop_junk, is_unlabelled
from reidsearch.data.links import combine_codes
from reidsearch.data.mot.footage import list_sequences
from reidsearch.data.readers import directories, manifest, read_data_source
from reidsearch.errors import UserError

_PENDING_IDENTITY = "image"
"""The identity of an unlabelled training row until its digest is known."""
_NOTES = {
    "tracks": "data.labels is tracks: a label holds only within its camera, and tracks are linked during training.",
    "none": "data.labels is none: training reads no identity, and clusters the images instead.",
}


def read_training_source(data: DataConfig) -> Dataset:
    """Read `data.path` with normalised labels, and remove those that `data.labels` does not let training use.

    A test split that the data specifies keeps its identities. Raise `UserError` if the source cannot be read.
    """
    dataset = _read_source(data)
    table = dataset.table
    is_test = mask_split(table, *TEST_SPLITS)
    labels = data.labels or (
        _detect_label_kind(table.filter(~is_test)) if data.individuals == "unseen" else "identities"
    )
    if labels != "identities":
        if data.individuals == "known":
            raise UserError(f"data.individuals=known needs identities, but data.labels is {labels}.")
        has_test_labels = _mask_labelled(table.filter(is_test)).any() or (labels == "tracks" and not is_test.any())
        dataset = replace(clean_labels(dataset, required=False), labels=labels, has_test_labels=bool(has_test_labels))
        dataset = _replace_identities(dataset).with_messages([_NOTES[labels]])
    return drop_junk(clean_labels(dataset, keep_placeholders=data.split_version == 1))


def label_by_digest(dataset: Dataset) -> Dataset:
    """Give each unlabelled row its digest as its identity, and sort those rows by it, so that no name has an effect."""
    table = dataset.table
    is_unlabelled_row = ~_mask_labelled_test_rows(dataset)
    rows = table.filter(is_unlabelled_row).sort_by([("digest", "ascending"), ("camera", "ascending")])
    rows = _set_column(rows, "identity", rows["digest"].fill_null(_PENDING_IDENTITY))
    return replace(dataset, table=pa.concat_tables([rows, table.filter(~is_unlabelled_row)]))


def _read_source(data: DataConfig) -> Dataset:
    """Read `data.path`, accepting a source without identities unless `data` needs them."""
    if not data.path or data.labels == "identities" or data.individuals == "known":
        return read_data_source(data)
    path = Path(data.path)
    manifest_file = path if path.is_file() else manifest.find_manifest(path)
    if manifest_file and (data.labels or manifest.has_only_known_columns(manifest_file)):
        return read_data_source(data, required_columns=("path",))
    try:
        return read_data_source(data)
    except directories.UnknownLayoutError:
        if list_sequences(path):
            raise UserError(
                f"{path} has video and tracks. Run `reidsearch data crop` on its sequences first."
            ) from None
        if data.labels != "tracks" and (dataset := directories.read_unlabelled(path, force=bool(data.labels))):
            return dataset
        raise


def _detect_label_kind(training_table: pa.Table) -> LabelKind:
    """Return the labels that `training_table` has. Identities that only repeat the tracks of cameras are tracks."""
    if not training_table:
        return "identities"
    has_tracks = not training_table["track"].null_count
    if not _mask_labelled(training_table).any():
        return "tracks" if has_tracks else "none"
    identity, camera = (encode_labels(training_table[name]) for name in ("identity", "camera"))
    is_within_cameras = camera.min() >= 0 and combine_codes(identity, camera).max() == identity.max()
    return (
        "tracks"
        if has_tracks and is_within_cameras and training_table["identity"].equals(training_table["track"])
        else "identities"
    )


def _replace_identities(dataset: Dataset) -> Dataset:
    """Replace the identities outside a labelled test split by track names, or by a constant under `none`."""
    table = dataset.table
    is_retained = _mask_labelled_test_rows(dataset)
    if dataset.labels == "none":
        names = pa.repeat(_PENDING_IDENTITY, len(table))
    else:
        names = pc.coalesce(table["track"], table["identity"])
        if names.filter(~is_retained).null_count == (~is_retained).sum() > 0:
            raise UserError(
                f"data.labels is tracks, but {dataset.name} has no track or identity. Use data.labels=none."
            )
        tracks = encode_labels(names)
        is_ambiguous = len(np.unique(combine_codes(tracks, encode_labels(table["camera"])))) > len(np.unique(tracks))
        if is_ambiguous:
            names = pc.binary_join_element_wise(table["camera"].fill_null(""), names, "/")
    track_names = names if dataset.labels == "tracks" else pa.nulls(len(table), pa.string())
    for column, values in (("identity", names), ("track", track_names)):
        table = _set_column(table, column, pc.if_else(is_retained, table[column], values))
    return replace(dataset, table=table)


def _mask_labelled(table: pa.Table) -> np.ndarray:
    names = table["identity"].unique().drop_null().to_pylist()
    return mask_rows(table, "identity", *(name for name in names if not is_unlabelled(name)))


def _mask_labelled_test_rows(dataset: Dataset) -> np.ndarray:
    return mask_split(dataset.table, *TEST_SPLITS) & dataset.has_test_labels


def _set_column(table: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return table.set_column(table.column_names.index(name), name, values)
