"""`auto`'s refit: the selected trials resume on all of the user's images, until the time budget ends."""

import math
import time

from reidsearch.automl import stored_runs
from reidsearch.automl.model_selection import ModelSelector, sum_latencies
from reidsearch.automl.refit_workers import choose_refit_capacity
from reidsearch.automl.request import TimeBudget
from reidsearch.automl.run_history import RunHistory
from reidsearch.automl.time_estimates import (
    ImageCounts,
    estimate_embedding_seconds,
    estimate_refit_overhead,
    estimate_test_seconds,
)
from reidsearch.errors import UserError
from reidsearch.records import Trial
from reidsearch.search.session import Session
from reidsearch.search.suggesters import ListSuggester, TrialRequest
from reidsearch.study.automl_record import MAX_LATENCY_KEY, AutoRecord, RefitDecision
from reidsearch.training.worker_options import WorkerOptions

_MAX_REFIT_OVERHEAD_FRACTION = 0.9
"""A trial is left out if its refit would spend more than this fraction of the remaining time outside its steps."""
_MAX_OPTIONAL_FRACTION = 0.1
"""The fraction of the time budget that embedding the flipped images, or the untrained baseline, may take."""


def decide_refit(
    selector: ModelSelector, histories: list[RunHistory], counts: ImageCounts, budget: TimeBudget
) -> RefitDecision:
    """Select the trials to refit from those whose refit fits in `budget`. Raise UserError if no trial is usable."""
    session, auto = selector.session, selector.auto
    diverged_numbers = {run.params["trial"] for run in session.get_store("refit").trials if run.state == "diverged"}
    leaders = [history.leader for history in histories if history.leader]
    leaders = [trial for trial in leaders if trial.number not in diverged_numbers]
    if not (selection := selector.select_model(_list_affordable(leaders, counts, budget.remaining_seconds))):
        runs = session.get_store("trials").trials + session.get_store("refit").trials
        cause = next((run.cause for run in runs if run.cause), "their checkpoints are missing")
        raise UserError(f"No trial can be trained into a model: {cause}")
    members = [trial for trial in leaders if trial.number in selection.trials]
    if auto.decision and auto.decision.selection.trials == selection.trials:  # so that their refit continues
        return RefitDecision(selection=selection, time_limit=budget.limit, flips_at_test=auto.decision.flips_at_test)
    can_flip = 2 * sum_latencies(auto, members) <= auto.overrides.get(MAX_LATENCY_KEY, math.inf) and all(
        trial.config["input.flip"] and estimate_test_seconds(trial, counts) <= _MAX_OPTIONAL_FRACTION * budget.limit
        for trial in members
    )
    flips_at_test = auto.overrides.get("test.mirror", can_flip)
    return RefitDecision(selection=selection, time_limit=budget.limit, flips_at_test=flips_at_test)


def _list_affordable(leaders: list[Trial], counts: ImageCounts, seconds: float) -> list[Trial]:
    """Return the `leaders` whose refit leaves enough of `seconds` for training, and always the cheapest one."""
    overheads = [estimate_refit_overhead(trial, counts) for trial in leaders]
    return [
        trial
        for trial, overhead in zip(leaders, overheads, strict=True)
        if overhead <= max(_MAX_REFIT_OVERHEAD_FRACTION * seconds, min(overheads))
    ]


class _RefitSuggester(ListSuggester):
    """Suggest `requests`, which refit `members`, in `slot_count` slots that share the remaining `budget`."""

    def __init__(
        self,
        runs: list[Trial],
        requests: list[TrialRequest],
        members: list[Trial],
        slot_count: int,
        counts: ImageCounts,
        budget: TimeBudget,
    ) -> None:
        super().__init__([], requests)
        self.total += len(runs)
        self.runs, self.slot_count, self.counts, self.budget = runs, slot_count, counts, budget
        self.members = {trial.number: trial for trial in members}

    def get_worker_options(self, trial: Trial) -> WorkerOptions:
        member = self.members[trial.params["trial"]]
        earlier_runs = [run for run in self.runs if run.state == "complete" and _is_same_refit(run, trial)]
        initial_names = [stored_runs.get_state_name("refit", run) for run in earlier_runs[::-1]]
        waiting_seconds = sum(self.members[request.params["trial"]].progress.seconds for request in self.requests)
        fraction = member.progress.seconds / (member.progress.seconds + waiting_seconds) if self.slot_count == 1 else 1
        baseline_seconds = estimate_embedding_seconds(member, self.counts.test * (1 + trial.config["test.mirror"]))
        is_first = member.number == next(iter(self.members))
        seconds, scoring_threads = fraction * self.budget.remaining_seconds, None
        if self.counts.test_speedup > 1 and len(self.members) > 1 and trial.config["runtime.workers"] == 1:
            slowest = max(self.members.values(), key=lambda other: estimate_embedding_seconds(other, 1))
            thread_count = trial.config["runtime.refit_threads"]
            if member is slowest:
                scoring_threads = len(self.members) * thread_count
            else:  # it ends when the slowest run needs its cores
                image_count = self.counts.test * (1 + trial.config["test.mirror"]) / self.counts.test_speedup
                seconds -= (
                    estimate_embedding_seconds(slowest, image_count) * slowest.config["runtime.threads"] / thread_count
                )
        return WorkerOptions(
            score_untrained=is_first and baseline_seconds <= _MAX_OPTIONAL_FRACTION * self.budget.limit / 2,
            output_name=stored_runs.get_output_name("refit", trial),
            final_state_name=stored_runs.get_state_name("refit", trial),
            initial_state_names=(*initial_names, stored_runs.get_state_name("trials", member)),
            deadline=time.time() + seconds,
            scoring_threads=scoring_threads,
        )


def _is_same_refit(run: Trial, other: Trial) -> bool:
    """Return whether two runs of the `refit` stage differ only in their length."""
    keys = "test.mirror", "runtime.refit_threads", "runtime.workers"
    return run.params["trial"] == other.params["trial"] and all(
        run.config.get(key) == other.config.get(key) for key in keys
    )


def run_refit(
    session: Session, auto: AutoRecord, histories: list[RunHistory], counts: ImageCounts, budget: TimeBudget
) -> list[Trial]:
    """Run or resume the refit of `auto.decision`, and return the complete or diverged run of each member."""
    decision, space, store = auto.decision, session.metadata.space, session.get_store("refit")
    assert decision and space
    members = [session.get_store("trials").trials[number] for number in decision.selection.trials]
    capacity = choose_refit_capacity(session, members, decision.selection.weights, budget.remaining_seconds)

    def find_run(member: Trial) -> Trial | None:
        params = {"trial": member.number, "time": round(decision.time_limit)}
        return next((run for run in store.trials[::-1] if run.params == params and run.state != "failed"), None)

    requests = []
    for member in (member for member in members if not find_run(member)):
        history = next(history for history in histories if history.candidate.contains_config(member.config))
        # A run that has stopped improving still needs steps on the added images.
        steps = history.max_steps if history.is_extendable(member) else member.progress.steps
        earlier_runs = [run for run in store.trials if run.params["trial"] == member.number]
        steps = max([steps, *(run.progress.refit_steps for run in earlier_runs)])
        values = {"train.refit_steps": steps, "test.mirror": decision.flips_at_test}
        values["runtime.refit_threads"] = auto.overrides.get("runtime.threads") or capacity.launch.cpus
        if capacity.worker_count > member.config.get("runtime.workers", 1) == 1:
            values["runtime.parallel_phase"] = "refit"
        params = {"trial": member.number, "time": round(decision.time_limit)}
        requests.append(TrialRequest.from_values(params, space.relocate_paths(member.config) | values, "test"))
    suggester = _RefitSuggester(store.trials, requests, members, capacity.count_slots(), counts, budget)
    session.run_trials(store, suggester, capacity=capacity)
    runs = [run for member in members if (run := find_run(member))]
    if len(runs) < len(members):
        raise UserError(f"The refit failed: {store.trials[-1].cause}\nThe same command tries it again.")
    return runs
