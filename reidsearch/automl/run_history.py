"""The trials of one candidate, as runs that successive halving has extended: which leads, and which to extend next."""

from collections import defaultdict
from functools import cached_property
from itertools import filterfalse

from reidsearch.analysis.bootstrap import bootstrap_identity_interval
from reidsearch.records import Trial
from reidsearch.study.automl_record import Candidate, compute_setting_key

REDUCTION_FACTOR = 3
"""Each rung has this many times the steps of the one below, and takes the best of this many runs from it."""
_MAX_EPOCHS = 100
"""Published recipes stop at about this many."""
_MIN_STEP_LIMIT = 500
_REQUIRED_LEAD = 0.5
"""To displace a longer or an earlier run, as a fraction of the 95% interval of the difference: one standard error."""
_MIN_COMPARABLE_GROWTH = 1.5
"""A run that a deadline has extended by a smaller factor differs from its parent mostly by noise."""


class RunHistory:
    """The state of `candidate` among the study's `trials`, on a training set of `image_count` images."""

    def __init__(self, candidate: Candidate, trials: list[Trial], image_count: int) -> None:
        self.candidate = candidate
        self._all_trials = [trial for trial in trials if candidate.contains_config(trial.config)]
        self.trials = [trial for trial in self._all_trials if trial.state != "pruned"]
        """A pruned trial was too slow for its time budget, and may be repeated in a longer one."""
        base = candidate.space.base
        batch_size = base["train.identities"] * base["train.images"]
        self.max_steps = max(_MIN_STEP_LIMIT, _MAX_EPOCHS * image_count // batch_size)
        self.complete = [trial for trial in self.trials if trial.state == "complete"]
        self._trials_by_setting: dict[str, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            self._trials_by_setting[compute_setting_key(trial)].append(trial)
        self._latest_numbers = {run[-1].number for run in self._trials_by_setting.values()}

    @cached_property
    def leader(self) -> Trial | None:
        """The longest complete trial, unless another leads it by `_REQUIRED_LEAD`."""
        best = None
        for trial in sorted(filterfalse(self._is_superseded, self.complete), key=lambda trial: -trial.progress.steps):
            if best is None or (
                (lead := trial.get_score(trial.metric) - best.get_score(best.metric)) > 0
                and lead > _REQUIRED_LEAD * (bootstrap_identity_interval([trial], [best], best.metric) or 0)
            ):
                best = trial
        return best

    def _is_superseded(self, trial: Trial) -> bool:
        """Return whether `trial` has a complete extension that is too short to show whether training still helps."""
        steps = trial.progress.steps
        return any(
            other.state == "complete" and steps < other.progress.steps < _MIN_COMPARABLE_GROWTH * steps
            for other in self._trials_by_setting[compute_setting_key(trial)]
        )

    @property
    def timed_trial(self) -> Trial | None:
        """The trial whose throughput predicts the refit's: the leader, or else the latest that has been timed."""
        return self.leader or next((trial for trial in self._all_trials[::-1] if trial.progress.throughput), None)

    @property
    def seconds(self) -> float:
        """The time that all runs have taken."""
        return sum(run[-1].progress.seconds for run in self._trials_by_setting.values())

    @property
    def running_count(self) -> int:
        return sum(trial.state == "running" for trial in self.trials)

    def is_extendable(self, trial: Trial) -> bool:
        """Return whether the complete `trial` is the end of its run, and has not reached the step limit."""
        return trial.number in self._latest_numbers and trial.progress.steps < self.max_steps

    def has_setting(self, setting_key: str) -> bool:
        return setting_key in self._trials_by_setting

    def find_parent(self, trial: Trial) -> Trial | None:
        """Return the complete trial that `trial` extends."""
        run = self._trials_by_setting[compute_setting_key(trial)]
        return next((other for other in run[::-1] if other.number < trial.number and other.state == "complete"), None)

    def get_next_rung_steps(self, step_count: int) -> int:
        """Return the steps of the lowest rung above `step_count`."""
        rung_steps = self.candidate.space.base["train.steps"]
        while rung_steps <= step_count:
            rung_steps *= REDUCTION_FACTOR
        return min(rung_steps, self.max_steps)

    def list_promotable(self) -> list[Trial]:
        """Return the trials to extend, in order: the leader, then the best third of each rung, from the highest."""
        trials_by_rung: dict[int, list[Trial]] = defaultdict(list)
        for trial in sorted(self.complete, key=lambda trial: (-trial.progress.steps, -trial.get_score(trial.metric))):
            trials_by_rung[trial.progress.steps].append(trial)
        promoted = [trial for rung in trials_by_rung.values() for trial in rung[: len(rung) // REDUCTION_FACTOR]]
        return [trial for trial in [*filter(None, [self.leader]), *promoted] if self.is_extendable(trial)]

    def list_retained(self) -> list[Trial]:
        """Return the complete trials whose checkpoints may still be needed: for the leader, or to extend a run."""
        extendable = sorted(filter(self.is_extendable, self.complete), key=lambda trial: -trial.get_score(trial.metric))
        best_by_rung: dict[int, list[Trial]] = defaultdict(list)
        for trial in extendable:
            best_by_rung[trial.progress.steps].append(trial)
        parents = [self.find_parent(trial) for trial in self.trials if trial.state == "running"]
        best = [trial for rung in best_by_rung.values() for trial in rung[: REDUCTION_FACTOR - 1]]
        return [*filter(None, [self.leader, *parents]), *self.list_promotable(), *best]
