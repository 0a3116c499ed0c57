"""Figures of a model's retrievals, embeddings and patch selection, drawn from the previews that runs store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from reidsearch.data.dataset import MODALITIES
from reidsearch.reporting.figure_style import COLOURS, MARKERS, create_panels
from reidsearch.study.previews import Preview

_GAP_PIXELS = 6
_MATCH_FRAME: dict[str, Any] = {"ec": COLOURS[0], "ls": "-", "lw": 1.8}
_NON_MATCH_FRAME: dict[str, Any] = {"ec": COLOURS[1], "ls": (0, (2, 1)), "lw": 1.8}


def plot_retrieval_strips(previews: Mapping[str, Preview]) -> Figure:
    """Plot queries beside their top results, framed by correctness, in a panel for each of the titled `previews`."""
    row_count, column_count, height, width, _ = next(iter(previews.values()))["strips"].shape
    aspect_ratio = row_count * (height + _GAP_PIXELS) / (column_count * (width + _GAP_PIXELS) + width)
    figure, all_axes = create_panels(len(previews), 2, (4.8, 4.8 * aspect_ratio + 0.5))
    for axes, (title, preview) in zip(all_axes, previews.items(), strict=True):
        row_count, column_count, height, width, _ = preview["strips"].shape
        row_stride, column_stride = height + _GAP_PIXELS, width + _GAP_PIXELS
        canvas = np.full((row_count * row_stride, column_count * column_stride + 2 * _GAP_PIXELS, 3), 255, np.uint8)
        for row, column in np.ndindex(row_count, column_count):
            top = row * row_stride + 2
            left = column * column_stride + 2 * _GAP_PIXELS * (column > 0) + 2  # a wider gap follows the query
            canvas[top : top + height, left : left + width] = preview["strips"][row, column]
            if column:
                frame = _MATCH_FRAME if preview["matches"][row, column - 1] else _NON_MATCH_FRAME
                axes.add_patch(Rectangle((left - 1, top - 1), width + 1, height + 1, fill=False, **frame))
        axes.imshow(canvas)
        axes.set_axis_off()
        axes.set_title(title)
    return figure


def _plot_identity_points(axes: Axes, points: np.ndarray, preview: Preview, marker_size: float) -> None:
    """Plot `points` of shape [images, 2], with a colour and a marker for each identity. Infrared images are hollow."""
    for index, identity in enumerate(np.unique(preview["identity"])):
        style: dict[str, Any] = {"mec": COLOURS[index], "ms": marker_size, "mew": 0.8, "alpha": 0.85}
        for modality, face_colour in enumerate((COLOURS[index], "none")):
            mask = (preview["identity"] == identity) & (preview["modality"] == modality)
            axes.plot(*points[mask].T, MARKERS[index], mfc=face_colour, **style)


def plot_tsne(previews: Mapping[str, Preview]) -> Figure:
    """Plot a t-SNE projection of the embeddings in each of the titled `previews`, after one of the untrained model."""
    from sklearn.manifold import TSNE  # scikit-learn takes a second to import

    untrained_panels = [
        ("before training", preview, preview["untrained_vectors"])
        for preview in previews.values()
        if "untrained_vectors" in preview
    ]
    panels = untrained_panels[:1] + [(title, preview, preview["vectors"]) for title, preview in previews.items()]
    figure, all_axes = create_panels(len(panels), size=(3.1, 3))
    for axes, (title, preview, embeddings) in zip(all_axes, panels, strict=True):
        tsne = TSNE(perplexity=min(20, (len(embeddings) - 1) / 3), max_iter=500, init="random", random_state=0)
        _plot_identity_points(axes, tsne.fit_transform(embeddings), preview, 4)
        axes.set(title=title, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="#cccccc")
    if any(preview["modality"].any() for preview in previews.values()):
        handles = [Line2D([], [], ls="", marker="o", mec="black", mfc=colour) for colour in ("black", "none")]
        figure.legend(handles, MODALITIES, loc="outside lower center", ncols=2)
    return figure


def plot_2d_features(previews: Mapping[str, Preview]) -> Figure:
    """Plot the two-dimensional features in each of the titled `previews`, without projection."""
    figure, all_axes = create_panels(len(previews), size=(3.1, 3.1))
    for axes, (title, preview) in zip(all_axes, previews.items(), strict=True):
        _plot_identity_points(axes, preview["plane"], preview, 2)
        axes.set_title(title)
        axes.set_aspect("equal", "datalim")
    return figure


def plot_selected_patches(preview: Preview) -> Figure:
    """Plot the images of `preview`, with each pixel brighter the more often a patch that covers it was selected."""
    images = preview["patch_images"]
    column_count, stride, patch_size = preview["patch_layout"]
    figure, all_axes = create_panels(len(images), 5, (1.3, 1.3 * images.shape[1] / images.shape[2]))
    for axes, image, patch_indices in zip(all_axes, images, preview["patches"], strict=True):
        counts = np.zeros(image.shape[:2])
        for row, column in zip(*np.divmod(patch_indices, column_count), strict=True):
            counts[row * stride : row * stride + patch_size, column * stride : column * stride + patch_size] += 1
        axes.imshow((image * (0.15 + 0.85 * np.sqrt(counts / counts.max()))[:, :, None]).astype(np.uint8))
        axes.set_axis_off()
    return figure
