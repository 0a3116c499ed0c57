"""Normalise identity and camera labels, whether they come from a manifest, an embeddings file or file names."""

import math
import re
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.csv

from reidsearch.data.dataset import Dataset, format_examples, mask_rows

SPLIT_NAMES = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "val", "valid"), "validation")
    | dict.fromkeys(("test", "testing"), "test")
    | dict.fromkeys(("query", "queries", "probe"), "query")
    | {"gallery": "gallery"}
)
MODALITY_NAMES = dict.fromkeys(("visible", "rgb"), "visible") | dict.fromkeys(("infrared", "ir", "thermal"), "infrared")

_MISSING = {*pyarrow.csv.ConvertOptions().null_values, "None", "none", "NAN", "<NA>", "\\N", "-", "?"}
"""Case-sensitive, since Nan and Na are names."""
_MISSING_IN_ANY_CASE = re.compile(r"#?n/a|null|unknown|#(ref!|value!|name\?|div/0!|num!|null!)", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"un(identified|identifiable|labell?ed|assigned|named|sure)|(new|unknown|no)[ _-]?(whale|individual|identity|id)"
    r"|not[ _-]identified|[?_-]+",
    re.IGNORECASE,
)
_GROUPED_DIGITS = re.compile(r"-?[1-9]\d{0,2}([,.]\d{3})+")
_OVERSIZED_MIN_IMAGES = 20
_OVERSIZED_MIN_FRACTION = 0.1
_OVERSIZED_MIN_RATIO = 5
_INTEGER_WITH_DECIMALS = re.compile(r"(-?\d+)[.,]0+")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")
_SPREADSHEET_ROUNDED = re.compile(r"\d([.,]\d+)?E\+[1-9]\d")


def normalize_whitespace(label: str) -> str:
    """Return `label` in Unicode NFC, trimmed, and with each run of whitespace replaced by one space."""
    return unicodedata.normalize("NFC", " ".join(label.split()))


def is_missing(label: str) -> bool:
    """Return whether `label` is empty or a null marker, such as `NaN`, `#N/A` or `unknown`."""
    return label in _MISSING or bool(_MISSING_IN_ANY_CASE.fullmatch(label))


def is_unlabelled(identity: str) -> bool:
    """Return whether `identity` is a missing value, or a placeholder such as `unidentified`."""
    return is_missing(identity) or bool(_PLACEHOLDER.fullmatch(identity))


def parse_number(text: str) -> float:
    """Parse a cell with a decimal point or a decimal comma. Returns NaN if it is not a number."""
    try:
        return float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


def parse_numbers(cells: Sequence[str]) -> np.ndarray:
    """Parse a column as `parse_number` does. Among integers, `1,234` and `1.234` are ambiguous, and NaN too."""
    cells_with_separator = {cell for cell in cells if "," in cell or "." in cell}
    is_ambiguous = all(map(_GROUPED_DIGITS.fullmatch, cells_with_separator)) and any(map(str.isdecimal, cells))
    return np.array(
        [math.nan if is_ambiguous and cell in cells_with_separator else parse_number(cell) for cell in cells]
    )


def is_junk(identity: str) -> bool:
    """Return whether `identity` is -1, which marks the junk images of Market-1501 and MARS."""
    return normalize_identity(identity) in ("-1", "-001", "00-1")


def normalize_identity(label: str) -> str:
    """Return a key that is equal for visually identical labels, and for 7 and 7.0. Leading zeros are significant."""
    if not label.isascii():
        label = "".join(character for character in label if unicodedata.category(character) != "Cf").replace("−", "-")
        label = unicodedata.normalize("NFKC", label)
    label = normalize_whitespace(label)
    if _EXPONENT.fullmatch(label):
        label = str(float(label))
    return match[1] if (match := _INTEGER_WITH_DECIMALS.fullmatch(label)) else label


def normalize_camera(label: str) -> str:
    """Return a key that is equal for spellings of one camera, such as 1, 01, 1.0, c1 and Cam 01."""
    label = re.sub(r"^(camera|cam|c)[ _-]?(?=\d)", "", normalize_identity(label).casefold())
    return re.sub(r"(?<![\d.])0+(?=\d)", "", label)


def clean_labels(dataset: Dataset, required: bool = True, *, keep_placeholders: bool = False) -> Dataset:
    """Return `dataset` with one spelling for each identity and camera, and null for missing labels.

    Parameters
    ----------
    dataset
        The data set as read.
    required
        Whether labels are required. If so, unlabelled rows are counted and dropped, and missing cameras and ambiguous
        identities are reported as problems.
    keep_placeholders
        Whether a label such as `unidentified` is an identity, as it is under `data.split_version` 1.
    """
    original_table = table = dataset.table
    notes: list[str] = []
    lacks_identity = is_missing if keep_placeholders else is_unlabelled
    for column, key, is_null in (
        ("identity", normalize_identity, lacks_identity),
        ("camera", normalize_camera, is_missing),
    ):
        labels = table[column].unique().drop_null().to_pylist()
        replacements: dict[str, str | None] = {label: None for label in labels if is_null(label)}
        if groups := _group_equivalent_labels((label for label in labels if label not in replacements), key):
            replacements |= {label: group[0] for group in groups for label in group}
            notes.append(f"Read as one {column} each: {format_examples([' = '.join(group) for group in groups])}.")
        if replacements:
            values = pa.array([replacements.get(label, label) for label in table[column].to_pylist()], pa.string())
            table = table.set_column(table.column_names.index(column), column, values)
    if not required:
        return replace(dataset, table=table).with_messages(notes)
    is_labelled = table["identity"].is_valid().to_numpy()
    if not is_labelled.all():
        counts = Counter(label or "" for label in original_table["identity"].filter(~is_labelled).to_pylist())
        spellings = format_examples(
            [f"{count:,} {repr(label) if label else 'empty'}" for label, count in counts.most_common()]
        )
        notes.append(f"{counts.total():,} unlabelled images are left out: {spellings}.")
        original_table, table = original_table.filter(is_labelled), table.filter(is_labelled)
    problems = [*_find_missing_cameras(original_table, table), *_find_ambiguous_identities(table)]
    if dataset.table and not table:
        problems.append(f"all {len(dataset.table):,} images are unlabelled: {spellings}")
    if dataset.labels != "none":  # otherwise all training rows have one placeholder
        notes += _describe_oversized_identities(table)
    return replace(dataset, table=table).with_messages(notes, problems)


def drop_junk(dataset: Dataset) -> Dataset:
    """Return `dataset` without the rows of the junk identity -1, and with a note that counts them."""
    table = dataset.table
    junk_mask = mask_rows(table, "identity", *filter(is_junk, table["identity"].unique().drop_null().to_pylist()))
    if not junk_mask.any():
        return dataset
    note = f"{junk_mask.sum():,} junk images of identity -1 are left out, as in Market-1501's protocol."
    return replace(dataset, table=table.filter(~junk_mask)).with_messages([note])


def _group_equivalent_labels(labels: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    """Return the groups of two or more `labels` with the same `key`, each sorted by length."""
    groups = defaultdict(list)
    for label in sorted(labels, key=lambda label: (len(label), label)):
        groups[key(label)].append(label)
    return [group for group in groups.values() if len(group) > 1]


def _find_missing_cameras(original_table: pa.Table, table: pa.Table) -> Iterator[str]:
    """Yield a problem for each row without a camera, unless no row has one. `original_table` has the raw labels."""
    if table["camera"].null_count < len(table):
        for row in np.flatnonzero(table["camera"].is_null().to_numpy()):
            origin, label = (
                original_table["origin"][row].as_py() or original_table["path"][row].as_py(),
                original_table["camera"][row].as_py(),
            )
            value = f"{label!r}, a missing value" if label else "empty"
            yield f"{origin}: camera is {value}, but other rows have one"


def _describe_oversized_identities(table: pa.Table) -> Iterator[str]:
    """Yield a note for each identity with so many images that it may be a placeholder for several individuals."""
    counts = {entry["values"]: entry["counts"] for entry in table["identity"].value_counts().to_pylist()}
    for identity, count in counts.items():
        if count >= max(_OVERSIZED_MIN_IMAGES, _OVERSIZED_MIN_FRACTION * len(table)) and not is_junk(identity):
            median = statistics.median([size for other, size in counts.items() if other != identity] or [count])
            if count >= _OVERSIZED_MIN_RATIO * median:
                yield (
                    f"The identity {identity} has {count:,} of {len(table):,} images, where the median is {median:g}. "
                    "If it stands for several individuals, rename it to unknown to leave it out."
                )


def _find_ambiguous_identities(table: pa.Table) -> Iterator[str]:
    """Yield problems for identities that differ only in case, or that a spreadsheet rounded to an exponent form."""
    identities = table["identity"].unique().drop_null().to_pylist()
    for group in _group_equivalent_labels(identities, str.casefold):
        yield f"the identities {' and '.join(group)} differ only in case; spell them alike, or rename one"
    if rounded := list(filter(_SPREADSHEET_ROUNDED.fullmatch, identities)):
        yield f"a spreadsheet has rounded the identities {format_examples(rounded)}; export that column again as text"
