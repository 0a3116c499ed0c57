"""The seconds that a run spends on embedding images, from the throughput that its trial measured."""

from typing import NamedTuple

from reidsearch.records import Trial
from reidsearch.training.whitening import count_whitening_images


class ImageCounts(NamedTuple):
    """The numbers of images that a trial trains on and is scored on, and that a model is tested and calibrated on."""

    train: int
    validation: int
    test: int
    calibration: int
    test_speedup: float = 1
    """Above 1 if the test images are embedded last, on the cores that the other selected runs have freed."""


def estimate_embedding_seconds(trial: Trial, image_count: float) -> float:
    """Return the seconds in which the network of `trial` embeds `image_count` images, or 0 until it is timed."""
    return image_count * trial.progress.throughput.seconds_per_image if trial.progress.throughput else 0


def estimate_validation_seconds(trial: Trial, counts: ImageCounts) -> float:
    """Return the seconds to fit the whitening of a trial like `trial`, and to score it."""
    return estimate_embedding_seconds(trial, _count_whitening_images(trial, counts) + counts.validation)


def estimate_test_seconds(trial: Trial, counts: ImageCounts) -> float:
    """Return the seconds to embed the test and calibration images with the network of `trial`."""
    return estimate_embedding_seconds(trial, counts.test / counts.test_speedup + counts.calibration)


def estimate_refit_overhead(trial: Trial, counts: ImageCounts) -> float:
    """Return the seconds that the refit of `trial` spends outside its steps."""
    return estimate_test_seconds(trial, counts) + estimate_embedding_seconds(
        trial, _count_whitening_images(trial, counts)
    )


def _count_whitening_images(trial: Trial, counts: ImageCounts) -> int:
    batch_size = trial.config["train.identities"] * trial.config["train.images"]
    return count_whitening_images(trial.config["train.steps"] * batch_size, counts.train)
