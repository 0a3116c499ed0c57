"""Read the text files in which benchmarks list their images or identities."""

from collections.abc import Iterator
from pathlib import Path

from reidsearch.errors import UserError


def read_list_text(file: Path) -> str:
    """Return the text of `file`. Raises UserError if it is missing or is not UTF-8."""
    if not file.is_file():
        raise UserError(f"{file} is missing, so this copy of the data set is incomplete.")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{file} is not UTF-8. Save it as UTF-8, or copy it again from the data set.") from None


def iter_list_entries(file: Path) -> Iterator[tuple[str, str, str]]:
    """Yield the path, the label and the origin (file name and row) of each `path label` line of `file`."""
    for line_number, line in enumerate(read_list_text(file).splitlines(), 1):
        if line.strip():
            path, _, label = line.strip().rpartition(" ")
            if not path:
                raise UserError(f"{file}, row {line_number}: expected a path and a label, got {line!r}.")
            yield path.replace("\\", "/"), label, f"{file.name}, row {line_number}"
