"""`auto`'s search on simulated workers and learning curves, under a simulated clock."""

import heapq
import math
import time
from types import SimpleNamespace

import pytest

from reidsearch.automl import portfolio, stored_runs
from reidsearch.automl.planning import build_combined_space
from reidsearch.automl.request import TimeBudget
from reidsearch.automl.run_history import RunHistory
from reidsearch.automl.successive_halving import SuccessiveHalvingSuggester
from reidsearch.automl.time_estimates import ImageCounts
from reidsearch.data.statistics import DatasetStatistics
from reidsearch.records import Progress, Throughput, Trial
from reidsearch.search.suggesters import TrialRequest
from reidsearch.study.automl_record import AutoRecord, Candidate, compute_setting_key

STATISTICS = DatasetStatistics(5000, 200, 128, 64, has_two_modalities=False, has_validation_split=False)
COUNTS = ImageCounts(train=3000, validation=500, test=500, calibration=500)


def compute_rising_score(config, steps):
    return 10 * math.log(steps) - 5 * abs(math.log(config["train.lr"] / 1e-3))


def compute_overfitting_score(config, steps):
    return compute_rising_score(config, min(steps, 180)) - (steps > 180)


@pytest.fixture
def simulate_search(monkeypatch):
    """Return a function that runs a search, and returns its trials, the steps that each trained, and its end time."""
    clock = SimpleNamespace(now=0.0)
    fake_time = SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now)
    monkeypatch.setattr("reidsearch.automl.request.time", fake_time)
    monkeypatch.setattr("reidsearch.automl.successive_halving.time", fake_time)

    def run_search(
        seconds,
        worker_count,
        compute_score=compute_rising_score,
        diverges=lambda config: False,
        counts=COUNTS,
        earlier_trials=(),
    ):
        spaces = [portfolio.fit_family_to_data(family, STATISTICS, 160, 49, {}) for family in portfolio.CPU_FAMILIES]
        auto = AutoRecord(overrides={}, candidates=[Candidate(space=space) for space in spaces])
        trials, trained_steps, queue, states = list(earlier_trials), {}, [], {}

        def remove_states(histories):
            retained = [trial for history in histories for trial in history.list_retained()]
            for name in states.keys() - {stored_runs.get_state_name("trials", trial) for trial in retained}:
                del states[name]

        space, budget = build_combined_space(auto), TimeBudget(seconds, 0)
        suggester = SuccessiveHalvingSuggester(trials, auto, space, counts, budget, remove_states)
        while True:
            while len(queue) < worker_count and (request := suggester.ask()):
                trials.append(trial := Trial(number=len(trials), **request.to_trial_fields()))
                options, step_seconds = suggester.get_worker_options(trial), 1 if "vit" in str(trial.params) else 0.2
                throughput = Throughput(seconds_per_step=step_seconds, seconds_per_image=step_seconds / 100)
                trial.progress.throughput = throughput
                initial_steps = sum(states.get(name, 0) for name in options.initial_state_names)
                affordable_steps = max(1, int((options.deadline - clock.now) / step_seconds))
                trained_steps[trial.number] = min(trial.config["train.steps"] - initial_steps, affordable_steps)
                end_time = clock.now + trained_steps[trial.number] * step_seconds
                heapq.heappush(
                    queue, (end_time, trial.number, initial_steps + trained_steps[trial.number], step_seconds)
                )
            if not queue:
                return trials, trained_steps, clock.now
            clock.now, number, steps, step_seconds = heapq.heappop(queue)
            trial = trials[number]
            trial.finished = clock.now
            if suggester.find_stop_cause(trial):
                trial.state = "pruned"
                suggester.tell(trial)
                continue
            trial.config["train.steps"] = states[stored_runs.get_state_name("trials", trial)] = steps
            trial.state = "diverged" if diverges(trial.config) else "complete"
            trial.progress = Progress(
                steps=steps,
                seconds=steps * step_seconds,
                history=[(steps, {"mAP": compute_score(trial.config, steps)})],
                throughput=trial.progress.throughput,
            )
            suggester.tell(trial)

    return run_search


def get_run_lengths(trials):
    return {compute_setting_key(trial): trial.progress.steps for trial in trials}


@pytest.mark.parametrize("worker_count", [1, 2, 5])
def test_no_step_is_trained_twice_and_half_of_the_time_is_left(simulate_search, worker_count):
    trials, trained_steps, end_time = simulate_search(600, worker_count)
    assert sum(trained_steps.values()) == sum(get_run_lengths(trials).values())
    assert 250 < end_time <= 300


def test_search_is_longer_if_few_images_are_held_out(simulate_search):
    _, _, end_time = simulate_search(600, 2, counts=COUNTS._replace(train=10_000))
    assert 400 < end_time <= 450


def test_time_is_reserved_for_the_test_split_of_a_candidate_whose_first_trial_is_running(simulate_search):
    trials, _, _ = simulate_search(200, 2, counts=COUNTS._replace(test=7000))
    assert trials[1].state == "complete"
    assert max(trial.finished for trial in trials if "mobilenet" in str(trial.params)) <= 200 - 7 - (75 + 125 / 2)


def test_candidate_that_embeds_too_slowly_yields_its_worker(simulate_search):
    trials, _, end_time = simulate_search(600, 2, counts=COUNTS._replace(test=40_000))
    assert [trial.state for trial in trials if "vit" in trial.config["model.backbone"]] == ["pruned"]
    assert end_time > 220


def test_slow_candidate_is_pruned_before_the_fast_one_has_a_score():
    spaces = [portfolio.fit_family_to_data(family, STATISTICS, 160, 49, {}) for family in portfolio.CPU_FAMILIES]
    auto, trials = AutoRecord(overrides={}, candidates=[Candidate(space=space) for space in spaces]), []
    for space, seconds_per_image in zip(spaces, (0.03, 0.001), strict=True):
        request = TrialRequest.from_config({}, space.build_config({}), "validation")
        progress = Progress(throughput=Throughput(seconds_per_step=1, seconds_per_image=seconds_per_image))
        trials.append(Trial(number=len(trials), progress=progress, **request.to_trial_fields()))
    suggester = SuccessiveHalvingSuggester(trials, auto, build_combined_space(auto), COUNTS, TimeBudget(100), print)
    assert [bool(suggester.find_stop_cause(trial)) for trial in trials] == [True, False]


def test_pruned_candidate_is_repeated_in_a_longer_time_budget(simulate_search):
    counts = COUNTS._replace(test=40_000)
    trials, _, _ = simulate_search(600, 2, counts=counts)
    pruned = trials[1]
    trials, _, _ = simulate_search(2000, 2, counts=counts, earlier_trials=trials)
    assert any(trial.state == "complete" and trial.params == pruned.params for trial in trials)


def test_two_workers_spend_a_short_budget_on_one_run_of_each_candidate(simulate_search):
    trials, _, _ = simulate_search(600, 2)
    assert len(get_run_lengths(trials)) == 2
    assert "mobilenet" in trials[0].config["model.backbone"]


def test_further_workers_try_other_settings_without_waiting_for_a_round(simulate_search):
    trials, trained_steps, end_time = simulate_search(600, 5)
    busy_seconds = sum(trained_steps[trial.number] * trial.progress.throughput.seconds_per_step for trial in trials)
    assert busy_seconds > 0.85 * 5 * end_time
    assert len(get_run_lengths(trials)) > 5


def test_search_tunes_for_longer_once_longer_training_scores_lower(simulate_search):
    trials, _, end_time = simulate_search(4000, 2, compute_overfitting_score)
    recipe_scores = [trial.get_score("mAP") for trial in trials if trial.config["train.lr"] in (4.5e-4, 2.8e-3)]
    assert max(trial.get_score("mAP") for trial in trials) > max(recipe_scores) + 1
    assert 3000 < end_time < 4000


@pytest.mark.parametrize(("extended_steps", "leader_steps"), [(189, 189), (540, 180)])
def test_only_a_much_longer_run_shows_that_training_has_stopped_helping(extended_steps, leader_steps):
    space = portfolio.fit_family_to_data(portfolio.CPU_FAMILIES[1], STATISTICS, 160, 49, {})
    trials = []
    for number, steps in enumerate((180, extended_steps)):
        request = TrialRequest.from_config({}, space.build_config({"train.steps": steps}), "validation")
        trials.append(trial := Trial(number=number, **request.to_trial_fields()))
        trial.state, trial.progress = "complete", Progress(steps=steps, history=[(steps, {"mAP": 50 - number})])
    history = RunHistory(Candidate(space=space), trials, COUNTS.train)
    assert history.leader.progress.steps == leader_steps
    assert history.is_extendable(history.leader) == (leader_steps == extended_steps)


def test_diverging_candidate_is_retried_at_lower_learning_rates_and_then_dropped(simulate_search):
    trials, _, _ = simulate_search(1200, 1, diverges=lambda config: "vit" in config["model.backbone"])
    learning_rates = [trial.config["train.lr"] for trial in trials if trial.state == "diverged"]
    assert learning_rates == pytest.approx([4.5e-4, 1.5e-4, 5e-5])


@pytest.mark.parametrize(("startup_seconds", "expected_seconds"), [(2, 7), (15, 15), (60, 20)])
def test_closing_time_follows_the_startup_time_within_bounds(startup_seconds, expected_seconds):
    budget = TimeBudget(100, time.monotonic() - startup_seconds)
    budget.reserve_closing_time()
    assert budget.remaining_seconds == pytest.approx(100 - startup_seconds - expected_seconds, abs=0.5)
