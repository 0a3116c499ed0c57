"""Tables, and their serialization as CSV, Markdown and LaTeX, with user-supplied text escaped for each format."""

import csv
import io
import json
import re
import unicodedata
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from reidsearch.analysis.intervals import Estimate
from reidsearch.records import Trial
from reidsearch.utils.console import escape_control_characters

Cell = str | int | float | Estimate | None

_DIRECTORY_PATTERN = re.compile(r"""(?<![\w.…/:<)\]])/(?:(?:[^/\n='":,]|\b[=',]\b)*[^/\s='":,]/)+""")
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    '"': r"\texttt{\char34}",
    "`": r"\`{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "Δ": r"$\Delta$",
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
    "λ": r"$\lambda$",
}
_LATEX_TRANSLATION = str.maketrans(_LATEX_ESCAPES)


class ParameterValue(float):
    """A float that is formatted with four significant digits, unlike a score, which has two decimals."""


def shorten_paths(text: str) -> str:
    """Replace the directories of each absolute path in `text` with an ellipsis."""
    return _DIRECTORY_PATTERN.sub("…/", text)


def to_cell(value: object) -> Cell:
    """Convert the config value `value` to a cell. A list or a boolean becomes its JSON text."""
    if isinstance(value, float):
        return ParameterValue(value)
    return value if value is None or type(value) in (int, str) else json.dumps(value)  # type: ignore[return-value]


def format_cell(cell: Cell) -> str:
    """Format `cell` as one line of text, with paths shortened and control characters escaped."""
    if isinstance(cell, float):
        return f"{cell:.4g}" if isinstance(cell, ParameterValue) else f"{cell:.2f}"
    return "" if cell is None else escape_control_characters(shorten_paths(" ".join(str(cell).split())))


def _format_latex_cell(cell: Cell) -> str:
    text = unicodedata.normalize("NFC", format_cell(cell)).translate(_LATEX_TRANSLATION)
    return re.sub("-(?=-)", "-{}", text)  # LaTeX would join two hyphens into a dash


def _format_markdown_cell(cell: Cell) -> str:
    return re.sub(r"([\\|*`<>\[\]&$~]|\b_|_\b)", r"\\\1", format_cell(cell))


def _format_csv_fields(cell: Cell, has_interval_column: bool) -> list[str]:
    if isinstance(cell, str):
        return [re.sub(r"^(?=[=+\-@])", "'", format_cell(cell))]
    if isinstance(cell, Estimate):
        return list(map(format_cell, cell))
    return [format_cell(cell), ""] if has_interval_column else [format_cell(cell)]


@dataclass(frozen=True)
class Table:
    """A table of the report, or of `status`."""

    name: str
    """The stem of its files."""
    title: str
    columns: list[str]
    rows: list[list[Cell]]
    note: str = ""
    thumbnails: dict[str, list[np.ndarray]] = field(default_factory=dict)
    """Image columns by heading, for the HTML page only. Each row has an array of shape [images, height, width, 3]."""
    trials: list[Trial] = field(default_factory=list)
    """The trial of each row, if the rows are trials."""

    @classmethod
    def from_columns(cls, name: str, title: str, columns: dict[str, list[Cell]], note: str) -> Self:
        """Create a table from `columns`, which maps each heading to its cells."""
        return cls(name, title, list(columns), [list(row) for row in zip(*columns.values(), strict=True)], note)

    @property
    def numeric_mask(self) -> list[bool]:
        """For each column, whether it contains no text."""
        return [not any(isinstance(row[index], str) for row in self.rows) for index in range(len(self.columns))]

    def to_csv(self) -> str:
        """Serialize as CSV, with the half-widths of estimates in a separate column.

        Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
        """
        interval_mask = [any(isinstance(row[i], Estimate) for row in self.rows) for i in range(len(self.columns))]
        headings = []
        for heading, has_interval in zip(self.columns, interval_mask, strict=True):
            headings += [heading, f"{heading} ± 95% CI"] if has_interval else [heading]
        writer = csv.writer(buffer := io.StringIO())
        writer.writerow(text for heading in headings for text in _format_csv_fields(heading, False))
        for row in self.rows:
            writer.writerow(text for pair in zip(row, interval_mask, strict=True) for text in _format_csv_fields(*pair))
        return buffer.getvalue()

    def to_markdown(self, *, include_note: bool = False) -> str:
        """Serialize as a Markdown table whose columns are padded to equal width, and optionally a paragraph."""
        lines = [list(map(_format_markdown_cell, row)) for row in self.get_rows_with_header()]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        text = "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)
        return f"{text}\n{_format_markdown_cell(self.note)}\n" if include_note and self.note else text

    def to_latex(self) -> str:
        """Serialize as a LaTeX `tabular` environment, which needs booktabs. The note follows as a comment."""
        header, *body = (" & ".join(map(_format_latex_cell, row)) + r" \\" for row in self.get_rows_with_header())
        alignment = "".join("r" if is_numeric else "l" for is_numeric in self.numeric_mask)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
        if any(isinstance(cell, Estimate) and cell.half_width is not None for row in self.rows for cell in row):
            legend = _format_latex_cell("± is a 95% confidence interval.")
            lines.append(rf"\multicolumn{{{len(self.columns)}}}{{l}}{{\footnotesize {legend}}} \\")
        lines.append(r"\end{tabular}")
        return "\n".join([*lines, f"% {format_cell(self.note)}\n" if self.note else ""])

    def get_rows_with_header(self) -> list[list[Cell]]:
        """Return the headings, followed by the rows."""
        return [list(self.columns), *self.rows]
