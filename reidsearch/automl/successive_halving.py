"""`auto`'s search: asynchronous successive halving, in which a promoted trial resumes from its checkpoint.

A candidate's leader is extended for as long as it leads. Other settings get the workers and the time that it leaves.
"""

import math
import time
from collections.abc import Callable, Iterator

from reidsearch.automl import stored_runs
from reidsearch.automl.request import TimeBudget
from reidsearch.automl.run_history import REDUCTION_FACTOR, RunHistory
from reidsearch.automl.time_estimates import (
    ImageCounts,
    estimate_refit_overhead,
    estimate_test_seconds,
    estimate_validation_seconds,
)
from reidsearch.config.keys import FlatConfig, get_effective_values
from reidsearch.config.space import SearchSpace
from reidsearch.records import Trial
from reidsearch.search.samplers.distributions import from_optuna, to_distribution
from reidsearch.search.samplers.optuna_adapter import create_sampler_study
from reidsearch.search.suggesters import TrialRequest, TrialSuggester
from reidsearch.study.automl_record import AutoRecord, compute_setting_key
from reidsearch.training.worker_options import WorkerOptions

_MIN_REFIT_FRACTION, _MAX_REFIT_FRACTION = 0.25, 0.5
"""Of the time that embedding the test split leaves. The refit gets less only if it will not need that much."""
_MAX_OVERHEAD_FRACTION = 0.5
"""A candidate that would spend more of the time budget on embedding images yields its workers to a faster one."""
_MAX_FIRST_ATTEMPTS = 3
"""Until a candidate has a complete trial, each attempt has a learning rate `REDUCTION_FACTOR` times lower."""
_MIN_TRIAL_SECONDS = 3
_SAMPLE_COUNT = 8
"""The number of points to draw in search of one that has not been tried."""


def list_histories(auto: AutoRecord, trials: list[Trial], counts: ImageCounts) -> list[RunHistory]:
    """Return the history in `trials` of each candidate of `auto` whose runs can be extended."""
    candidates = [candidate for candidate in auto.candidates if candidate.space.base["train.schedule"] == "averaged"]
    return [RunHistory(candidate, trials, counts.train) for candidate in candidates]


class SuccessiveHalvingSuggester(TrialSuggester):
    """Suggest trials for the candidates of `auto` until the search's part of `budget` is spent.

    `trials` is the store's list, and `space` contains all candidates. `on_result` is called with `histories` after each
    finished trial.
    """

    total, shares_training = math.inf, False

    def __init__(
        self,
        trials: list[Trial],
        auto: AutoRecord,
        space: SearchSpace,
        counts: ImageCounts,
        budget: TimeBudget,
        on_result: Callable[[list[RunHistory]], None],
    ) -> None:
        self.trials, self.auto, self.space, self.counts = trials, auto, space, counts
        self.budget, self.on_result = budget, on_result
        self._histories = list_histories(auto, trials, counts)
        self._trial_count = len(trials)

    @property
    def histories(self) -> list[RunHistory]:
        if self._trial_count != len(self.trials):
            self._histories, self._trial_count = list_histories(self.auto, self.trials, self.counts), len(self.trials)
        return self._histories

    @property
    def remaining_seconds(self) -> float:
        """The time that is left for the search. Until there is a model, it is at least half of all that is left."""
        budget, leaders = self.budget, [history.leader for history in self.histories if history.leader]
        timed_trials = filter(None, (history.timed_trial for history in self.histories if self._is_affordable(history)))
        test_seconds = max((estimate_test_seconds(trial, self.counts) for trial in timed_trials), default=0)
        refit_seconds = test_seconds + self._refit_fraction * (budget.limit - test_seconds)
        if budget.remaining_seconds <= refit_seconds and leaders:  # the leaders may have stopped improving
            leader_seconds = REDUCTION_FACTOR * sum(leader.progress.seconds for leader in leaders)
            refit_seconds = min(refit_seconds, leader_seconds + test_seconds)
        seconds = budget.remaining_seconds - refit_seconds
        return seconds if leaders or self.auto.delivered else max(seconds, budget.remaining_seconds / 2)

    @property
    def _refit_fraction(self) -> float:
        """Smaller if the refit adds few images, so that several candidates are compared near their final length."""
        held_out_fraction = self.counts.validation / (self.counts.train + self.counts.validation)
        fraction = min(max(_MIN_REFIT_FRACTION, 4 * held_out_fraction), _MAX_REFIT_FRACTION)
        return fraction if len(self.histories) > 1 else _MAX_REFIT_FRACTION

    def _estimate_overhead(self, history: RunHistory) -> float:
        """Return the seconds that the candidate of `history` needs for one validation and a refit, without steps."""
        if not (trial := history.timed_trial):
            return 0
        return estimate_validation_seconds(trial, self.counts) + estimate_refit_overhead(trial, self.counts)

    def _is_affordable(self, history: RunHistory) -> bool:
        """Return whether the overhead of `history` fits in the time budget, or no usable candidate has a lower one."""
        usable = [other for other in self.histories if other.timed_trial and (other.leader or other.running_count)]
        min_overhead = min(map(self._estimate_overhead, usable), default=math.inf)
        max_overhead = max(_MAX_OVERHEAD_FRACTION * self.budget.limit, min_overhead)
        return self._estimate_overhead(history) <= max_overhead

    def _find_history(self, trial: Trial) -> RunHistory | None:
        return next((history for history in self.histories if history.candidate.contains_config(trial.config)), None)

    def find_stop_cause(self, trial: Trial) -> str | None:
        history = self._find_history(trial)
        if history and not history.leader and not self._is_affordable(history):
            return "too slow for the time budget"
        return None

    def ask(self) -> TrialRequest | None:
        def get_priority(index: int) -> tuple[float, ...]:
            """Balance the workers. The cheapest candidate starts first, and the strongest gets more of the time."""
            history = self.histories[index]
            return history.running_count, history.seconds / (1 if index else REDUCTION_FACTOR), -index

        remaining_seconds = self.remaining_seconds
        for index in sorted(range(len(self.histories)), key=get_priority):
            history = self.histories[index]
            if history.leader:
                min_seconds = 2 * estimate_validation_seconds(history.leader, self.counts) + _MIN_TRIAL_SECONDS
            else:  # a trial takes at least as long as one that is still running
                min_seconds = max((trial.progress.seconds for trial in history.trials), default=0)
            has_time = remaining_seconds > min_seconds and self._is_affordable(history)
            if has_time and (request := self._plan_trial(history)):
                return request
        return None

    def get_worker_options(self, trial: Trial) -> WorkerOptions:
        history = self._find_history(trial)
        parent = history and history.find_parent(trial)
        return WorkerOptions(
            score_untrained=trial.number == 0,
            output_name=stored_runs.get_output_name("trials", trial),
            final_state_name=stored_runs.get_state_name("trials", trial),
            initial_state_names=(stored_runs.get_state_name("trials", parent),) if parent else (),
            deadline=time.time() + self.remaining_seconds,
        )

    def tell(self, trial: Trial) -> None:
        if throughput := trial.progress.throughput:
            self.auto.get_candidate(trial.config).seconds_per_step = throughput.seconds_per_step
        self._histories = list_histories(self.auto, self.trials, self.counts)
        self.on_result(self._histories)

    def _plan_trial(self, history: RunHistory) -> TrialRequest | None:
        if promotable := history.list_promotable():
            parent = promotable[0]
            steps = history.get_next_rung_steps(parent.progress.steps)
            values = self.space.relocate_paths(parent.config) | {"train.steps": steps}
            return TrialRequest.from_values(parent.params | {"train.steps": steps}, values, "validation")
        for setting in self._iter_settings(history):
            config = history.candidate.space.build_config(setting)
            values = get_effective_values(config)
            params = {key: values[key] for key in self.space.search if key in values}
            request = TrialRequest.from_config(params, config, "validation")
            if not history.has_setting(compute_setting_key(Trial(number=0, **request.to_trial_fields()))):
                return request
        return None

    def _iter_settings(self, history: RunHistory) -> Iterator[FlatConfig]:
        """Yield settings in order of priority. The caller skips those that have been tried."""
        space = history.candidate.space
        if not history.trials:
            yield {}
        elif not history.complete and not history.running_count:
            if len(history.trials) < _MAX_FIRST_ATTEMPTS and "train.lr" in space.search:
                yield {"train.lr": min(trial.config["train.lr"] for trial in history.trials) / REDUCTION_FACTOR}
            return
        if "input.flip" not in self.auto.overrides:
            yield {"input.flip": 0.0}
        if not space.search:
            return
        centre = {key: history.leader.config[key] for key in ("input.flip", *space.search)} if history.leader else {}
        strategy = space.strategy.model_copy(update={"seed": len(self.trials), "evaluations": 1})
        space = space.model_copy(update={"base": space.base | centre, "strategy": strategy})
        first_rung = [
            trial
            for trial in history.trials
            if all(trial.config[key] == space.base[key] for key in ("train.steps", "input.flip"))
        ]
        study = create_sampler_study(space, first_rung)
        distributions = {key: to_distribution(dimension) for key, dimension in space.search.items()}
        for _ in range(_SAMPLE_COUNT):
            point = study.ask(distributions).params
            yield centre | {key: from_optuna(space.search[key], value) for key, value in point.items()}
