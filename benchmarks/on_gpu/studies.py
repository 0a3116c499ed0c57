"""End-to-end commands on the GPU, with Ray, Optuna and MLflow. Studies are saved next to `--out`, and can resume."""

import json

from benchmarks.harness import TOY_CNN, BenchmarkRunner, measure_seconds
from reidsearch import api
from reidsearch.config.keys import FlatConfig
from reidsearch.data.readers import demo

_AUTO_TARGET = 92.6


def _get_overrides(runner: BenchmarkRunner) -> FlatConfig:
    return runner.overrides | (TOY_CNN | {"input.pad": 2} if runner.rehearse else {})


def run_searches(runner: BenchmarkRunner) -> None:
    """Run the same four trials with 1, 2 and 4 of them on the GPU concurrently."""
    overrides = _get_overrides(runner) | {
        "train.steps": runner.select_size(500, 8),
        "sampler": "random",
        "pruner": "none",
    }
    for concurrency in (1, 2, 4)[: runner.select_size(3, 2)]:
        output_directory = runner.results_path.with_name(f"{runner.results_path.stem}-search-{concurrency}")
        trial_count = runner.select_size(4, 2)
        launch = api.Launch(gpus=0 if runner.rehearse else 1 / concurrency, parallel=concurrency)
        api.search("bot", data=runner.data, out=output_directory, trials=trial_count, set=overrides, launch=launch)
        trials = api.open_study(output_directory).load_trials()
        elapsed_seconds = max(trial.finished for trial in trials) - min(trial.started for trial in trials)
        summary = {
            "each": [trial.progress.seconds for trial in trials],
            "mAP": [trial.get_score("mAP") for trial in trials],
        }
        passed = [trial.state for trial in trials] == ["complete"] * trial_count
        runner.record_result(
            f"a search with {concurrency} on the card", seconds=elapsed_seconds, **summary, passed=passed
        )


def run_auto(runner: BenchmarkRunner) -> None:
    """Run `auto` for 10 minutes, and record its test scores with the target mAP."""
    output_directory = runner.results_path.with_name(f"{runner.results_path.stem}-auto")
    time_budget = "30s" if runner.rehearse else "10m"
    elapsed_seconds = measure_seconds(
        lambda: api.auto(
            runner.data or demo.get_demo_directory(), time=time_budget, out=output_directory, set=_get_overrides(runner)
        )
    )
    metrics = json.loads((output_directory / "model" / "metrics.json").read_bytes())
    summary = {name: metrics[name] for name in ("mAP", "rank1", "steps")}
    runner.record_result("auto", seconds=elapsed_seconds, target=_AUTO_TARGET, **summary, trained_on=metrics["device"])
