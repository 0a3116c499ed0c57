"""Bayesian optimisation with a prior over the optimum whose weight decays with the trial count, as in πBO."""

import math
import statistics
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from reidsearch.search.samplers.encoding import Encoding
from reidsearch.search.samplers.gaussian_process import (
    GaussianProcess,
    compute_log_expected_improvement,
    compute_squared_distances,
)

_PRIOR_STD = 0.25
"""The prior's standard deviation, as a fraction of each range."""
_PRIOR_STRENGTH = 0.3
"""πBO's β: expected improvement is weighted by the prior to the power β / trial count."""
_PRUNED_SCORE_VARIANCE = 0.1
"""The variance of a pruned trial's estimated final score, relative to the variance of all scores."""
_LOCAL_STDS = (0.05, 0.1, 0.2, 0.4)
"""The standard deviations of candidates around the best trial, as fractions of each range."""
_PRIOR_CANDIDATE_COUNT = 100
_LOCAL_CANDIDATE_COUNT = 400
_UNIFORM_CANDIDATE_COUNT = 40
_MIN_DISTANCE_SCORED, _MIN_DISTANCE_UNSCORED = 0.005, 0.1
"""The minimum distances to trials with and without a score, as fractions of a range."""
_MAX_SCORED_POINTS, _MAX_PENDING_POINTS = 200, 128
"""Limits on the Gaussian process's inputs, since its cost is cubic in their number."""
_PRIOR_HALF_LIFE = 20
"""While there are too few scores to model, half of the samples ignore the prior after this many trials."""


class PriorSampler(BaseSampler):
    """A Gaussian process sampler with a prior around `prior_mode`, for a study that maximises one score.

    The first trial is `prior_mode`, or the valid point nearest to it. A key that `prior_mode` lacks has a uniform
    prior. A pruned trial counts with a final score extrapolated from its intermediate values, or as the worst trial if
    it has none. Each sample is a deterministic function of `seed` and the study's trials.
    """

    def __init__(self, prior_mode: dict[str, Any], seed: int) -> None:
        self.prior_mode, self.seed = prior_mode, seed

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Return every distribution seen so far. Optuna uses a sampled value only if the trial suggests its key."""
        distributions: dict[str, BaseDistribution] = {}
        for other in study.get_trials(deepcopy=False):
            distributions |= other.distributions
        return {key: distributions[key] for key in sorted(distributions) if not distributions[key].single()}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Sample all keys of `search_space` jointly, given the study's other trials."""
        other_trials = [
            other for other in study.get_trials(deepcopy=False) if other.params and other.number != trial.number
        ]
        if not search_space or not other_trials:
            return {}
        encoding = Encoding(search_space)
        rng = np.random.default_rng([self.seed, trial.number])
        return encoding.decode_point(_Proposal(encoding, self.prior_mode, other_trials, rng).select_point())

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Sample a key that no earlier trial has from the prior alone."""
        encoding = Encoding({param_name: param_distribution})
        rng = np.random.default_rng([self.seed, trial.number, zlib.crc32(param_name.encode())])
        [prior_mode] = encoding.encode_params([self.prior_mode])
        [point] = _sample_around(
            prior_mode, np.full(1, _PRIOR_STD if trial.number else 0), encoding.is_categorical, rng
        )
        return encoding.decode_point(point)[param_name]


class _Proposal:
    """The selection of one point given `trials`. A key that a trial lacks is imputed with the prior's mode."""

    def __init__(
        self, encoding: Encoding, prior_mode: dict[str, Any], trials: list[FrozenTrial], rng: np.random.Generator
    ) -> None:
        self.encoding, self.rng = encoding, rng
        [self.prior_mode] = encoding.encode_params([prior_mode])
        self.observed_points = encoding.encode_params([trial.params for trial in trials])
        self.points = self._impute_missing(self.observed_points, np.isnan(self.observed_points))
        self.scores = estimate_final_scores(trials)
        self.is_estimated = np.array([trial.state == TrialState.PRUNED for trial in trials]) & np.isfinite(self.scores)
        self.is_unscored = np.isnan(self.scores)
        """A mask of the trials that are running or have failed."""

    def select_point(self) -> np.ndarray:
        """Return the eligible candidate with the highest acquisition value, or a prior sample before two scores."""
        can_fit_model = np.count_nonzero(~self.is_unscored) >= 2
        candidates = self.encoding.snap_points(self._sample_candidates() if can_fit_model else self._sample_prior())
        effective_candidates = self._impute_missing(
            candidates, self.encoding.mask_inactive(candidates, self.observed_points)
        )
        is_eligible = self._mask_separated(effective_candidates)
        return candidates[is_eligible][
            self._compute_acquisition(effective_candidates[is_eligible]).argmax() if can_fit_model else 0
        ]

    def _impute_missing(self, points: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
        return np.where(is_missing, np.nan_to_num(self.prior_mode, nan=0.5), points)

    def _sample_prior(self) -> np.ndarray:
        """Sample a mixture of the prior and the uniform distribution, whose weight grows with the trial count."""
        prior_samples = _sample_around(
            self.prior_mode, np.full(_PRIOR_CANDIDATE_COUNT, _PRIOR_STD), self.encoding.is_categorical, self.rng
        )
        uses_prior = self.rng.random((_PRIOR_CANDIDATE_COUNT, 1)) < _PRIOR_HALF_LIFE / (
            _PRIOR_HALF_LIFE + len(self.points)
        )
        return np.where(uses_prior, prior_samples, self.rng.random(prior_samples.shape))

    def _sample_candidates(self) -> np.ndarray:
        """Sample candidates from the prior, around the best trial, and uniformly.

        Those around the best trial perturb a random subset of the keys, and keep its other values.
        """
        rng, is_categorical = self.rng, self.encoding.is_categorical
        best_point = self.points[np.nanargmax(self.scores)]
        local_samples = _sample_around(best_point, rng.choice(_LOCAL_STDS, _LOCAL_CANDIDATE_COUNT), is_categorical, rng)
        is_perturbed = rng.random(local_samples.shape) < rng.uniform(0.2, 1, (_LOCAL_CANDIDATE_COUNT, 1))
        prior_samples = _sample_around(
            self.prior_mode, np.full(_PRIOR_CANDIDATE_COUNT, _PRIOR_STD), is_categorical, rng
        )
        return np.vstack(
            [
                prior_samples,
                np.where(is_perturbed, local_samples, best_point),
                rng.random((_UNIFORM_CANDIDATE_COUNT, len(best_point))),
            ]
        )

    def _mask_separated(self, candidates: np.ndarray) -> np.ndarray:
        """Return a mask of the `candidates` that keep the minimum distance from every trial.

        In a crowded space, half the clearance of the most distant candidate is enough.
        """
        min_distances = np.where(self.is_unscored, _MIN_DISTANCE_UNSCORED, _MIN_DISTANCE_SCORED)
        squared_distances = compute_squared_distances(candidates, self.points, self.encoding.is_categorical)
        clearances = np.sqrt((squared_distances / min_distances**2).min(1))
        return clearances >= min(1, clearances.max() / 2)

    def _compute_acquisition(self, candidates: np.ndarray) -> np.ndarray:
        """Return the logarithm of the prior-weighted expected improvement of `candidates`."""
        rows, is_categorical = self._select_model_rows(), self.encoding.is_categorical
        scores = _standardize_scores(self.scores[rows])
        model = GaussianProcess(
            self.points[rows], scores, _PRUNED_SCORE_VARIANCE * self.is_estimated[rows], is_categorical
        )
        best_mean = model.predict(model.points)[0].max()
        if self.is_unscored.any():
            model.add_pending_points(self.points[self.is_unscored][-_MAX_PENDING_POINTS:], max_score=best_mean)
        has_prior = ~np.isnan(self.prior_mode)
        squared_distances = compute_squared_distances(
            candidates[:, has_prior], self.prior_mode[None, has_prior], is_categorical[has_prior]
        )
        log_prior = -squared_distances / (2 * _PRIOR_STD**2)
        log_improvement = compute_log_expected_improvement(*model.predict(candidates), best_mean)
        return log_improvement + _PRIOR_STRENGTH / len(self.points) * log_prior[:, 0]

    def _select_model_rows(self) -> np.ndarray:
        """Return the shuffled indices of the scored trials. Over the limit, keep the best and a sample of the rest."""
        scored_rows = np.flatnonzero(~self.is_unscored)
        ranked_rows = scored_rows[np.argsort(-self.scores[scored_rows], kind="stable")]
        best_rows, other_rows = np.split(ranked_rows, [_MAX_SCORED_POINTS // 2])
        return self.rng.permutation(np.append(best_rows, self.rng.permutation(other_rows))[:_MAX_SCORED_POINTS])


def estimate_final_scores(trials: list[FrozenTrial]) -> np.ndarray:
    """Return the final score of each of `trials`, with NaN for one that is running or has failed.

    A pruned trial gets its last score plus the complete trials' median gain from that step, capped at the best score.
    Without a finite intermediate value it gets -inf.
    """
    final_scores = [trial.value if trial.state == TrialState.COMPLETE else None for trial in trials]
    gains = defaultdict(list)
    for trial, final in zip(trials, final_scores, strict=True):
        for step, early in trial.intermediate_values.items():
            if final is not None and math.isfinite(final - early):
                gains[step].append(final - early)
    median_gains = {step: statistics.median(step_gains) for step, step_gains in gains.items()}
    max_score = max((final for final in final_scores if final is not None), default=math.inf)

    def extrapolate_score(trial: FrozenTrial) -> float:
        if (step := trial.last_step) is None or not math.isfinite(last_score := trial.intermediate_values[step]):
            return -math.inf
        return min(last_score + median_gains.get(step, 0), max_score)

    pairs = zip(trials, final_scores, strict=True)
    return np.array(
        [extrapolate_score(trial) if trial.state == TrialState.PRUNED else final for trial, final in pairs], float
    )


def _standardize_scores(scores: np.ndarray) -> np.ndarray:
    """Warp `scores` logarithmically in their gap to the best, then scale them to mean 0 and variance 1.

    The warp keeps an outlying low score from hiding the small differences between good ones.
    """
    is_finite = np.isfinite(scores)
    gaps = scores.max(where=is_finite, initial=-math.inf) - scores[is_finite]
    warped = np.zeros(len(scores))
    if gaps.any():
        warped[is_finite] = -np.log1p(gaps / (np.median(gaps) or gaps.max()))
    warped[~is_finite] = warped.min() - 0.5
    return (warped - warped.mean()) / (warped.std() or 1)


def _sample_around(
    centre: np.ndarray, stds: np.ndarray, is_categorical: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return one normal sample around `centre` [keys] for each of `stds`, clipped to the unit cube.

    A categorical key is resampled uniformly with probability 2 × std, and a key whose centre is NaN always is.
    """
    shape = len(stds), len(centre)
    stds = stds[:, None]
    perturbed = np.where(is_categorical, centre, centre + stds * rng.normal(size=shape)).clip(0, 1)
    is_resampled = np.isnan(centre) | (is_categorical & (rng.random(shape) < 2 * stds))
    return np.where(is_resampled, rng.random(shape), perturbed)
