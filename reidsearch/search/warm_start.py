"""Initial points for a search, from the best trials of an earlier one."""

from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import Range, SearchSpace
from reidsearch.errors import UserError
from reidsearch.study.best_trial import rank_trials, select_best_trial
from reidsearch.study.directory import StudyDirectory
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

MAX_INITIAL_POINTS = 5


def select_initial_points(directory: StudyDirectory, space: SearchSpace, trial_count: int | None) -> list[FlatConfig]:
    """Return the best configurations of the search in `directory`, as points of `space` without their scores.

    There are at most `MAX_INITIAL_POINTS`, and at most half of the new search's `trial_count`.
    Raise UserError if `directory` holds a sweep, or searched none of the keys of `space`.
    """
    metadata, earlier_trials = directory.load_metadata(), directory.load_trials()
    if not metadata.space:
        raise UserError(f"--from requires a search, but {directory.path} is a sweep.")
    if not metadata.space.search.keys() & space.search.keys():
        raise UserError(
            f"--from {directory.path} searched none of this space's keys, so it provides no initial points."
        )
    winner, _ = select_best_trial(metadata, earlier_trials)
    best_trials = [winner, *(trial for trial in rank_trials(earlier_trials, metadata.metric) if trial is not winner)]
    best_trials = best_trials[
        : min(MAX_INITIAL_POINTS, max(1, trial_count // 2)) if trial_count else MAX_INITIAL_POINTS
    ]
    numbers = ", ".join(str(trial.number) for trial in best_trials)
    logger.info(
        f"Starting from the values of {metadata.name}'s best trials ({numbers}). They are retrained and rescored."
    )
    if ignored_keys := [key for key in metadata.space.search if key not in space.search]:
        logger.info(f"Ignoring the keys that this space does not search: {', '.join(ignored_keys)}.")
    return [_clamp_to_space(space, trial.params) for trial in best_trials]


def _clamp_to_space(space: SearchSpace, params: FlatConfig) -> FlatConfig:
    """Return `params` with numbers clamped to their ranges, dropping the keys and choices that `space` lacks."""
    point = {}
    for key, dimension in space.search.items():
        if key in params and dimension.contains_value(params[key]):
            point[key] = params[key]
        elif isinstance(dimension, Range) and params.get(key) is not None:
            point[key] = dimension.clamp_value(params[key])
    return point
