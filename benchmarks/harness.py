"""Shared benchmark code: timing, incremental result files, and parallel jobs."""

import json
import multiprocessing
import statistics
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from reidsearch.config.keys import FlatConfig, build_config, get_effective_values
from reidsearch.config.recipes import read_recipe, resolve_overrides
from reidsearch.config.schema import Config
from reidsearch.data.prepared_splits import Split
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.records import compute_run_key
from reidsearch.training.devices import get_default_device, get_device_name
from reidsearch.training.loop import TrainingLoop
from reidsearch.training.workload import WorkloadFactory

TOY_CNN = {"model.backbone": "test_resnet", "model.pretrained": False, "input.size": [32, 16], "input.crop": None}
TOY_VIT = TOY_CNN | {"model.backbone": "test_vit", "input.size": [48, 32], "model.tokens": 2}


@dataclass(frozen=True)
class BenchmarkRunner:
    """Builds configs, runs jobs, and appends their results to the JSON Lines file `results_path`."""

    results_path: Path
    data: Path | None = None
    rehearse: bool = False
    """Whether to run at toy size."""
    jobs: int = 1
    overrides: FlatConfig = field(default_factory=dict)

    def make_config(self, recipe: str, overrides: FlatConfig | None = None) -> Config:
        """Build the config of `recipe` with the runner's overrides, then `overrides`."""
        values = read_recipe(recipe) | resolve_overrides(self.overrides, self.data) | (overrides or {})
        if self.rehearse:
            values |= TOY_VIT if build_config(values).model.backbone.startswith("vit_") else TOY_CNN
            values |= {"input.pad": 2, "train.steps": min(values["train.steps"], 121), "runtime.threads": 1}
        return build_config(values)

    def select_size(self, full: int, toy: int) -> int:
        return toy if self.rehearse else full

    def record_result(self, label: str, **metrics: Any) -> None:
        """Append `metrics` to the results under `label`, and print them."""
        line = json.dumps(
            {"what": label, **_round_floats(metrics), "device": get_device_name(get_default_device()).partition(",")[0]}
        )
        self.results_path.parent.mkdir(parents=True, exist_ok=True)
        with self.results_path.open("a") as file:
            file.write(line + "\n")
        print(line, flush=True)

    def load_results(self) -> list[FlatConfig]:
        return list(map(json.loads, self.results_path.read_text().splitlines())) if self.results_path.exists() else []

    def find_result(self, label: str, **fields: Any) -> FlatConfig | None:
        """Return the first recorded result with this `label` and these `fields`, or None."""
        return next(
            (result for result in self.load_results() if (fields | {"what": label}).items() <= result.items()), None
        )

    def run_guarded(self, job: Callable[..., Any], *args: Any) -> Any:
        """Return `job(self, *args)`. If it raises, record the error and return None."""
        try:
            return job(self, *args)
        except Exception:
            self.record_result("error", job=f"{job.__name__}{args}", trace=traceback.format_exc()[-1500:])
            return None
        finally:
            torch.cuda.empty_cache()

    def map_jobs(self, job: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
        """Apply `run_guarded` to `job` and each tuple of `arguments`, in `jobs` processes."""
        calls = [(self, job, *args) for args in arguments]
        if self.jobs == 1:
            return [BenchmarkRunner.run_guarded(*call) for call in calls]
        with ProcessPoolExecutor(self.jobs, multiprocessing.get_context("spawn")) as pool:
            return list(pool.map(BenchmarkRunner.run_guarded, *zip(*calls, strict=True)))

    def train_and_record(
        self, label: str, recipe: str, overrides: FlatConfig, split: Split = "test", runs: int = 1
    ) -> float:
        """Train to completion, record the scores and return the mAP. A run that is already recorded is skipped."""
        config = self.make_config(recipe, overrides)
        if previous := self.find_result(label, run=(run_key := compute_run_key(get_effective_values(config), split))):
            return previous["mAP"]
        run = TrainingLoop(config, WorkloadFactory().prepare_workload(config, split), run_count=runs)
        while not run.progress.final:
            run.advance_training()
        final, progress = run.progress.final, run.progress
        curves = {name: [curve[0][1], curve[-1][1]] for name, curve in progress.curves.items()}
        self.record_result(
            label,
            split=split,
            **final.scores,
            run=run_key,
            without_rerank=final.without_rerank,
            **(_score_protocol_variants(run) if split == "test" else {}),
            seconds=progress.seconds,
            **curves,
        )
        return final.scores["mAP"]


def _score_protocol_variants(run: TrainingLoop) -> dict[str, Any]:
    """Score `run` in the two ways that papers' test code differs: trapezoid AP, and the opposite flip setting."""
    embedder, evaluator, splits = run.embedder, run.evaluator, run.splits
    trapezoid = Evaluator(evaluator.embeddings, splits.draws, splits.protocol, "trapezoid")
    embedder.mirror = not embedder.mirror
    flipped = Evaluator(embedder.embed_images(splits.scored), splits.draws, splits.protocol)
    names = "trapezoid", "mirrored" if embedder.mirror else "unmirrored"
    return {
        name: variant.build_evaluation(run.config.rerank).model_dump(include={"scores", "without_rerank"})
        for name, variant in zip(names, (trapezoid, flipped), strict=True)
    }


def _round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_round_floats(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock duration of `function()`, including its pending CUDA work."""

    def read_clock() -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = read_clock()
    function()
    return read_clock() - start


def summarize_values(values: Iterable[float]) -> dict[str, float]:
    """Return the median, minimum and maximum of `values`."""
    ordered = sorted(values)
    return {"median": statistics.median(ordered), "low": ordered[0], "high": ordered[-1]}
