"""A small Gaussian process on the unit cube. Optuna's imports torch, which the sampler avoids."""

import math

import numpy as np
from scipy import linalg, optimize, special
from scipy.spatial import distance

# Log-normal priors on the kernel's hyperparameters, which a few trials cannot determine.
_LENGTH_SCALE_MEDIAN, _LENGTH_SCALE_SIGMA = 1.0, 0.7
_NOISE_MEDIAN, _NOISE_SIGMA = 0.02, 1.0
_SIGNAL_MEDIAN, _SIGNAL_SIGMA = 1.0, 0.7
_MAX_FIT_EVALUATIONS = 15
_MAX_FIT_POINTS = 60


class GaussianProcess:
    """Regression with a Matérn 5/2 kernel that has one length scale for each key.

    The hyperparameters are the MAP estimate on the first `_MAX_FIT_POINTS` points.

    Parameters
    ----------
    points
        The observed inputs [points, keys].
    scores
        Their scores [points], standardised to a variance near 1.
    extra_variances
        The variance of each score [points], in addition to the fitted noise.
    is_categorical
        A boolean mask [keys] of the keys whose values are compared only for equality.
    """

    def __init__(
        self, points: np.ndarray, scores: np.ndarray, extra_variances: np.ndarray, is_categorical: np.ndarray
    ) -> None:
        self.points = points
        self.scores = scores
        self.extra_variances = extra_variances
        self.is_categorical = is_categorical
        key_count = len(is_categorical)
        log_medians = np.log([*[_LENGTH_SCALE_MEDIAN] * key_count, _SIGNAL_MEDIAN, _NOISE_MEDIAN])
        sigmas = np.array([*[_LENGTH_SCALE_SIGMA] * key_count, _SIGNAL_SIGMA, _NOISE_SIGMA])
        squared_differences = _compute_squared_differences(points[:_MAX_FIT_POINTS], is_categorical)

        def compute_loss(z_scores: np.ndarray) -> tuple[float, np.ndarray]:
            nll, gradient = self._compute_nll(np.exp(log_medians + sigmas * z_scores), squared_differences)
            return nll + z_scores @ z_scores / 2, gradient * sigmas + z_scores

        bounds = optimize.Bounds(-4, 4)
        options = {"maxfun": _MAX_FIT_EVALUATIONS, "ftol": 1e-3}
        result = optimize.minimize(
            compute_loss, np.zeros(key_count + 2), jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        hyperparameters = np.exp(log_medians + sigmas * result.x)
        self.length_scales = hyperparameters[:-2]
        self.signal_variance, self.noise_variance = hyperparameters[-2:]

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior mean and standard deviation of the noise-free score at `points` [points, keys]."""
        covariance = self._compute_kernel(self.points, self.points) + np.diag(
            self.noise_variance + self.extra_variances
        )
        right_hand_sides = np.column_stack([self.scores, self._compute_kernel(self.points, points)])
        whitened = linalg.solve_triangular(
            np.linalg.cholesky(covariance), right_hand_sides, lower=True, check_finite=False
        )
        scores, cross_covariance = whitened[:, 0], whitened[:, 1:]
        return scores @ cross_covariance, np.sqrt(
            np.maximum(self.signal_variance - np.square(cross_covariance).sum(0), 1e-12)
        )

    def add_pending_points(self, points: np.ndarray, max_score: float) -> None:
        """Condition on the predicted means at `points`, capped at `max_score` (the kriging believer heuristic).

        This removes most of the variance around them, and with it the expected improvement.
        """
        imputed_scores = np.minimum(self.predict(points)[0], max_score)
        self.points = np.vstack([self.points, points])
        self.scores = np.append(self.scores, imputed_scores)
        self.extra_variances = np.append(self.extra_variances, np.zeros(len(points)))

    def _compute_kernel(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        squared_distances = compute_squared_distances(rows, columns, self.is_categorical, self.length_scales)
        return self.signal_variance * _compute_matern(np.sqrt(5 * squared_distances))

    def _compute_nll(self, hyperparameters: np.ndarray, squared_differences: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log likelihood, and its gradient with respect to the log `hyperparameters`."""
        weights = hyperparameters[:-2] ** -2
        signal_variance, noise_variance = hyperparameters[-2:]
        scaled_distances = np.sqrt(5 * squared_differences @ weights)
        kernel = signal_variance * _compute_matern(scaled_distances)
        scores = self.scores[:_MAX_FIT_POINTS]
        covariance = kernel + np.diag(noise_variance + self.extra_variances[:_MAX_FIT_POINTS])
        inverse = np.linalg.inv(covariance)
        alpha = inverse @ scores
        covariance_gradient = (inverse - np.outer(alpha, alpha)) / 2
        length_scale_gradient = weights * np.tensordot(
            covariance_gradient * signal_variance * 5 / 3 * (1 + scaled_distances) * np.exp(-scaled_distances),
            squared_differences,
        )
        nll = (scores @ alpha + np.linalg.slogdet(covariance)[1]) / 2
        return nll, np.append(
            length_scale_gradient, [(covariance_gradient * kernel).sum(), noise_variance * covariance_gradient.trace()]
        )


def _compute_squared_differences(points: np.ndarray, is_categorical: np.ndarray) -> np.ndarray:
    """Return each key's term of the unscaled squared distances between `points`, as [points, points, keys]."""
    squared_differences = np.square(points[:, None] - points)
    squared_differences[..., is_categorical] = (squared_differences[..., is_categorical] > 0) / 4
    return squared_differences


def compute_squared_distances(
    rows: np.ndarray, columns: np.ndarray, is_categorical: np.ndarray, length_scales: np.ndarray | float = 1
) -> np.ndarray:
    """Return the squared distances [n, m] from `rows` [n, keys] to `columns` [m, keys], in units of `length_scales`.

    On the keys marked by `is_categorical`, two different choices are half a range apart.
    """
    rows, columns = rows / length_scales, columns / length_scales
    length_scales = np.broadcast_to(length_scales, is_categorical.shape)
    squared_distances = distance.cdist(rows[:, ~is_categorical], columns[:, ~is_categorical], "sqeuclidean")
    for axis in np.flatnonzero(is_categorical):
        squared_distances += (rows[:, axis, None] != columns[:, axis]) / (4 * length_scales[axis] ** 2)
    return squared_distances


def compute_log_expected_improvement(mean: np.ndarray, std: np.ndarray, best_score: float) -> np.ndarray:
    """Return the log expected improvement over `best_score` of normal predictions with `mean` and `std`."""
    z = np.clip((mean - best_score) / std, -30, 30)
    return np.log(std * (z * special.ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi)))


def _compute_matern(scaled_distances: np.ndarray) -> np.ndarray:
    """Return the Matérn 5/2 correlation at `scaled_distances`, which include the factor √5."""
    return (1 + scaled_distances + scaled_distances**2 / 3) * np.exp(-scaled_distances)
