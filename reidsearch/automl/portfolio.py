"""`auto`'s candidates: strong recipes in the averaged schedule, fitted to the images and the time budget."""

import math
from typing import NamedTuple

from reidsearch.config.batch_size import DEFAULT_IDENTITIES
from reidsearch.config.keys import FlatConfig, drop_prefixes
from reidsearch.config.schema import LabelKind
from reidsearch.config.space import SearchSpace, load_builtin_space
from reidsearch.data.statistics import DatasetStatistics


class BackboneFamily(NamedTuple):
    """A built-in `space`, with the settings that its recipe needs in the averaged schedule."""

    space: str
    learning_rate: float
    warmup_steps: int
    first_rung_steps: int
    min_core_seconds: float = 0
    """The time budget, times a trial's cores, below which the next family does better on a CPU."""

    def is_affordable(self, core_seconds: float, statistics: DatasetStatistics, labels: LabelKind) -> bool:
        """Return whether `core_seconds` are enough on data with `statistics`, whose `labels` may need clustering."""
        clustered_counts = {"none": statistics.images, "tracks": min(statistics.images, 4 * statistics.identities)}
        return core_seconds >= self.min_core_seconds * (1 + clustered_counts.get(labels, 0) / _CLUSTERED_IMAGE_COUNT)


CPU_FAMILIES = (BackboneFamily("dinov2", 4.5e-4, 10, 60, 90), BackboneFamily("mobilenet", 2.8e-3, 30, 60))
"""The strongest first."""
GPU_FAMILIES = (BackboneFamily("dinov2-large", 4.5e-4, 200, 1000), BackboneFamily("dinov2-gpu", 4.5e-4, 200, 1000))
"""On a GPU, these precede `CPU_FAMILIES`."""

_PATCH_SIZE = 14
"""Both sides of an input are multiples of DINOv2's patch size. Its area is counted in patches."""
_BASE_AREA, _BASE_CORE_SECONDS, _AREA_EXPONENT = 49, 1200, 0.4
"""Beyond the base budget, the area grows with this power of the budget."""
_GPU_AREA, _MAX_AREA = 162, 256
_MAX_UPSCALED_AREA = 4
_MAX_ASPECT_RATIO = 4
_MIN_BATCH_SIZE = 32
_WHITENING = 0.3
_CLUSTERED_IMAGE_COUNT = 500
"""Embedding this many images for each of a few clusterings doubles the time that a family needs."""
_MIN_INTERVAL, _MAX_INTERVAL, _CLUSTERED_IMAGES_PER_STEP = 100, 600, 64
"""About one epoch lies between two clusterings, which then take about a third of the time."""
_MIN_IMAGES_FOR_STRICT_CLUSTERS = 2000


def choose_validation_fraction(statistics: DatasetStatistics, seconds: float, on_gpu: bool) -> float:
    """Return `data.validation`: large enough to separate trials on small data, and cheap to score on large data."""
    images = min(max(600, (6 if on_gpu else 0.6) * seconds), 10_000)
    return round(min(0.3, max(images / statistics.images, 30 / statistics.identities, 0.001)), 3)


def choose_input_area(statistics: DatasetStatistics, core_seconds: float, on_gpu: bool) -> float:
    """Return the input's area in patches, for a time budget times a trial's cores of `core_seconds`."""
    area = _GPU_AREA if on_gpu else _BASE_AREA * max(1, core_seconds / _BASE_CORE_SECONDS) ** _AREA_EXPONENT
    upscaled_area = _MAX_UPSCALED_AREA * statistics.height * statistics.width / _PATCH_SIZE**2
    return min(area, _MAX_AREA, max(_BASE_AREA, upscaled_area))


def choose_pseudo_label_settings(statistics: DatasetStatistics, labels: LabelKind) -> FlatConfig:
    """Return the keys that fit the clustering to the size of data whose `labels` need it."""
    if labels == "identities":
        return {}
    interval = min(max(_MIN_INTERVAL, statistics.images // _CLUSTERED_IMAGES_PER_STEP), _MAX_INTERVAL)
    values: FlatConfig = {"data.labels": labels, "pseudo_labels.interval": interval}
    if statistics.images >= _MIN_IMAGES_FOR_STRICT_CLUSTERS:
        values["input.erase"] = 0.5
        if labels == "none":
            values |= {"pseudo_labels.min_size": 4, "pseudo_labels.max_distance": 0.6}
    return values


def fit_family_to_data(
    family: BackboneFamily, statistics: DatasetStatistics, identities: int, area: float, fixed_values: FlatConfig
) -> SearchSpace:
    """Return the space of `family` for `identities` training identities, with an input of about `area` patches.

    It has the images' proportions. Raise UserError if the recipe conflicts with the user's `fixed_values`.
    """
    required_values = {"train.schedule": "averaged", "train.refit_steps": 0, "data.hold_out_validation": True}
    space = load_builtin_space(family.space, required_values | fixed_values)
    batch_identities = min(space.base["train.identities"] or DEFAULT_IDENTITIES, identities)
    images = max(space.base["train.images"], 2 * (_MIN_BATCH_SIZE // batch_identities // 2))
    aspect_ratio = min(max(statistics.height / statistics.width, 1 / _MAX_ASPECT_RATIO), _MAX_ASPECT_RATIO)
    columns = round(math.sqrt(area / aspect_ratio))
    size = fixed_values.get("input.size") or [_PATCH_SIZE * round(area / columns), _PATCH_SIZE * columns]
    values = {
        "input.size": size,
        "input.pad": round(math.sqrt(math.prod(size)) / 25),
        "model.whitening": _WHITENING,
        "train.steps": family.first_rung_steps,
        "train.identities": batch_identities,
        "train.images": images + (statistics.has_two_modalities and images % 2),
        "train.balance_modalities": statistics.has_two_modalities,
        "train.lr": family.learning_rate,
        "train.warmup_steps": family.warmup_steps,
        "runtime.compile": family in GPU_FAMILIES,
    }
    search = drop_prefixes(space.search, "model.whitening")  # scores are flat from 0.1 to 0.6
    return space.model_copy(update={"base": space.base | values | fixed_values, "search": search})
