"""Read CSV and Parquet tables, in the dialects that spreadsheets and scripts write."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet

from reidsearch.data.column_names import find_column_indexes, find_columns
from reidsearch.data.csv_text import unescape_cell
from reidsearch.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")
_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 20
_STARTS_WITH_NUMBER = re.compile(r'[\s"]*\d[\d.eE+]*"?[\s,;|]+"?-?\d')


class RawTable(NamedTuple):
    """A file's cells, before its columns are identified. Columns without a header have empty titles."""

    path: Path
    table: pa.Table
    first_row_number: int
    notes: tuple[str, ...] = ()


class TextTable(NamedTuple):
    """The requested columns of a file, without its blank rows."""

    path: Path
    columns: dict[str, list[str]]
    """Trimmed text, by the requested name."""
    titles: dict[str, str]
    """The original title of each of `columns`."""
    row_numbers: list[int]
    notes: tuple[str, ...]

    def format_origin(self, row: int) -> str:
        """Return the file name and row number of index `row`, for a message."""
        return f"{self.path.name}, row {self.row_numbers[row]}"

    def get_cells(self, name: str) -> list[str]:
        """Return the column `name`, or empty cells if the file lacks it."""
        return self.columns.get(name) or [""] * len(self.row_numbers)


def read_text_table(path: Path, required: Sequence[str], optional: Sequence[str]) -> TextTable:
    """Read the `required` and `optional` columns of the table at `path` as text, matched by `find_columns`."""
    raw_table = read_table(path, required)
    return select_columns(raw_table, *find_columns(path, raw_table.table, required, optional))


def read_table(path: Path, required: Sequence[str], *, is_numeric: bool = False) -> RawTable:
    """Read all cells of a CSV or Parquet file. A CSV's delimiter and header line are detected.

    Parameters
    ----------
    path
        A Parquet file, or UTF-8 delimited text.
    required
        Canonical column names. The header is the line that matches most of them.
    is_numeric
        Whether the data rows start with numbers. The header may then be absent, or cover only the leading columns.

    Raises
    ------
    UserError
        If the file is unreadable, empty or malformed.
    """
    if path.suffix.lower() == ".parquet":
        return RawTable(path, read_parquet(path), 1)
    lines = _read_lines(path, required)
    start, delimiter, has_header = _find_table_start(lines, required, is_numeric)
    lines[start] = lines[start].lstrip("# ")
    records: list[list[str]] = []
    try:
        records.extend(csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise UserError(f"{path}, row {start + len(records) + 1}: {error}. Check its quotation marks.") from None
    header = records.pop(0) if has_header else []
    first_row_number = start + 1 + has_header
    rows = [[] if row == header else row for row in records]  # concatenated files repeat their header
    if is_numeric:
        header += [""] * (max(map(len, rows), default=0) - len(header))
    elif all(find_column_indexes(name, header) for name in required):
        for row_number, row in enumerate(rows, first_row_number):
            if any(cell.strip() for cell in row[len(header) :]):
                raise UserError(
                    f"{path}, row {row_number} has {len(row)} cells, and the header {len(header)}. "
                    f"Put quotation marks around a value that contains {delimiter!r}."
                )
    columns = [
        pa.array([unescape_cell(row[index]) if index < len(row) else "" for row in rows], pa.string())
        for index in range(len(header))
    ]
    skipped_lines = [line.strip() for line in lines[:start] if line.strip(f"{_DELIMITERS} \n")]
    notes = (f"{path.name}: skipped above the table: {' / '.join(skipped_lines)[:200]}",) if skipped_lines else ()
    return RawTable(path, pa.table(columns, names=header), first_row_number, notes)


def select_columns(raw_table: RawTable, indexes: dict[str, int], notes: Sequence[str] = ()) -> TextTable:
    """Return the columns of `raw_table` at `indexes` as text, without the rows in which all of them are empty.

    `indexes` maps canonical names to column indexes. `notes` are appended to the table's notes.
    """
    columns = {}
    for name, index in indexes.items():
        column = raw_table.table.column(index)
        if name == "box" and pa.types.is_nested(column.type):
            columns[name] = [str(cell or "") for cell in column.to_pylist()]
        else:
            columns[name] = cast_to_strings(raw_table.path, name, column)
    rows = [row for row, cells in enumerate(zip(*columns.values(), strict=True)) if any(cells)]
    return TextTable(
        raw_table.path,
        {name: [cells[row] for row in rows] for name, cells in columns.items()},
        {name: raw_table.table.column_names[index].strip() for name, index in indexes.items()},
        [raw_table.first_row_number + row for row in rows],
        (*raw_table.notes, *notes),
    )


def read_parquet(path: Path) -> pa.Table:
    """Read the Parquet file or partitioned directory at `path`. Raises UserError if it is unreadable."""
    try:
        if path.is_dir():
            return pyarrow.parquet.read_table(path)
        with path.open("rb") as file:
            return pyarrow.parquet.ParquetFile(file).read()
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {path} as Parquet: {error}") from None


def cast_to_strings(path: Path, name: str, column: pa.ChunkedArray) -> list[str]:
    """Cast `column` to trimmed strings, with nulls as empty strings.

    Raises UserError, naming the file `path` and the column `name`, if the column's type has no text form.
    """
    try:
        return [cell.strip() for cell in column.cast(pa.string()).fill_null("").to_pylist()]
    except pa.ArrowException:
        raise UserError(
            f"{path}: the column {name} must hold one string or number per row, not {column.type}."
        ) from None


def _read_lines(path: Path, required: Sequence[str]) -> list[str]:
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig")).readlines()
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8. Save it as `CSV UTF-8`.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    if not any(line.strip() for line in lines):
        raise UserError(f"{path} is empty. It needs the columns {' and '.join(required)}.")
    if "\0" in lines[0]:
        raise UserError(f"{path} is not UTF-8. Save it as `CSV UTF-8`.")
    return lines


def _find_table_start(lines: list[str], required: Sequence[str], is_numeric: bool) -> tuple[int, str, bool]:
    """Return the index of the table's first line, its delimiter, and whether that line is a header."""

    def split_line(index: int, delimiter: str) -> list[str]:
        return [cell for cell in lines[index].split(delimiter) if cell.strip()]

    def count_required(candidate: tuple[int, str]) -> int:
        return sum(bool(find_column_indexes(name, split_line(*candidate))) for name in required)

    indexes = [index for index, line in enumerate(lines) if line.strip()][:_HEADER_SEARCH_LINES]
    delimiters = {index: max(_DELIMITERS, key=lines[index].count) for index in indexes}
    undelimited = [index for index in indexes if delimiters[index] not in lines[index]]
    candidates = [*delimiters.items(), *((index, " ") for index in undelimited)]
    first_data_index = next((index for index in indexes if _STARTS_WITH_NUMBER.match(lines[index])), None)
    if not is_numeric or first_data_index is None:
        return *max(candidates, key=count_required), True
    delimiter = " " if first_data_index in undelimited else delimiters[first_data_index]
    first_cells = [cell.strip('" \n') for cell in split_line(first_data_index, delimiter)]
    if first_cells == list(map(str, range(len(first_cells)))) and first_data_index + 1 < len(lines):
        return first_data_index + 1, delimiter, False  # pandas numbers the columns of a table that has no titles
    # Any line of several cells above the numbers is their header: skipping one would misread the columns.
    headers = [
        (index, delimiters[index])
        for index in indexes
        if index < first_data_index and len(split_line(index, delimiters[index])) > 3
    ]
    if delimiter == " ":
        headers += [
            (index, " ")
            for index in undelimited
            if index < first_data_index and len(split_line(index, " ")) >= len(split_line(first_data_index, " "))
        ]
    headers += [(index, delimiter) for index in indexes if count_required((index, delimiter)) == len(required)]
    if headers:
        return *max(reversed(headers), key=count_required), True
    return first_data_index, delimiter, False
