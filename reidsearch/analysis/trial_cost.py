"""Comparison of the compute cost of a study's trials.

The cost is derived from their configs and image counts. Measured seconds also depend on the machine's load, so they
are never taken as evidence of a difference.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from reidsearch.config.batch_size import DEFAULT_IDENTITIES
from reidsearch.config.keys import FlatConfig
from reidsearch.migrations.formats import NEUTRAL_VALUES
from reidsearch.records import Trial

_MAX_EQUAL_RATIO = 1.05
"""Counts within this ratio are equal: rounding P or the steps moves them slightly."""
_IMAGE_COUNT_KEYS = ("train.steps", "train.identities", "train.images")
_IMAGE_AREA_KEYS = ("input.size", "input.crop")
_NETWORK_KEYS = (
    "model.backbone",
    "model.last_stride",
    "model.patch_stride",
    "model.tokens",
    "model.patch_dropout",
    "model.frozen_blocks",
    "model.branches",
    "test.mirror",
)
"""The keys that change the cost of a pixel, by a factor that the config does not give."""


@dataclass(frozen=True)
class CostComparison:
    """Complete trials whose costs differ."""

    trials: list[Trial]
    pixel_keys: list[str]
    """The varied keys that change the number of pixels trained on."""
    network_keys: list[str]
    """The varied keys that change the cost of a pixel."""

    @property
    def pixel_ratio(self) -> float:
        """The largest number of training pixels over the smallest. Infinite if a trial has no steps."""
        return _compute_max_min_ratio([count_training_pixels(trial) for trial in self.trials])

    def get_network_values(self, trial: Trial) -> FlatConfig:
        """Return the values of `network_keys` in the config of `trial`."""
        return {key: _get_config_value(trial, key) for key in self.network_keys}

    def find_best_within_cost(self, reference: Trial, metric: str) -> Trial:
        """Return the best trial by `metric` that has the network of `reference`, and trained on no more pixels."""
        max_pixels = _MAX_EQUAL_RATIO * count_training_pixels(reference)
        candidates = (
            trial
            for trial in self.trials
            if count_training_pixels(trial) <= max_pixels
            and self.get_network_values(trial) == self.get_network_values(reference)
        )
        return max(candidates, key=lambda trial: trial.get_score(metric))


def compare_costs(trials: Sequence[Trial]) -> CostComparison | None:
    """Compare the costs of the complete `trials`. Returns None if their costs are equal."""
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        return None
    pixel_keys = []
    if _compute_max_min_ratio([count_training_pixels(trial) for trial in complete]) > _MAX_EQUAL_RATIO:
        for keys, count in ((_IMAGE_COUNT_KEYS, _count_training_images), (_IMAGE_AREA_KEYS, _count_image_pixels)):
            if _compute_max_min_ratio([count(trial) for trial in complete]) > math.sqrt(_MAX_EQUAL_RATIO):
                pixel_keys += _list_varied_keys(complete, keys)
    network_keys = _list_varied_keys(complete, _NETWORK_KEYS)
    return CostComparison(complete, pixel_keys, network_keys) if pixel_keys or network_keys else None


def count_training_pixels(trial: Trial) -> int:
    """Return the pixels of all the training crops that the complete `trial` processed."""
    return _count_training_images(trial) * _count_image_pixels(trial)


def _count_training_images(trial: Trial) -> int:
    """Count the images. The recorded count is preferred: the data may have fewer than `train.identities` identities."""
    config = trial.config
    batch_size = (config["train.identities"] or DEFAULT_IDENTITIES) * config["train.images"]
    return trial.progress.images or config["train.steps"] * batch_size


def _count_image_pixels(trial: Trial) -> int:
    return math.prod(trial.config["input.crop"] or trial.config["input.size"])


def _compute_max_min_ratio(counts: list[int]) -> float:
    if min(counts) == max(counts):
        return 1
    return max(counts) / min(counts) if min(counts) else math.inf


def _list_varied_keys(trials: list[Trial], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if len({str(_get_config_value(trial, key)) for trial in trials}) > 1]


def _get_config_value(trial: Trial, key: str) -> object:
    """Return the value of `key`, or its neutral value if the config lacks it, as for a method that is not used."""
    return trial.config.get(key, NEUTRAL_VALUES.get(key))
