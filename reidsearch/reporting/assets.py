"""Rendering tables and plots to the files beside the report page, and to the HTML that embeds them."""

import base64
import io
import re
from collections.abc import Container
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image

from reidsearch.analysis.intervals import Estimate
from reidsearch.reporting.elements import Plot
from reidsearch.reporting.figure_style import render_svg
from reidsearch.reporting.table_pdf import render_table_pdf
from reidsearch.reporting.tables import Table

_PIXELS_PER_INCH = 110


class Asset(NamedTuple):
    """A rendered table or plot."""

    stem: str
    """The path of its files relative to the page, without the extension."""
    contents: dict[str, bytes]
    """By extension. A table without estimates, such as a list of trials or images, has no PDF."""
    html: Markup = Markup()
    """A plot's `svg` or `img` element."""
    width: int = 0
    """A plot's display width, in CSS pixels."""


def choose_stem(element: Table | Plot, name_prefix: str, used_stems: Container[str]) -> str:
    """Return an `Asset.stem` for `element` that is not among `used_stems`. `name_prefix` may be empty."""
    subdirectory = "tables" if isinstance(element, Table) else "figures"
    stem = f"{subdirectory}/" + "-".join(filter(None, map(_make_slug, (name_prefix, element.name))))
    while stem in used_stems:
        stem += "-again"
    return stem


def render_asset(element: Table | Plot, stem: str, row_id_prefix: str) -> Asset:
    """Render a table as CSV, Markdown, LaTeX and PDF, or a plot as PNG, PDF and inline HTML.

    `row_id_prefix` is the start of the HTML ids of the trial rows that a plot links to.
    """
    contents = {}
    if isinstance(element, Table):
        contents["csv"] = element.to_csv().encode("utf-8-sig")
        contents["md"] = element.to_markdown(include_note=True).encode()
        contents["tex"] = element.to_latex().encode()
        if any(isinstance(cell, Estimate) for row in element.rows for cell in row):
            contents["pdf"] = render_table_pdf(element)
        return Asset(stem, contents)
    figure = element.draw()
    for extension in ("png", "pdf"):
        figure.savefig(buffer := io.BytesIO(), format=extension)
        figure.set_layout_engine("none")  # reuse the layout of the first rendering
        contents[extension] = buffer.getvalue()
    if element.has_photos:
        html = _embed_png(contents["png"], element.caption)
    else:
        html = Markup(render_svg(figure, row_id_prefix))
    return Asset(stem, contents, html, round(figure.get_figwidth() * _PIXELS_PER_INCH))


def render_thumbnail(pixels: np.ndarray) -> Markup:
    """Return an `img` element that embeds `pixels`, a uint8 array of shape [height, width, 3]."""
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "png")
    return _embed_png(buffer.getvalue(), "")


def _make_slug(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:80].strip("-")


def _embed_png(png: bytes, alt_text: str) -> Markup:
    return Markup('<img src="data:image/png;base64,{}" alt="{}">').format(base64.b64encode(png).decode(), alt_text)
