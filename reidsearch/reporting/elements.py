"""The elements of a report page, before rendering."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.figure import Figure

from reidsearch.reporting.tables import Table


class Note(NamedTuple):
    """A paragraph of plain text."""

    text: str


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when the page is rendered."""

    name: str
    """The stem of its files."""
    caption: str
    draw: Callable[[], Figure]
    has_photos: bool = False
    """Whether it shows images of the data set, and is therefore embedded as PNG and not as SVG."""


@dataclass(frozen=True)
class CodeBlock:
    """A command or a config, in a monospaced font."""

    caption: str
    text: str


PageElement = Table | Plot | CodeBlock | Note


@dataclass
class Chapter:
    """The part of a page on one study, or on the comparison of several.

    `verdicts`, `answers` and `warnings` form its first screen.
    """

    name: str
    summary: str
    verdicts: list[str] = field(default_factory=list)
    answers: dict[str, str | list[str] | CodeBlock] = field(default_factory=dict)
    """By heading."""
    warnings: list[str] = field(default_factory=list)
    sections: dict[str, list[PageElement]] = field(default_factory=dict)
    """By title."""

    @property
    def elements(self) -> list[PageElement]:
        """The elements of all sections, in page order."""
        return [element for elements in self.sections.values() for element in elements]
