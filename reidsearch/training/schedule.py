"""Learning-rate schedules."""

import math

from reidsearch.config.schema import TrainConfig

_ONE_CYCLE_WARMUP_FRACTION = 0.3
_ONE_CYCLE_INITIAL_FACTOR = 0.04
_NOMINAL_WARMUP_COUNT = 6


def get_learning_rate(train: TrainConfig, step: int) -> float:
    """Return the learning rate at the zero-based `step` of the schedule that `train` describes."""
    if train.schedule == "averaged":
        return train.lr * min(1, (step + 1) / train.warmup_steps)
    progress = step / max(1, train.steps)
    if train.schedule == "onecycle":
        warmup = _ONE_CYCLE_WARMUP_FRACTION
        if progress < warmup:
            return train.lr * (1 - (1 - _ONE_CYCLE_INITIAL_FACTOR) * _compute_cosine_decay(progress / warmup))
        return train.lr * _compute_cosine_decay((progress - warmup) / (1 - warmup))
    if progress < train.warmup:
        return train.lr * (train.warmup_from + (1 - train.warmup_from) * progress / train.warmup)
    decay_progress = (progress - train.warmup) / (1 - train.warmup)
    milestone_count = sum(progress >= milestone for milestone in train.milestones)
    factors = {
        "cosine": _compute_cosine_decay(decay_progress),
        "linear": 1 - decay_progress,
        "constant": 1,
        "step": train.decay**milestone_count,
    }
    return train.lr * factors[train.schedule]


def get_planned_steps(train: TrainConfig) -> int:
    """Return the run length that initialisation is sized for. In the averaged schedule, it is not `train.steps`."""
    return _NOMINAL_WARMUP_COUNT * train.warmup_steps if train.schedule == "averaged" else max(1, train.steps)


def _compute_cosine_decay(progress: float) -> float:
    """Return a factor that falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2
