"""Early stopping of trials. Each decision depends only on the recorded trials, so resuming changes none."""

import math
import statistics

from reidsearch.analysis.rungs import Rung
from reidsearch.config.space import Strategy
from reidsearch.records import Trial
from reidsearch.search.extrapolation import estimate_win_probability

PRUNING_CHECK_INTERVAL = 20
"""One in this many prunable trials runs to completion, to estimate the false-prune rate."""
_MAX_WIN_PROBABILITY = 0.1
"""Times the fraction of a trial's steps that remain, this is the win probability below which it is pruned."""


def should_prune(strategy: Strategy, trial: Trial, trials: list[Trial]) -> bool:
    """Return whether to stop `trial` at its latest score, under `strategy` and given all of the study's `trials`.

    Trial 0 is never pruned. A prunable trial that is left to run gets its `spared_at` set.
    """
    if strategy.latency or trial.number == 0 or trial.spared_at is not None:
        return False
    rung = Rung(strategy, trials, len(trial.progress.history))
    if rung.is_last or not is_below_median(trial, rung):
        return False
    if estimate_win_probability(trial, rung) >= _MAX_WIN_PROBABILITY * (1 - rung.step_fraction):
        return False
    prunable_count = sum(other.state == "pruned" or other.spared_at is not None for other in trials)
    if (prunable_count + 1) % PRUNING_CHECK_INTERVAL == 0:
        trial.spared_at = trial.progress.steps
    return trial.spared_at is None


def is_below_median(trial: Trial, rung: Rung) -> bool:
    """Return whether `trial` scores below the median of its peers at `rung`, by the rule of the strategy's pruner."""
    strategy, peers = rung.strategy, rung.scored_trials
    first_rung = math.ceil(strategy.prune_after * strategy.evaluations)
    if strategy.pruner == "none" or rung.number < first_rung:
        return False
    halving_count = math.log2(rung.number / first_rung)
    if strategy.pruner == "median":
        peers = [(other, score) for other, score in peers if other.state == "complete"]
    elif not halving_count.is_integer():
        return False
    elif strategy.pruner == "hyperband":  # bracket b is first pruned at its rung b, against its trials only
        bracket_count = 1 + int(math.log2(strategy.evaluations / first_rung))
        if halving_count < trial.number % bracket_count:
            return False
        peers = [(other, score) for other, score in peers if (other.number - trial.number) % bracket_count == 0]
    trial_score = rung.get_score(trial)
    return bool(peers) and trial_score is not None and trial_score < statistics.median(score for _, score in peers)
