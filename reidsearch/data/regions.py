"""A rectangular region of an image, carried in its path as a W3C media fragment: `photo.jpg#xywh=50,100,48,96`."""

import re
from typing import NamedTuple

_FRAGMENT = re.compile(r"(percent:)?" + ",".join([r"(-?\d+(?:\.\d+)?)"] * 4))
_SEPARATOR = "#xywh="


class Region(NamedTuple):
    """A box in the upright image: in pixels, or in percent of the image's sides if `is_percent`."""

    left: float
    top: float
    width: float
    height: float
    is_percent: bool = False

    def __str__(self) -> str:
        """Return the fragment to append to a path, such as `#xywh=50,100,48,96`."""
        numbers = ",".join(f"{value:.3f}".rstrip("0").rstrip(".") for value in self[:4])
        return f"{_SEPARATOR}{'percent:' * self.is_percent}{numbers}"

    def compute_corners(self, image_width: int, image_height: int) -> tuple[int, int, int, int]:
        """Return left, top, right and bottom as integer pixels, clipped to the image. The area may be zero."""
        corners = (self.left, self.top, self.left + self.width, self.top + self.height)
        left, top, right, bottom = (
            min(max(round(value * side / 100 if self.is_percent else value), 0), side)
            for value, side in zip(corners, (image_width, image_height) * 2, strict=True)
        )
        return left, top, right, bottom


def split_region(path: str) -> tuple[str, Region | None]:
    """Return the file that `path` names, and its region, or None for the whole image."""
    file, separator, fragment = path.rpartition(_SEPARATOR)
    if not (separator and (match := _FRAGMENT.fullmatch(fragment))):
        return path, None
    left, top, width, height = map(float, match.groups()[1:])
    return file, Region(left, top, width, height, bool(match[1]))
