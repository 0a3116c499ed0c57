"""Reversible escaping of CSV cells, against formula injection in spreadsheets and control codes in terminals."""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from reidsearch.utils.console import escape_control_characters
from reidsearch.utils.files import write_atomically

_FORMULA = re.compile(r"(?!-\d+(\.\d+)?$)'*[=+@-]")
_CODE_POINT = re.compile(r"<U\+([0-9A-F]{4})>")
"""The console's backslash escapes would be ambiguous with Windows paths."""


def escape_cell(text: str) -> str:
    """Write control characters as `<U+001B>`, and prefix an apostrophe if a spreadsheet would evaluate `text`."""
    if _has_control_character(text):
        text = "".join(
            f"<U+{ord(character):04X}>" if _has_control_character(character) else character for character in text
        )
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    """Invert `escape_cell`. Text that it cannot have produced is returned unchanged."""
    if text.startswith("'") and _FORMULA.match(text, 1):
        text = text[1:]
    return _CODE_POINT.sub(_decode_code_point, text) if "<" in text else text


def _decode_code_point(match: re.Match[str]) -> str:
    return character if _has_control_character(character := chr(int(match[1], 16))) else match[0]


def _has_control_character(text: str) -> bool:
    return escape_control_characters(text) != text


def write_csv(path: Path, table: pa.Table) -> None:
    """Atomically write `table` to `path` as UTF-8 CSV. Strings are escaped, and null is an empty cell."""
    table = pa.table(list(map(_escape_column, table.columns)), table.column_names)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        pyarrow.csv.write_csv(table, file)  # it quotes all text, which some spreadsheets would split at semicolons


def _escape_column(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Apply `escape_cell` to a string `column`, unless all its cells are printable ASCII that starts no formula."""
    if pa.types.is_string(column.type) and pc.any(pc.match_substring_regex(column, r"^['=+@-]|[^ -~]")).as_py():
        return pa.array([cell and escape_cell(cell) for cell in column.to_pylist()], column.type)
    return column
