"""Draw captioned images in a grid."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from reidsearch.config.schema import Config
from reidsearch.data.images import UnreadableImageError, decode_image
from reidsearch.utils.files import write_atomically

_ROWS_PER_PAGE = 25
_TILE_SIZE, _GAP, _LINE_HEIGHT, _MIN_CELL_WIDTH = 128, 12, 17, 112
"""In pixels. The tile size is the longer side of an image."""
GREEN, RED, GREY = "#14733b", "#b3261e", "#555555"


class Cell(NamedTuple):
    """An image, and the lines of its caption."""

    path: str
    lines: list[str]
    colour: str = GREY
    """Any other colour also frames the image."""


def draw_pages(rows_by_stem: dict[str, list[list[Cell]]], config: Config, directory: Path) -> list[str]:
    """Draw each grid on the pages STEM-001.png and so on, in place of previous ones, and return their paths."""
    files = []
    for stem, rows in rows_by_stem.items():
        for stale_file in directory.glob(f"{stem}-[0-9][0-9][0-9].png"):
            stale_file.unlink()
        for page, start in enumerate(range(0, len(rows), _ROWS_PER_PAGE), 1):
            files.append(directory / f"{stem}-{page:03}.png")
            draw_grid(rows[start : start + _ROWS_PER_PAGE], config, files[-1])
    return list(map(str, files))


def draw_grid(rows: list[list[Cell]], config: Config, file: Path) -> None:
    """Draw `rows` to `file`, with extra space after the first column. `config` gives the aspect ratio and contrast."""
    height, width = config.input.size
    tile_height, tile_width = (max(1, round(_TILE_SIZE * side / max(height, width))) for side in (height, width))
    cell_width = max(tile_width, _MIN_CELL_WIDTH) + _GAP
    cell_height = tile_height + 2 * _LINE_HEIGHT + 2 * _GAP
    canvas = Image.new("RGB", (max(map(len, rows)) * cell_width + 3 * _GAP, len(rows) * cell_height + _GAP), "white")
    draw = ImageDraw.Draw(canvas)
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)
    for row, cells in enumerate(rows):
        for column, (path, lines, colour) in enumerate(cells):
            left = 3 * _GAP + column * cell_width if column else _GAP
            top = _GAP + row * cell_height
            with suppress(UnreadableImageError):  # a gallery of embeddings may have no images
                pixels = decode_image(path, (tile_height, tile_width), config.data.contrast)
                canvas.paste(Image.fromarray(pixels), (left, top))
            if colour != GREY:
                draw.rectangle(
                    (left - 3, top - 3, left + tile_width + 2, top + tile_height + 2), outline=colour, width=3
                )
            for index, text in enumerate(" ".join(line.split()) for line in lines):
                while font.getlength(text) > cell_width - _GAP / 2:
                    text = f"{text[: len(text) // 2 - 1]}…{text[len(text) // 2 + 1 :]}"
                draw.text((left, top + tile_height + 5 + index * _LINE_HEIGHT), text, colour, font)
    with write_atomically(file) as temporary_path:
        canvas.save(temporary_path)
