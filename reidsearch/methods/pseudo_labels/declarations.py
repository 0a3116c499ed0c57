"""The pseudo-labeller and its config keys. This module must not import torch."""

from pydantic import PositiveInt

from reidsearch.config.declaration import Declaration
from reidsearch.config.schema import Config
from reidsearch.config.section import Section, create_field

_NAME = "pseudo_labels"
_KEYS_BY_LABELS = {
    "none": ("k1", "k2", "min_size", "max_images"),
    "tracks": ("track_k1", "track_k2", "track_images", "max_distance_in_camera"),
}
"""The settings that take effect under only one value of `data.labels`."""


class PseudoLabelSettings(Section):
    interval: PositiveInt = create_field(100, "Number of steps between two clusterings")
    max_distance: float = create_field(0.7, "Largest mean Jaccard distance at which two clusters merge", gt=0, lt=1)
    color_weight: float = create_field(
        0.4, "Weight of colour histograms beside the embeddings in clustering", ge=0, lt=1
    )
    center_cameras: bool = create_field(True, "Centre and whiten each camera's embeddings before clustering")
    camera_softmax: bool = create_field(True, "Classify an image among only the classes that occur in its camera")
    k1: PositiveInt = create_field(20, "Size of an image's reciprocal neighbourhood", le=500)
    k2: PositiveInt = create_field(6, "Images averaged in query expansion", le=500)
    min_size: PositiveInt = create_field(2, "Minimum images in a cluster; the others sit out until the next clustering")
    max_images: int = create_field(40_000, "Maximum number of images that one clustering samples", ge=1024)
    track_k1: PositiveInt = create_field(6, "Size of a track's reciprocal neighbourhood", le=500)
    track_k2: PositiveInt = create_field(2, "Tracks averaged in query expansion", le=500)
    track_images: PositiveInt = create_field(4, "Maximum number of images whose mean embedding represents a track")
    max_distance_in_camera: float = create_field(
        0.4, "Jaccard distance from which two tracks of one camera are never in one cluster", ge=0, le=1
    )


def _find_unused_keys(config: Config) -> dict[str, str]:
    requirements = {name: labels for labels, names in _KEYS_BY_LABELS.items() for name in names}
    return {
        f"{_NAME}.{name}": f"data.labels: {requirements.get(name, 'tracks or none')}"
        for name in PseudoLabelSettings.model_fields
        if config.data.labels not in ([requirements[name]] if name in requirements else _KEYS_BY_LABELS)
    }


DECLARATIONS = (
    Declaration(
        _NAME,
        "reidsearch.methods.pseudo_labels.labeller:PseudoLabeller",
        "labeller",
        PseudoLabelSettings,
        find_unused_keys=_find_unused_keys,
    ),
)
