"""Optuna samplers configured for a few dozen expensive trials, and the conversion of trials to Optuna's form."""

import warnings
from typing import Any, Literal

import optuna
from optuna import samplers
from optuna.exceptions import ExperimentalWarning
from optuna.trial import FrozenTrial, TrialState

from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import Range, SearchSpace, Strategy
from reidsearch.records import WORST_SCORE, Trial
from reidsearch.search.samplers.distributions import to_distribution, to_optuna
from reidsearch.search.samplers.prior import PriorSampler

_COMPLETE_ONLY_SAMPLERS = ("gp", "cmaes")
"""These samplers ignore pruned trials, so a pruned trial's last score is reported to them as final."""

_STARTUP_TRIALS = 6
_MIN_WARM_START_TRIALS = 20
_WORST_LATENCY_MS = 1e6

warnings.filterwarnings("ignore", category=ExperimentalWarning)
optuna.logging.set_verbosity(optuna.logging.ERROR)


def get_directions(strategy: Strategy) -> list[Literal["maximize", "minimize"]]:
    """Return the direction of each objective of `strategy`: the score, and the latency if that is searched."""
    return ["maximize", "minimize"] if strategy.latency else ["maximize"]


def create_sampler_study(
    space: SearchSpace, trials: list[Trial], recipe_params: FlatConfig | None = None
) -> optuna.Study:
    """Return an in-memory study with the sampler of `space`, and those finished `trials` that lie in it.

    It is rebuilt whenever a search resumes, so the space may change. `recipe_params` holds the values of trial 0 in
    the normalised form that the space's choices have.
    """
    frozen_trials = [frozen for trial in trials if (frozen := to_frozen_trial(space, trial))]
    sampler = _create_sampler(space, space.base | (recipe_params or {}), frozen_trials, len(trials))
    study = optuna.create_study(sampler=sampler, directions=get_directions(space.strategy))
    study.add_trials(frozen_trials)
    if space.strategy.sampler == "qmc" and frozen_trials:  # fast-forward the sequence to its earlier position
        for _ in trials[1:]:
            study.tell(study.ask(frozen_trials[0].distributions), state=TrialState.FAIL)
    return study


def _create_sampler(
    space: SearchSpace, prior_mode: FlatConfig, frozen_trials: list[FrozenTrial], trial_count: int
) -> samplers.BaseSampler:
    """Create the strategy's sampler. Optuna's are reseeded by `trial_count`, or a resumed study would repeat itself."""
    seed = (space.strategy.seed * 1_000_003 + trial_count) % 2**32
    random_sampler = samplers.RandomSampler(seed)
    match space.strategy.sampler:
        case "prior" if not space.strategy.latency:
            return PriorSampler({key: to_optuna(prior_mode.get(key)) for key in space.search}, space.strategy.seed)
        case "prior" | "tpe":
            return samplers.TPESampler(seed=seed, n_startup_trials=_STARTUP_TRIALS, multivariate=True, group=True)
        case "gp":
            return samplers.GPSampler(seed=seed, n_startup_trials=_STARTUP_TRIALS, independent_sampler=random_sampler)
        case "cmaes":
            source_trials = _build_source_trials(space, frozen_trials)
            return samplers.CmaEsSampler(seed=seed, independent_sampler=random_sampler, source_trials=source_trials)
        case "qmc":
            return samplers.QMCSampler(seed=space.strategy.seed, scramble=True, independent_sampler=random_sampler)
    return random_sampler


def _build_source_trials(space: SearchSpace, frozen_trials: list[FrozenTrial]) -> list[FrozenTrial] | None:
    """Return the trials from which CMA-ES warm-starts, reduced to the ranges they all share, or None if too few."""
    if len(frozen_trials) < _MIN_WARM_START_TRIALS:
        return None
    shared_space = optuna.search_space.intersection_search_space(frozen_trials)
    ranges = {
        key: distribution
        for key, distribution in shared_space.items()
        if isinstance(space.search[key], Range) and not distribution.single()
    }
    return [
        optuna.create_trial(params={key: trial.params[key] for key in ranges}, distributions=ranges, value=trial.value)
        for trial in frozen_trials
    ]


def to_optuna_result(strategy: Strategy, trial: Trial) -> dict[str, Any]:
    """Return the `state` and `values` to tell Optuna for a finished `trial`, given the sampler of `strategy`.

    Divergence ranks below every other result: TPE puts a pruned trial without a score last. Samplers ignore FAIL, so
    that state is for outcomes that carry no information about the space.
    """
    if trial.state == "failed":
        return {"state": TrialState.FAIL, "values": None}
    if trial.state != "complete" and strategy.sampler not in _COMPLETE_ONLY_SAMPLERS and not strategy.latency:
        return {"state": TrialState.PRUNED, "values": None}
    if trial.state == "diverged":
        values = [WORST_SCORE, _WORST_LATENCY_MS]
    else:
        values = [trial.get_score(strategy.metric), trial.progress.latency or _WORST_LATENCY_MS]
    return {"state": TrialState.COMPLETE, "values": values[: len(get_directions(strategy))]}


def get_intermediate_values(strategy: Strategy, trial: Trial) -> dict[int, float]:
    """Return the scores of `trial` by evaluation number, from 1, or none if the sampler cannot use them.

    They rank a pruned trial, and those of complete trials show how much it could still have gained.
    """
    history = trial.progress.history
    has_full_history = trial.state == "complete" and len(history) == strategy.evaluations
    if strategy.latency or not (has_full_history or trial.state == "pruned"):
        return {}
    return {number: scores[strategy.metric] for number, (_, scores) in enumerate(history, 1)}


def to_frozen_trial(space: SearchSpace, trial: Trial) -> FrozenTrial | None:
    """Return `trial` as an Optuna trial of `space`, or None if it has no result or lies outside the space."""
    if trial.state in ("running", "failed") or (params := get_params_in_space(space, trial)) is None:
        return None
    return optuna.create_trial(
        params={key: to_optuna(value) for key, value in params.items()},
        distributions={key: to_distribution(space.search[key]) for key in params},
        intermediate_values=get_intermediate_values(space.strategy, trial),
        **to_optuna_result(space.strategy, trial),
    )


def get_params_in_space(space: SearchSpace, trial: Trial) -> FlatConfig | None:
    """Return the params of `trial` as a point of `space`, or None if it lies outside.

    A trial that ran before a key was searched has the recipe's value for it. If that value is out of range, it is
    clamped, since the trial is still informative about the other keys.
    """
    params = {}
    for key, dimension in space.search.items():
        if key not in trial.params:
            continue
        value = trial.params[key]
        if dimension.contains_value(value):
            params[key] = value
        elif trial.number == 0 or value != space.base[key]:
            return None
        elif isinstance(dimension, Range) and value is not None:
            params[key] = dimension.clamp_value(value)
    return params
