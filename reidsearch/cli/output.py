"""Formatting of the commands' standard output."""

import json
import shlex
from collections.abc import Container, Iterable, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from reidsearch.utils.console import escape_control_characters

_PIPE_WIDTH = 1_000_000
"""The console width when standard output is not a terminal, so that no row wraps."""


def quote_path(path: Path) -> str:
    """Return `path` quoted for a shell, and relative to the working directory if it is inside it."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def print_json(value: object) -> None:
    """Print `value` as indented JSON, with non-ASCII text unescaped."""
    print(json.dumps(value, indent=1, ensure_ascii=False))


def print_rich_table(table: Table) -> None:
    """Print `table` without interpreting markup or emoji codes. In a pipe or file, each row stays on one line."""
    console = Console(markup=False, emoji=False, highlight=False)
    if console.is_terminal:
        console.print(table)
        return
    console.width = _PIPE_WIDTH
    with console.capture() as capture:
        console.print(table)
    print(*(line.rstrip() for line in capture.get().splitlines()), sep="\n")


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, numeric: Container[str] = (), no_wrap: Container[str] = ()
) -> None:
    """Print a borderless table, with control characters escaped. On a terminal, long cells wrap and are never cut.

    Parameters
    ----------
    header
        The column titles.
    rows
        One cell per column for each row.
    numeric
        The titles of the columns to align right.
    no_wrap
        The titles of the columns that keep their full width on a narrow terminal.
    """
    columns = [
        Column(
            escape_control_characters(title),
            justify="right" if title in numeric else "left",
            no_wrap=title in no_wrap,
            overflow="fold",
        )
        for title in header
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(escape_control_characters, row))
    print_rich_table(table)
