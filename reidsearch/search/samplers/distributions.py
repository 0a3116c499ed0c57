"""Conversion between the dimensions and values of a search space and those of Optuna."""

import json
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from reidsearch.config.space import Choice, Range


def to_distribution(dimension: Range | Choice) -> BaseDistribution:
    """Return the Optuna distribution of `dimension`."""
    if isinstance(dimension, Choice):
        return CategoricalDistribution([to_optuna(value) for value in dimension.values])
    if dimension.integer:
        return IntDistribution(int(dimension.low), int(dimension.last), dimension.log, int(dimension.step or 1))
    return FloatDistribution(dimension.low, dimension.last, dimension.log, dimension.step)


def to_optuna(value: Any) -> Any:
    """Return `value` as an Optuna parameter. Choices must be scalars there, so a list becomes JSON text."""
    return json.dumps(value) if isinstance(value, list) else value


def from_optuna(dimension: Range | Choice, value: Any) -> Any:
    """Return the value of `dimension` that corresponds to the Optuna parameter `value`."""
    if isinstance(dimension, Choice):
        return next(choice for choice in dimension.values if to_optuna(choice) == value)
    return dimension.clamp_value(float(value))
