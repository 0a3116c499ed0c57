"""A table as a one-page PDF in the booktabs style, cropped so that a paper can include it as a figure."""

import io
import itertools
import textwrap

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from reidsearch.reporting.tables import Table, format_cell

_FONT_POINTS, _NOTE_POINTS = 9, 7
_ROW_POINTS, _NOTE_LINE_POINTS, _PADDING_POINTS = 14, 9, 6
_MIN_WIDTH_POINTS = 260
_NOTE_CHARACTER_POINTS = 4
"""An upper bound on the mean width of a character of the note."""


def render_table_pdf(table: Table) -> bytes:
    """Return the PDF of the headings, cells and note of `table`. All lengths are in points."""
    lines = [list(map(format_cell, row)) for row in table.get_rows_with_header()]
    font = FontProperties(size=_FONT_POINTS)
    widths = [
        2 * _PADDING_POINTS + max(text_to_path.get_text_width_height_descent(text, font, False)[0] for text in column)
        for column in map(set, zip(*lines, strict=True))
    ]
    stretch = max(1, _MIN_WIDTH_POINTS / sum(widths))
    edges = list(itertools.accumulate((width * stretch for width in widths), initial=0))
    note_lines = textwrap.wrap(format_cell(table.note), int(edges[-1] / _NOTE_CHARACTER_POINTS))
    bottom = _PADDING_POINTS + _NOTE_LINE_POINTS * len(note_lines)
    top = bottom + _ROW_POINTS * len(lines)
    figure = Figure(figsize=(edges[-1] / 72, (top + _PADDING_POINTS) / 72))
    points = Affine2D().scale(1 / 72) + figure.dpi_scale_trans
    for rule_y, line_width in ((top, 0.9), (top - _ROW_POINTS, 0.5), (bottom, 0.9)):
        figure.add_artist(Line2D([0, edges[-1]], [rule_y, rule_y], lw=line_width, color="black", transform=points))
    for column_index, is_numeric in enumerate(table.numeric_mask):
        x = edges[column_index + 1] - _PADDING_POINTS if is_numeric else edges[column_index] + _PADDING_POINTS
        for row_index, line in enumerate(lines):
            y = top - _ROW_POINTS * (row_index + 0.72)
            alignment = "right" if is_numeric else "left"
            figure.text(x, y, line[column_index], ha=alignment, size=_FONT_POINTS, transform=points)
    for index, text in enumerate(note_lines, 1):
        figure.text(0, bottom - _NOTE_LINE_POINTS * index, text, size=_NOTE_POINTS, transform=points)
    figure.savefig(buffer := io.BytesIO(), format="pdf")
    return buffer.getvalue()
