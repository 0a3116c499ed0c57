"""A worker for `benchmarks.workers` that only sleeps. It imports no torch, so that dozens fit on one machine."""

import os
import random
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ray import tune

from reidsearch.records import METRICS, Evaluation, Progress

STEPS, EVALUATIONS, REPORTS = 48, 4, 12
TRIAL_SECONDS = 96
"""Mean trial duration. With 64 workers, a real trial reports equally often."""


class StubWorker(tune.Trainable):
    """Sleeps instead of training, and appends the start and end of each sleep to a per-process log."""

    def setup(self, config: dict[str, Any]) -> None:
        self.log = Path(os.environ["STUB_WORKER_LOG"], str(os.getpid()))
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.calls, self.progress = 0, Progress()
        self.score, self.sleep_seconds = random.uniform(0, 100), TRIAL_SECONDS / REPORTS * random.uniform(0.5, 1.5)
        return True

    def step(self) -> dict[str, Any]:
        with self.log.open("a") as file:
            file.write(f"{time.time()} {time.time() + self.sleep_seconds}\n")
        time.sleep(self.sleep_seconds)
        self.calls, progress = self.calls + 1, self.progress
        progress.steps, scores = STEPS * self.calls // REPORTS, dict.fromkeys(METRICS, self.score)
        progress.curves = {name: [(step, 1.0) for step in range(progress.steps)] for name in "abcd"}
        if self.calls % (REPORTS // EVALUATIONS) == 0:
            progress.history.append((progress.steps, scores))
        if self.calls == REPORTS:
            progress.final = Evaluation(scores=scores, cmc=[0] * 20, queries=1, skipped=0, protocol="all", ap="plain")
        return {"update": SimpleNamespace(progress=progress, error=None, preview=None)}
