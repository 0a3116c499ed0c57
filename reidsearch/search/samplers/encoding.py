"""Encoding of Optuna parameters as points of the unit cube, with each range on its linear or logarithmic scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution


class NumericAxis:
    """Map the values of a numeric `distribution` to positions in [0, 1]."""

    def __init__(self, distribution: FloatDistribution | IntDistribution) -> None:
        self.distribution = distribution
        self.low, self.high = self._apply_scale(np.array([distribution.low, distribution.high], float))

    def encode_values(self, values: Sequence[Any]) -> np.ndarray:
        """Return the positions of `values`. One outside the range is clipped, and a non-number becomes NaN."""
        numbers = np.array([value if isinstance(value, int | float) else np.nan for value in values], float)
        return self._to_positions(numbers)

    def snap_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return the nearest `positions` that correspond to valid values."""
        return self._to_positions(self._to_values(positions))

    def decode_position(self, position: float) -> float:
        """Return the valid value that is nearest to `position`."""
        value = float(self._to_values(np.array(position)))
        return round(value) if isinstance(self.distribution, IntDistribution) else value

    def _apply_scale(self, values: np.ndarray) -> np.ndarray:
        return np.log(values) if self.distribution.log else values

    def _to_positions(self, values: np.ndarray) -> np.ndarray:
        clipped = values.clip(self.distribution.low, self.distribution.high)
        return (self._apply_scale(clipped) - self.low) / (self.high - self.low)

    def _to_values(self, positions: np.ndarray) -> np.ndarray:
        low, high, step = self.distribution.low, self.distribution.high, self.distribution.step
        values = self.low + positions * (self.high - self.low)
        if self.distribution.log:
            values = np.exp(values)
        if step:
            values = low + step * np.round((values - low) / step)
        return np.where(positions <= 0, low, np.where(positions >= 1, high, np.clip(values, low, high)))


class CategoricalAxis:
    """Map the choices of a `distribution` to the centres of equal intervals of [0, 1]."""

    def __init__(self, distribution: CategoricalDistribution) -> None:
        self.choices = distribution.choices

    def encode_values(self, values: Sequence[Any]) -> np.ndarray:
        """Return the positions of `values`, with NaN for one that is not a choice."""
        indices = [self.choices.index(value) if value in self.choices else np.nan for value in values]
        return (np.array(indices, float) + 0.5) / len(self.choices)

    def snap_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return the centres of the intervals that contain `positions`."""
        return (self._to_indices(positions) + 0.5) / len(self.choices)

    def decode_position(self, position: float) -> Any:
        """Return the choice whose interval contains `position`."""
        return self.choices[int(self._to_indices(np.array(position)))]

    def _to_indices(self, positions: np.ndarray) -> np.ndarray:
        return np.floor(positions * len(self.choices)).clip(0, len(self.choices) - 1)


class Encoding:
    """Map parameter dictionaries to points of the unit cube, which has one axis for each of `distributions`."""

    def __init__(self, distributions: dict[str, BaseDistribution]) -> None:
        self.axes = {key: _create_axis(distribution) for key, distribution in distributions.items()}
        self.is_categorical = np.array([isinstance(axis, CategoricalAxis) for axis in self.axes.values()])

    def encode_params(self, params: Sequence[dict[str, Any]]) -> np.ndarray:
        """Return `params` as an array [points, keys], with NaN where a point lacks a key."""
        return np.column_stack(
            [axis.encode_values([point.get(key, ...) for point in params]) for key, axis in self.axes.items()]
        )

    def snap_points(self, points: np.ndarray) -> np.ndarray:
        """Return the valid points that are nearest to `points` [points, keys]."""
        return np.column_stack(
            [axis.snap_positions(column) for axis, column in zip(self.axes.values(), points.T, strict=True)]
        )

    def decode_point(self, point: np.ndarray) -> dict[str, Any]:
        """Return the parameters of `point` [keys]."""
        return {
            key: axis.decode_position(position) for (key, axis), position in zip(self.axes.items(), point, strict=True)
        }

    def mask_inactive(self, points: np.ndarray, observed_points: np.ndarray) -> np.ndarray:
        """Return a boolean mask [points, keys] of the conditional keys that are inactive in `points`.

        A key is inactive under a choice if that choice's key determines its absence in all `observed_points`.
        """
        is_inactive = np.zeros(points.shape, bool)
        is_missing = np.isnan(observed_points)
        for column in np.flatnonzero(is_missing.any(0)):
            for parent_column in np.flatnonzero(self.is_categorical):
                disabling_choices = observed_points[is_missing[:, column], parent_column]
                enabling_choices = observed_points[~is_missing[:, column], parent_column]
                if not np.isin(disabling_choices, enabling_choices).any():
                    is_inactive[:, column] |= np.isin(points[:, parent_column], disabling_choices)
        return is_inactive


def _create_axis(distribution: BaseDistribution) -> NumericAxis | CategoricalAxis:
    if isinstance(distribution, CategoricalDistribution):
        return CategoricalAxis(distribution)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return NumericAxis(distribution)
