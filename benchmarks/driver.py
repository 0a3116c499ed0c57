"""The driver's cost per trial, measured with stub trials, and the projected number of GPUs that it can keep busy.

python -m benchmarks.driver [--trials 5000]
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.harness import BenchmarkRunner
from reidsearch import api
from reidsearch.config.keys import get_effective_values
from reidsearch.config.space import Range
from reidsearch.execution.worker import TrialUpdate, TrialWorker
from reidsearch.records import METRICS, Evaluation, Progress
from reidsearch.search.controller import TrialController
from reidsearch.search.sampling_suggester import SamplingSuggester
from reidsearch.search.session import Session
from reidsearch.search.store import TrialStore

TRIAL_SECONDS, TARGET_UTILIZATION, STEPS, EVALUATIONS = 300, 0.95, 40, 4
REPORTS = 20
"""A worker reports about every 15 seconds in a large search."""


class StubWorker(TrialWorker):
    """Reports like a real trial of TRIAL_SECONDS: as often, and with as many curve points and scores."""

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.calls, self.run, self.progress = 0, None, Progress()
        self.score = hash(config["spec"]) % 1000 / 10
        return True

    def step(self) -> dict[str, Any]:
        time.sleep(0.001)
        self.calls, progress = self.calls + 1, self.progress
        progress.steps = STEPS * self.calls // REPORTS
        progress.curves = {name: [(step, 1.0) for step in range(progress.steps)] for name in "abcd"}
        scores = dict.fromkeys(METRICS, self.score)
        if self.calls % (REPORTS // EVALUATIONS) == 0:
            progress.history.append((progress.steps, scores))
        if self.calls == REPORTS:
            progress.final = Evaluation(scores=scores, cmc=[0] * 20, queries=1, skipped=0, protocol="all", ap="plain")
        return {"update": TrialUpdate(progress)}


def record_overhead(timestamps: list[tuple[float, float]], prefilled_count: int) -> None:
    """Record the mean cost of the last 80 trials. CPU time covers the driver process, with its MLflow writer."""
    wall_seconds, cpu_seconds = (
        (last - first) / 80 for first, last in zip(timestamps[-81], timestamps[-1], strict=True)
    )
    # The driver is a queue. At load u, a trial waits about cpu / (1 − u) for it, which may be 5% of the trial's time.
    projected_gpus = TRIAL_SECONDS / cpu_seconds * (1 - cpu_seconds / ((1 - TARGET_UTILIZATION) * TRIAL_SECONDS))
    BenchmarkRunner(Path("runs/driver.jsonl")).record_result(
        f"at {prefilled_count + len(timestamps)} trials, {prefilled_count} of them filled in",
        wall_seconds=wall_seconds,
        cpu_seconds=cpu_seconds,
        projected_gpus=projected_gpus,
    )


def prefill_store(store: TrialStore, count: int) -> None:
    """Add `count` completed random trials directly to `store`, bypassing Tune and MLflow."""
    space, generator = store.space, random.Random(0)
    config = get_effective_values(space.build_config({}))
    with patch.object(store, "on_change", lambda stage, trial: None):
        for _ in range(count):
            params = {
                key: generator.uniform(dimension.low, dimension.high)
                if isinstance(dimension, Range)
                else dimension.values[0]
                for key, dimension in space.search.items()
            }
            progress = Progress(steps=STEPS, history=[(STEPS, dict.fromkeys(METRICS, generator.uniform(0, 100)))])
            trial = store.add_trial(params=params, config=config | params, progress=progress)
            trial.state, trial.finished = "complete", time.time()
            store.save_trial(trial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--fill", type=int, default=0, help="number of synthetic trials to start from, to save time")
    options = parser.parse_args()
    timestamps: list[tuple[float, float]] = []
    original_finish, original_run = TrialController._finish_trial, Session.run_trials

    def finish_and_time(*arguments: Any) -> None:
        original_finish(*arguments)
        timestamps.append((time.perf_counter(), time.process_time()))
        if options.fill + len(timestamps) in (100, 1000, options.trials):
            record_overhead(timestamps, options.fill)

    def prefill_and_run(session: Session, store: TrialStore, suggester: SamplingSuggester, *arguments: Any) -> None:
        prefill_store(store, options.fill)
        original_run(session, store, SamplingSuggester(store.trials, store.space, options.trials), *arguments)

    overrides = {"train.steps": STEPS, "model.pretrained": False, "pruner": "none"}
    Session.worker_class = StubWorker
    Session.run_trials = prefill_and_run
    TrialController._finish_trial = finish_and_time
    with tempfile.TemporaryDirectory() as output_directory:
        api.search(Path(__file__).with_name("space.yaml"), out=output_directory, trials=options.trials, set=overrides)


if __name__ == "__main__":
    main()
