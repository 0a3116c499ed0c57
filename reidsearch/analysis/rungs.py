"""The evaluation points of a search, and the correlation of their scores with the final scores."""

import bisect
import statistics
from dataclasses import dataclass
from functools import cached_property

from reidsearch.config.space import Strategy
from reidsearch.records import Trial

MIN_COMPLETE_TRIALS = 4
MIN_PREDICTIVE_CORRELATION = 0.7
"""The rank correlation with the final scores from which a rung counts as predictive."""


@dataclass(frozen=True)
class Rung:
    """One of the `strategy.evaluations` points of training at which the `trials` are evaluated."""

    strategy: Strategy
    trials: list[Trial]
    number: int
    """The index of the evaluation, counted from 1."""

    @property
    def is_last(self) -> bool:
        """Whether this is the final evaluation."""
        return self.number == self.strategy.evaluations

    @property
    def step_fraction(self) -> float:
        """The fraction of a trial's steps that precede this rung."""
        return self.number / self.strategy.evaluations

    def get_score(self, trial: Trial) -> float | None:
        """Return the score of `trial` at this rung, or None if it was not measured.

        A trial that only re-ranks another trial's embeddings has a score at the last rung only.
        """
        history = trial.progress.history
        if trial.state == "complete" and self.is_last:
            return trial.get_score(self.strategy.metric)
        if len(history) < self.number or (trial.state == "complete" and len(history) != self.strategy.evaluations):
            return None
        return history[self.number - 1][1][self.strategy.metric]

    @cached_property
    def scored_trials(self) -> list[tuple[Trial, float]]:
        """The trials that were evaluated at this rung, with their scores, except those that diverged or failed."""
        valid_trials = (trial for trial in self.trials if trial.state not in ("diverged", "failed"))
        return [(trial, score) for trial in valid_trials if (score := self.get_score(trial)) is not None]

    @cached_property
    def score_pairs(self) -> list[tuple[float, float]]:
        """For each complete trial, its score at this rung and its final score."""
        metric = self.strategy.metric
        return [(score, trial.get_score(metric)) for trial, score in self.scored_trials if trial.state == "complete"]

    @cached_property
    def correlation(self) -> float | None:
        """Spearman's correlation with the final scores. None with too few complete trials, or with constant scores."""
        if len(self.score_pairs) < MIN_COMPLETE_TRIALS:
            return None
        try:
            return statistics.correlation(*map(_compute_ranks, zip(*self.score_pairs, strict=True)))
        except statistics.StatisticsError:
            return None

    @property
    def is_predictive(self) -> bool:
        """Whether the order of the scores at this rung predicts that of the final scores."""
        return self.is_last or (self.correlation is not None and self.correlation >= MIN_PREDICTIVE_CORRELATION)


def list_rungs(strategy: Strategy, trials: list[Trial]) -> list[Rung]:
    """Return every rung of `strategy` over `trials`, in the order of training."""
    return [Rung(strategy, trials, number) for number in range(1, strategy.evaluations + 1)]


def _compute_ranks(values: tuple[float, ...]) -> list[float]:
    """Return the rank of each of the `values`. Ties get their mean rank."""
    ordered = sorted(values)
    return [(bisect.bisect_left(ordered, value) + bisect.bisect_right(ordered, value)) / 2 for value in values]
