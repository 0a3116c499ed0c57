"""The suggester of a search: the recipe, then any initial points, then the points of an Optuna sampler."""

import math
import random
from collections.abc import Iterator, Sequence

import optuna
from optuna.samplers import RandomSampler
from optuna.trial import TrialState

from reidsearch.config.keys import FlatConfig, get_effective_values
from reidsearch.config.space import MAX_GRID_POINTS, Choice, ConfigValidator, SearchSpace
from reidsearch.errors import UserError
from reidsearch.records import Trial, compute_run_key
from reidsearch.search import pruning
from reidsearch.search.samplers.distributions import from_optuna, to_distribution, to_optuna
from reidsearch.search.samplers.optuna_adapter import (
    create_sampler_study,
    get_intermediate_values,
    get_params_in_space,
    to_frozen_trial,
    to_optuna_result,
)
from reidsearch.search.samplers.prior import PriorSampler
from reidsearch.search.suggesters import TrialRequest, TrialSuggester

_MAX_SAMPLER_DRAWS = 3
_MAX_RANDOM_DRAWS = 300


class SamplingSuggester(TrialSuggester):
    """Sample a search space without ever suggesting the same configuration twice.

    If the sampler keeps proposing duplicates or invalid points, an untried grid point or a random one is used.

    Parameters
    ----------
    trials
        The recorded trials. The caller appends each suggested trial to this list.
    space
        The space, with the sampler and pruner to use.
    total
        The number of trials at which to stop, or None for no limit.
    initial_points
        Points to try after the recipe and before sampling.
    validate_config
        It raises UserError for a config that must be skipped.
    """

    def __init__(
        self,
        trials: list[Trial],
        space: SearchSpace,
        total: int | None,
        initial_points: Sequence[FlatConfig] = (),
        validate_config: ConfigValidator | None = None,
    ) -> None:
        self.trials = trials
        self.space = space
        self.total = total or math.inf
        self.initial_points = list(initial_points)
        self.validate_config = validate_config
        self.study = create_sampler_study(space, trials, space.get_params(space.build_config({})))
        self.running_trials: dict[int, optuna.Trial] = {}
        """The running trials of the sampler's study, by the number of the recorded trial."""
        self.tried_keys = {compute_run_key(space.relocate_paths(trial.config), trial.split) for trial in trials}
        self.distributions = {key: to_distribution(dimension) for key, dimension in space.search.items()}
        boundary_values = [get_effective_values(config) for config in space.build_boundary_configs()]
        self.unconditional_keys = [key for key in space.search if all(key in values for values in boundary_values)]
        training_sizes = [dimension.count for key, dimension in space.search.items() if not key.startswith("rerank.")]
        self.shares_training = len(training_sizes) < len(space.search) and math.prod(training_sizes) < math.inf
        self.random_study = optuna.create_study(sampler=RandomSampler((space.strategy.seed + len(trials)) % 2**32))
        self.untried_points: list[FlatConfig] | None = None
        """A stack of the remaining grid points, or None if the space is too large to enumerate."""
        if space.size <= MAX_GRID_POINTS:
            self.untried_points = list(space.iter_grid())[::-1]
            if space.strategy.sampler != "grid":
                random.Random(space.strategy.seed).shuffle(self.untried_points)

    def ask(self) -> TrialRequest | None:
        """Return the next trial. If the space is exhausted, lower `total` to the current count and return None."""
        if len(self.trials) >= self.total:
            return None
        if request := next(filter(None, self._iter_candidates()), None):
            self.tried_keys.add(request.key)
        else:
            self.total = len(self.trials)
        return request

    def should_prune(self, trial: Trial) -> bool:
        return not self.shares_training and pruning.should_prune(self.space.strategy, trial, self.trials)

    def tell(self, trial: Trial) -> None:
        if optuna_trial := self.running_trials.pop(trial.number, None):
            for step, score in get_intermediate_values(self.space.strategy, trial).items():
                optuna_trial.report(score, step)
            self.study.tell(optuna_trial, **to_optuna_result(self.space.strategy, trial))
        elif frozen_trial := to_frozen_trial(self.space, trial):
            self.study.add_trial(frozen_trial)

    def _create_request(self, point: FlatConfig) -> TrialRequest | None:
        """Return the request for `point`, or None if it has been tried or its values conflict."""
        try:
            config = self.space.build_config(point)
            if self.validate_config:
                self.validate_config(config)
        except UserError:
            return None
        request = TrialRequest.from_config(self.space.get_params(config), config, "validation")
        return None if request.key in self.tried_keys else request

    def _iter_candidates(self) -> Iterator[TrialRequest | None]:
        """Yield requests in order of preference, with None for an unusable point. The caller takes the first."""
        if not self.trials:
            yield self._create_request({})
        while self.initial_points:
            yield self._create_request(self.initial_points.pop(0))
        while self.untried_points and not self._create_request(self.untried_points[-1]):
            self.untried_points.pop()
        if self.untried_points == []:
            return
        if self.space.strategy.sampler != "grid":
            self._register_running_trials()
            for _ in range(_MAX_SAMPLER_DRAWS):
                optuna_trial = self.study.ask()
                if request := self._create_request(self._sample_point(optuna_trial)):
                    self.running_trials[len(self.trials)] = optuna_trial
                    yield request
                self.study.tell(optuna_trial, state=TrialState.FAIL)
        if self.untried_points:
            yield self._create_request(self.untried_points[-1])
        for _ in range(_MAX_RANDOM_DRAWS):
            yield self._create_request(self._sample_point(self.random_study.ask()))

    def _register_running_trials(self) -> None:
        """Add the running trials that the prior sampler did not propose to its study, so that it avoids them too.

        Those are the recipe, the initial points and resumed trials.
        """
        if not isinstance(self.study.sampler, PriorSampler):
            return
        for trial in self.trials:
            is_unregistered = trial.state == "running" and trial.number not in self.running_trials
            if is_unregistered and (params := get_params_in_space(self.space, trial)):
                self.study.enqueue_trial({key: to_optuna(value) for key, value in params.items()})
                self.running_trials[trial.number] = self.study.ask({key: self.distributions[key] for key in params})

    def _sample_point(self, optuna_trial: optuna.Trial) -> FlatConfig:
        """Sample a point, drawing a conditional key only once the values drawn so far make it effective."""
        point: FlatConfig = {}
        next_keys = self.unconditional_keys or list(self.space.search)
        while next_keys:
            point |= {key: self._suggest_value(optuna_trial, key) for key in next_keys}
            try:
                effective_values = get_effective_values(self.space.build_config(point))
            except UserError:
                effective_values = self.space.search
            next_keys = [key for key in self.space.search if key in effective_values and key not in point]
        return point

    def _suggest_value(self, optuna_trial: optuna.Trial, key: str) -> object:
        dimension, arguments = self.space.search[key], vars(self.distributions[key])
        if isinstance(dimension, Choice):
            return from_optuna(dimension, optuna_trial.suggest_categorical(key, **arguments))
        suggest = optuna_trial.suggest_int if dimension.integer else optuna_trial.suggest_float
        return from_optuna(dimension, suggest(key, **arguments))
