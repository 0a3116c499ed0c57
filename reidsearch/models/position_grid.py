"""The grid of a checkpoint's position embeddings, of which the file records only the number of cells."""

import math
from typing import Any, Literal

from reidsearch.errors import UserError
from reidsearch.utils.console import warn_once

Grid = tuple[int, int]
"""Rows and columns of patches."""
GridSetting = Grid | Literal["auto", "portrait"]

_PUBLISHED_SIZES = ((256, 128), (384, 128), (384, 192), (288, 144))
_PUBLISHED_STRIDES = (16, 12, 14, 11)
_PUBLISHED_GRIDS = [
    ((height - 16) // stride + 1, (width - 16) // stride + 1)
    for height, width in _PUBLISHED_SIZES
    for stride in _PUBLISHED_STRIDES
]
"""The grids of published person re-ID models, which are all taller than wide."""
_MAX_LISTED_ASPECT_RATIO = 4


def resolve_grid(patch_count: int, vit: Any, setting: GridSetting) -> Grid | None:
    """Return the grid of a checkpoint's `patch_count` position embeddings, which are loaded into `vit`.

    `setting` is `model.weights_grid`. None means that the grid is square or equals the model's, which timm handles.
    Raises UserError if the grid cannot be determined.
    """
    if isinstance(setting, tuple):
        if math.prod(setting) != patch_count:
            raise UserError(
                f"model.weights_grid is {list(setting)}, but model.weights has {patch_count} patch positions. "
                f"{_format_candidates(patch_count)}"
            )
        return setting
    published_grid = next((grid for grid in _PUBLISHED_GRIDS if math.prod(grid) == patch_count), None)
    if setting == "portrait":
        return published_grid
    rows, columns = vit.patch_embed.grid_size
    if patch_count == rows * columns:
        if rows == columns or patch_count != _count_pretraining_patches(vit):
            if published_grid and published_grid != (rows, columns):
                _warn_assumed_grid((rows, columns))
            return None
    elif math.isqrt(patch_count) ** 2 == patch_count:
        return None
    elif published_grid and rows > columns:
        _warn_assumed_grid(published_grid)
        return published_grid
    raise UserError(
        f"model.weights has {patch_count} patch positions and does not record their grid, so they cannot be fitted "
        f"to the {rows}×{columns} patches of input.size. {_format_candidates(patch_count)}"
    )


def _count_pretraining_patches(vit: Any) -> int:
    sides = zip(vit.pretrained_cfg["input_size"][1:], vit.patch_embed.patch_size, strict=True)
    return math.prod(side // patch_side for side, patch_side in sides)


def _warn_assumed_grid(grid: Grid) -> None:
    warn_once(
        f"The position embeddings of model.weights are read as {grid[0]} rows by {grid[1]} columns. If it was trained "
        "at another shape, set model.weights_grid."
    )


def _format_candidates(patch_count: int) -> str:
    grids = [[rows, patch_count // rows] for rows in range(patch_count, 0, -1) if patch_count % rows == 0]
    plausible = [grid for grid in grids if max(grid) <= _MAX_LISTED_ASPECT_RATIO * min(grid)] or grids
    return f"Set model.weights_grid to the [rows, columns] it was trained with: {' or '.join(map(str, plausible))}."
