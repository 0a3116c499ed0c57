"""The style and helpers that all figures share. Figures are sized for a paper, and are readable without colour."""

import io
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from numpy.typing import ArrayLike

# Okabe and Ito's palette, then two more for MNIST's ten digits.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999", "#882255", "#DDCC77"]
MARKERS = "os^DvP<X>*"
LINE_STYLES = ["-", "--", "-.", ":"]
GREY = "#8a8a8a"
WIDE_PANEL_INCHES = (4.8, 2.9)


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the report's Matplotlib settings within the context."""
    settings: Any = {
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "legend.fontsize": 8,
        "pdf.fonttype": 42,
        "savefig.dpi": 170,
        "svg.fonttype": "none",
        "text.parse_math": False,  # a user's label may contain a literal dollar sign
    }
    with matplotlib.rc_context(settings):
        yield


def create_panels(
    count: int, max_columns: int = 3, size: tuple[float, float] = (3.1, 2.5), **options: Any
) -> tuple[Figure, list[Axes]]:
    """Create a figure with a grid of axes, and return it with the axes in row-major order.

    Parameters
    ----------
    count
        The number of panels.
    max_columns
        The maximum number of panels in a row. With the default, four panels form a 2 × 2 grid.
    size
        The width and height of one panel, in inches.
    options
        Passed to `Figure.subplots`.
    """
    column_count = 2 if count == 4 and max_columns == 3 else min(count, max_columns)
    row_count = math.ceil(count / column_count)
    figure = Figure(figsize=(size[0] * column_count, size[1] * row_count), layout="constrained")
    all_axes = list(figure.subplots(row_count, column_count, squeeze=False, **options).ravel())
    for unused_axes in all_axes[count:]:
        unused_axes.remove()
    return figure, all_axes[:count]


def get_series_style(index: int) -> dict[str, Any]:
    """Return the colour and line style of the series `index`, as keyword arguments of `Axes.plot`."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": LINE_STYLES[index % len(LINE_STYLES)]}


def set_log_ticks(axis: Axis) -> None:
    """Label the logarithmic `axis` with plain numbers: at 1, 2 and 5 in each decade if its range is narrow."""
    low, high = axis.get_data_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 40 * low else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def add_legend_below(figure: Figure, axes: Axes) -> None:
    """Add the legend of `axes` below `figure`, in as many columns as fit."""
    handles, labels = axes.get_legend_handles_labels()
    max_columns = max(1, int(figure.get_figwidth() * 12 // (max(map(len, labels), default=1) + 6)))
    figure.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), max_columns) or 1)


def link_to_trials(axes: Axes, x: ArrayLike, y: ArrayLike, trial_numbers: Iterable[float], **options: Any) -> None:
    """Add to `axes` a transparent link at each point (`x`, `y`), to the table row of its trial in `trial_numbers`.

    The links are hidden except in `render_svg`. `options` are passed to `Axes.scatter`.
    """
    urls = [f"#trial-{number:.0f}" for number in trial_numbers]
    axes.scatter(x, y, 70, facecolors=[(0, 0, 0, 0)], lw=0, urls=urls, zorder=9, visible=False, **options)


def render_svg(figure: Figure, row_id_prefix: str) -> str:
    """Render `figure` as an inline SVG element, whose trial links point to the ids `{row_id_prefix}-{number}`."""
    for links in (collection for axes in figure.axes for collection in axes.collections if any(collection.get_urls())):
        links.set_visible(True)
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    link = rf'<a href="#{row_id_prefix}-\1" aria-label="trial \1"'
    svg = re.sub(r'<a xlink:href="#trial-(\d+)"[^>]*', link, buffer.getvalue())
    return re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
