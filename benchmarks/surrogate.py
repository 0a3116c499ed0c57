"""Learning curves at any point of a space, fitted to recorded ones."""

import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

from benchmarks.recorded import RecordedCurves
from benchmarks.tuners import Problem, iter_initial_points
from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import Choice


class Surrogate:
    """One Gaussian process per evaluation. The noise is the correlated residuals of one recorded trial."""

    def __init__(self, recorded: RecordedCurves) -> None:
        self.space = recorded.space
        positions = [self._encode_params(params) for params in recorded.params]
        kernel = ConstantKernel() * Matern(np.ones(len(positions[0])), (0.1, 100), nu=2.5)
        errors = np.log(100 - np.array(recorded.curves))  # collapsed trials weigh less on this scale
        self.models = [
            GaussianProcessRegressor(kernel + WhiteKernel(0.02, (0.01, 1)), normalize_y=True).fit(positions, targets)
            for targets in errors.T
        ]
        self.residuals = errors - np.column_stack([model.predict(positions) for model in self.models])

    def _encode_params(self, params: FlatConfig) -> list[float]:
        """Map `params` to the unit cube, with choices one-hot encoded. A key that has no effect is at 0.5."""
        config = self.space.build_config({key: params[key] for key in params.keys() & self.space.search})
        effective_params = self.space.get_params(config)
        position: list[float] = []
        for key, dimension in self.space.search.items():
            if isinstance(dimension, Choice):
                position += [float(params[key] == value) for value in dimension.values]
            else:
                position.append(dimension.to_position(effective_params[key]) if key in effective_params else 0.5)
        return position

    def predict_final_scores(self, points: list[FlatConfig]) -> np.ndarray:
        """Return the noise-free final mAP of each of `points`."""
        return 100 - np.exp(self.models[-1].predict([self._encode_params(params) for params in points]))

    def predict_curve(self, params: FlatConfig, seed: int) -> list[float]:
        """Return a noisy learning curve. The noise depends only on `params` and `seed`, as trials share a seed."""
        position, params_text = self._encode_params(params), repr(sorted(params.items()))
        residual = np.random.default_rng([seed, zlib.crc32(params_text.encode())]).choice(self.residuals)
        return (100 - np.exp([model.predict([position])[0] for model in self.models] + residual)).tolist()

    def iter_problems(self, seeds: int) -> Iterator[tuple[str, Problem]]:
        space = self.space
        for kind, seed, initial_point in iter_initial_points(space.search, self.predict_final_scores, seeds, 0):
            yield (
                kind,
                Problem(
                    space.model_copy(update={"base": space.base | initial_point}),
                    partial(self.predict_curve, seed=seed),
                    seed,
                ),
            )
