"""A smooth model of the score as a function of numeric parameters, for contour plots."""

import math

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from reidsearch.analysis.parameter_importance import collect_scores
from reidsearch.analysis.rungs import Rung
from reidsearch.config.space import Range

_MAX_TRIALS = 120


class ResponseSurface:
    """A Gaussian process that is fitted to the scores at `rung`, over `ranges` scaled to the unit cube.

    Every trial at `rung` must have a value for each key of `ranges`. A large study is subsampled evenly.
    """

    def __init__(self, ranges: dict[str, Range], rung: Rung) -> None:
        scored_trials = collect_scores(rung)
        scored_trials = scored_trials[:: math.ceil(len(scored_trials) / _MAX_TRIALS)]
        trials = [trial for trial, _ in scored_trials]
        self.keys = list(ranges)
        self.positions = np.array([[ranges[key].to_position(trial.params[key]) for key in ranges] for trial in trials])
        self.trial_numbers = [trial.number for trial in trials]
        self.scores = np.array([score for _, score in scored_trials])
        kernel = ConstantKernel() * Matern(np.ones(len(ranges)), (0.15, 20), nu=2.5) + WhiteKernel(0.05, (0.005, 1))
        self.model = GaussianProcessRegressor(kernel, normalize_y=True).fit(self.positions, self.scores)

    def predict_grid(self, x_key: str, y_key: str, size: int = 30) -> np.ndarray:
        """Predict the score on a `size` × `size` grid over `x_key` and `y_key`, indexed [y, x].

        The other parameters have the best trial's values. Predictions are clipped to the range of the measured scores.
        """
        positions = np.tile(self.positions[self.scores.argmax()], (size * size, 1))
        x_grid, y_grid = np.meshgrid(*[np.linspace(0, 1, size)] * 2)
        positions[:, self.keys.index(x_key)] = x_grid.ravel()
        positions[:, self.keys.index(y_key)] = y_grid.ravel()
        return self.model.predict(positions).clip(self.scores.min(), self.scores.max()).reshape(size, size)
