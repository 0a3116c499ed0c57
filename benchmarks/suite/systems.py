"""The compared systems. Each trains on a manifest for a number of seconds, in processes of its own."""

import math
import os
import subprocess
import sys
import tarfile
import time
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import measure_seconds
from benchmarks.suite.datasets import read_rows, write_table
from reidsearch.config.recipes import load_config
from reidsearch.data.statistics import compute_statistics
from reidsearch.training.trainer import Trainer
from reidsearch.training.workload import WorkloadFactory

EMBEDDINGS_FILE = "embeddings.npy"
"""A system writes either this file of test embeddings, or out/model."""
_ROOT = Path(__file__).parents[2]
_RELEASE_COMMIT = "4ec92e7"
_RECIPE_OVERHEAD_FRACTION = 0.1
"""The part of a recipe's time that is left for start-up, imprinting and whitening."""


class Job(NamedTuple):
    """One run. `directory` is new, and also holds the run's cache, so that decoding is timed."""

    manifest: Path
    seconds: int
    seed: int
    directory: Path


def _run_command(job: Job, source: Path, *arguments: object) -> float:
    """Run the reidsearch in `source` with `arguments`, and return its seconds."""
    environment = os.environ | {"PYTHONPATH": str(source), "REIDSEARCH_CACHE": str(job.directory / "cache")}
    command = [sys.executable, "-m", "reidsearch", *map(str, arguments), f"--set=train.seed={job.seed}"]
    start_time = time.monotonic()
    with (job.directory / "log.txt").open("w") as log:
        subprocess.run(command, env=environment, cwd=job.directory, stdout=log, stderr=log, check=True)
    return time.monotonic() - start_time


def run_auto(job: Job, source: Path = _ROOT) -> float:
    return _run_command(job, source, "auto", job.manifest, "--time", f"{job.seconds}s", "--out", job.directory / "out")


def run_released_auto(job: Job) -> float:
    """Run `auto` of release 0.3.0, from this repository's history."""
    archive = subprocess.check_output(["git", "archive", _RELEASE_COMMIT, "reidsearch", "search_spaces"], cwd=_ROOT)
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(job.directory / "source", filter="data")
    return run_auto(job, job.directory / "source")


def run_recipe(recipe: str, stride: int, job: Job) -> float:
    """Train `recipe` on all cores and all but two identities, for the steps that fill the time.

    Its input keeps its area, and gets the images' proportions in multiples of `stride`. Sizing the run is not timed.
    """
    rows, manifest, workloads = read_rows(job.manifest), job.directory / "train.csv", WorkloadFactory()
    test_identities = sorted({row.identity for row in rows})[:2]
    splits = [(row.path, row.identity, "test" if row.identity in test_identities else "train") for row in rows]
    write_table(manifest, [("path", "identity", "split"), *splits])
    config = load_config(recipe, {}, manifest)
    statistics = compute_statistics(workloads.get_dataset(config.data))
    scale = math.sqrt(math.prod(config.input.size) / (statistics.height * statistics.width)) / stride
    size = [stride * round(scale * side) for side in (statistics.height, statistics.width)]
    config = load_config(recipe, {"input.size": size, "train.imprint": False}, manifest)
    trainer = Trainer(config, workloads.prepare_timing_workload(config, "test"))
    step_seconds = np.median([measure_seconds(lambda: trainer.train(1)) for _ in range(5)])
    overrides = {"input.size": size, "data.calibration": 0, "test.mirror": True}
    overrides["train.steps"] = int((1 - _RECIPE_OVERHEAD_FRACTION) * job.seconds / step_seconds)
    options = [f"--set={key}={value}" for key, value in overrides.items()]
    return _run_command(job, _ROOT, "train", recipe, "--data", manifest, "--out", job.directory / "out/model", *options)


def run_peer(job: Job) -> float:
    """Run open-metric-learning with the interpreter in $OML_PYTHON. Its time is for training alone."""
    arguments = job.manifest, job.manifest.with_name("test.csv"), job.seconds, job.seed, job.directory / EMBEDDINGS_FILE
    script = Path(__file__).with_name("oml_peer.py")
    subprocess.run([os.environ["OML_PYTHON"], "-P", script, *map(str, arguments)], check=True)
    return job.seconds
