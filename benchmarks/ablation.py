"""Ablation of a recipe's components at equal training time, scored on the validation split.

    python -m benchmarks.ablation DATA --seconds 60 [--seeds 2] [--jobs 2] [--set KEY=VALUE ...]

Each variant gets the steps that fit into --seconds on one core. Step times are measured in interleaved rounds.
"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.harness import BenchmarkRunner, measure_seconds
from reidsearch.config.recipes import parse_assignments
from reidsearch.training.trainer import Trainer
from reidsearch.training.workload import WorkloadFactory

RECIPE = "dinov2-cpu"
VARIANTS = {
    "the recipe": {},
    "no layer decay": {"train.layer_decay": 1, "train.backbone_lr": 0.08},
    "no frozen block": {"model.frozen_blocks": 0},
    "no patch dropout": {"model.patch_dropout": 0},
    "no whitening": {"model.whitening": 0},
}


def measure_step_seconds(runner: BenchmarkRunner) -> dict[str, float]:
    """Return each variant's minimum step time over eight rounds."""
    configs = {
        name: runner.make_config(RECIPE, overrides | {"train.imprint": False}) for name, overrides in VARIANTS.items()
    }
    workloads = WorkloadFactory()
    trainers = {
        name: Trainer(config, workloads.prepare_timing_workload(config, "validation"))
        for name, config in configs.items()
    }
    rounds = [
        {name: measure_seconds(partial(trainer.train, 1)) for name, trainer in trainers.items()} for _ in range(8)
    ]
    return {name: min(timings[name] for timings in rounds) for name in VARIANTS}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    overrides = parse_assignments(options.set) | {"runtime.threads": 1}
    runner = BenchmarkRunner(Path("runs/ingredients.jsonl"), options.data, jobs=options.jobs, overrides=overrides)
    steps = {name: round(options.seconds / step_seconds) for name, step_seconds in measure_step_seconds(runner).items()}
    runs = [
        (
            f"{name}, {steps[name]} steps",
            RECIPE,
            variant | {"train.steps": steps[name], "train.seed": seed},
            "validation",
        )
        for seed in range(options.seeds)
        for name, variant in VARIANTS.items()
    ]
    runner.map_jobs(BenchmarkRunner.train_and_record, runs)
