"""The in-memory form of every data set: one Arrow table of images, and the rules for scoring on it."""

import itertools
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reidsearch.config.schema import LabelKind, Protocol
from reidsearch.errors import UserError
from reidsearch.records import PROXY

POSES = ("front", "side", "back")
MODALITIES = ("visible", "infrared")
CATEGORIES = {"pose": POSES, "modality": MODALITIES}
"""The categorical labels and their values. A network output with one of these names predicts that label."""
TRAINING_SPLITS = ("train", "validation")
TEST_SPLITS = ("query", "gallery")
"""The two roles of a scored row. A row whose split is `test` has both."""
_CHUNK_ROWS = 2**16


class ImageRow(NamedTuple):
    """One image and its labels. The fields are the string columns of `Dataset.table`."""

    path: str
    identity: str
    camera: str | None = None
    split: str | None = None
    modality: str = "visible"
    pose: str | None = None
    origin: str | None = None
    """The manifest file and row that list this image."""
    track: str | None = None
    time: str | None = None
    """The capture time, in seconds on the camera's clock."""


class QueryGallerySplit(NamedTuple):
    """Row indices of the queries, and of the gallery that they are ranked against."""

    query: np.ndarray
    gallery: np.ndarray


def build_table(rows: Iterable[ImageRow]) -> pa.Table:
    """Convert `rows` to an Arrow table, in chunks. Raise `UserError` if a file name is not valid UTF-8."""
    schema = pa.schema(dict.fromkeys(ImageRow._fields, pa.string()))
    row_iterator = iter(rows)
    try:
        batches = iter(lambda: list(zip(*itertools.islice(row_iterator, _CHUNK_ROWS), strict=True)), [])
        return pa.Table.from_batches((pa.record_batch(columns, schema) for columns in batches), schema)
    except UnicodeEncodeError as error:
        name = error.object.encode(errors="surrogateescape").decode(errors="backslashreplace")
        raise UserError(
            f"The file name {name} is not UTF-8. Rename the file; `convmv` converts a directory tree."
        ) from None


def format_examples(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `names` for a message, and append the number of the remaining ones."""
    examples = ", ".join(names[:max_count])
    return f"{examples} and {len(names) - max_count:,} more" if len(names) > max_count else examples


def mask_rows(table: pa.Table, column: str, *values: str) -> np.ndarray:
    """Return a mask of the rows whose string `column` equals any of `values`."""
    return pc.is_in(table[column], pa.array(values, pa.string())).to_numpy()


def mask_split(table: pa.Table, *splits: str) -> np.ndarray:
    """Return a mask of the rows in any of `splits`. A `test` row counts as a query and as a gallery image."""
    return mask_rows(table, "split", *splits, *(["test"] if set(splits) & set(TEST_SPLITS) else []))


def encode_labels(column: pa.ChunkedArray, names: Iterable[str] | None = None) -> np.ndarray:
    """Return the index in `names` of each value of `column`, as int64, or −1 for a null or unlisted value.

    `names` defaults to the column's sorted unique values.
    """
    categories = column.unique().drop_null().sort() if names is None else pa.array(list(names), column.type)
    return pc.index_in(column, categories).fill_null(-1).to_numpy().astype(np.int64)


def serialize_column(column: pa.ChunkedArray) -> bytes:
    """Return the bytes of `json.dumps(column.to_pylist())`, converting in chunks to limit memory use."""
    chunks = (
        json.dumps(column.slice(start, _CHUNK_ROWS).to_pylist())[1:-1] for start in range(0, len(column), _CHUNK_ROWS)
    )
    return f"[{', '.join(chunks)}]".encode()


def with_column(table: pa.Table, name: str, values: Iterable[str | None]) -> pa.Table:
    """Return a copy of `table` with `values` as its last column, replacing any existing column called `name`."""
    column = values if isinstance(values, pa.Array) else pa.array(values, pa.string())
    return table.drop_columns({name} & set(table.column_names)).append_column(name, column)


def get_standard_variants(table: pa.Table) -> dict[str, list[QueryGallerySplit]]:
    """Return the single variant `standard`, which ranks all queries of `table` against its entire gallery."""
    return {"standard": [QueryGallerySplit(*(np.flatnonzero(mask_split(table, split)) for split in TEST_SPLITS))]}


@dataclass(frozen=True)
class Dataset:
    """A table of images with the columns of `ImageRow`, its scoring rules, and the results of validating it.

    The field names are stored in the index cache.
    """

    name: str
    table: pa.Table
    protocol: Protocol | None = None
    """The protocol of the test split. If a reader leaves it None, it is inferred from the cameras."""
    variants: Callable[[pa.Table], dict[str, list[QueryGallerySplit]]] = get_standard_variants
    """Maps a table of queries and gallery to its evaluation variants, the default first.

    A variant is a list of query/gallery splits, its draws, and its score is the mean over them.
    """
    published: dict[str, int] = field(default_factory=dict)
    """For a published benchmark, the number of images in each split of a complete copy."""
    labels: LabelKind = "identities"
    """What the `identity` of a training row is: an identity, a track, or under `none` the image's digest."""
    has_test_labels: bool = True
    """If False, the test rows' `identity` is as uninformative as the training rows', and they get the proxy score."""
    closed_set: bool = False
    """Whether the training and test splits have the same classes, as in MNIST."""
    known_individuals: bool = False
    """Whether the task is to recognise the training identities in new images. The table then has a `burst` column."""
    scores_bursts: bool = False
    """Whether a `burst` is one observation in a score. False for a published benchmark, and for split version 1."""
    seen: frozenset[str] = frozenset()
    """The identities that the model in `data.seen_by` has trained on or, for known individuals, the bursts."""
    namesakes: frozenset[str] = frozenset()
    """Identities with the same numbered name as one that the model has trained on, in an unrelated data set."""
    real_people: bool = True
    """Whether the images may show real people."""
    split_made: bool = False
    """Whether the test split, or its division into queries and gallery, was generated from `data.seed`."""
    test_generated: bool = False
    """Whether the test split was held out from data that had no splits, so that a refit may train on it."""
    validation_protocol: Protocol | None = None
    validation_repaired: bool = False
    """Whether the first sample of validation identities left one side without positive pairs, and was replaced."""
    conversions: dict[str, str] = field(default_factory=dict)
    """By digest, a description of any conversion that decoding applies beyond the conversion to RGB."""
    notes: tuple[str, ...] = ()
    """Informational messages for the user."""
    problems: tuple[str, ...] = ()
    """Validation errors. A data set that has any cannot be trained or scored on."""

    @property
    def selection_metric(self) -> str:
        """The name of the primary validation score."""
        return "mAP" if self.labels == "identities" else PROXY

    @property
    def grouping_column(self) -> str:
        """The name of the column by which rows are grouped, so that each group is on one side of a split."""
        return "burst" if self.known_individuals else "identity"

    def select_rows(self, *splits: str) -> pa.Table:
        """Return the rows that are in any of `splits`. The result is memoised."""
        if splits not in self._rows_by_splits:
            self._rows_by_splits[splits] = self.table.filter(mask_split(self.table, *splits))
        return self._rows_by_splits[splits]

    @cached_property
    def _rows_by_splits(self) -> dict[tuple[str, ...], pa.Table]:
        return {}

    def with_messages(self, notes: Iterable[str] = (), problems: Iterable[str] = ()) -> Self:
        """Return a copy with `notes` and `problems` appended to the existing ones."""
        return replace(self, notes=(*self.notes, *notes), problems=(*self.problems, *problems))

    def describe_data(self) -> str:
        """Return the name, the protocol and the notes as a multi-line message."""
        protocol = f"{self.protocol} protocol" if self.has_test_labels else "no labelled test split"
        return "\n  ".join([f"Data: {self.name}, {protocol}.", *self.notes])
