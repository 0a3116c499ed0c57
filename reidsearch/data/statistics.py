"""Summary statistics of a data set, from which `auto` chooses how to train."""

from typing import NamedTuple

import numpy as np

from reidsearch.data.dataset import TRAINING_SPLITS, Dataset
from reidsearch.data.images import read_image_size

_SIZE_SAMPLE_COUNT = 200


class DatasetStatistics(NamedTuple):
    """Statistics of the training images, including the validation split."""

    images: int
    identities: int
    height: int
    width: int
    """With `height`, the size in pixels of an image with the median area and the median aspect ratio."""
    has_two_modalities: bool
    has_validation_split: bool
    """Whether the data set has an explicit validation split."""


def compute_statistics(dataset: Dataset) -> DatasetStatistics:
    """Compute the statistics of `dataset`. The image size is estimated from a seeded sample of the files."""
    table = dataset.select_rows(*TRAINING_SPLITS)
    rows = np.random.default_rng(0).permutation(len(table))[:_SIZE_SAMPLE_COUNT]
    heights, widths = np.array([read_image_size(path) for path in table["path"].take(rows).to_pylist()]).T
    area = np.median(heights * widths)
    aspect_ratio = np.median(heights / widths)
    return DatasetStatistics(
        images=len(table),
        identities=len(table["identity"].unique()),
        height=max(1, round((area * aspect_ratio) ** 0.5)),
        width=max(1, round((area / aspect_ratio) ** 0.5)),
        has_two_modalities=len(table["modality"].unique()) > 1,
        has_validation_split=bool(dataset.select_rows("validation")),
    )
