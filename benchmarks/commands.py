"""Time and peak private memory of the commands, on small and large inputs, and the time of the same work from Python.

python -m benchmarks.commands [MARKET] [--only NAME...]
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from PIL import Image

from benchmarks import generated
from benchmarks.baselines.ranking import write_embeddings
from benchmarks.harness import BenchmarkRunner, measure_seconds
from reidsearch.cli import app
from reidsearch.study.directory import StudyDirectory
from tests.helpers import LR, write_space
from tests.simulation import simulate_search

_REPEATABLE = ("status", "export", "report", "evaluate", "onnx", "embed", "data check again", "match again")


def run_command(*arguments: object, cache: Path) -> dict[str, float]:
    """Return a command's duration, exit code and peak private memory: all its processes, without mapped files."""
    command, environment = [sys.executable, "-m", "reidsearch", *map(str, arguments)], {"REIDSEARCH_CACHE": str(cache)}
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(
        command, env=os.environ | environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as child:
        while child.poll() is None:
            with suppress(psutil.Error):
                processes = [parent := psutil.Process(child.pid), *parent.children(recursive=True)]
                peak = max(
                    peak, sum(memory.rss - memory.shared for memory in map(psutil.Process.memory_info, processes))
                )
            time.sleep(0.05)
    return {"seconds": time.perf_counter() - start, "private_gb": peak / 1e9, "exit": child.returncode}


def run_in_python(*arguments: object, cache: Path) -> float:
    """Return the command's duration in this process, which excludes imports and so approximates the API's."""
    with patch.dict(os.environ, REIDSEARCH_CACHE=str(cache)), redirect_stdout(io.StringIO()):
        return measure_seconds(lambda: app(list(map(str, arguments))))


def generate_image_directories(root: Path, count: int) -> Path:
    """Write `count` Market-like JPEGs, 20 different ones per identity directory. A trailer makes each file unique."""
    contents = []
    for pixels in np.random.default_rng(0).integers(256, size=(997, 16, 8, 3), dtype=np.uint8):
        Image.fromarray(pixels).resize((64, 128), Image.Resampling.BICUBIC).save(buffer := io.BytesIO(), "jpeg")
        contents.append(buffer.getvalue())
    for number in range(count):
        (directory := root / str(number // 20)).mkdir(parents=True, exist_ok=True)
        (directory / f"{number}.jpg").write_bytes(contents[number % len(contents)] + str(number).encode())
    return root


def iter_startup_commands(scratch: Path, market: Path | None) -> Iterator[tuple[object, ...]]:
    yield "--help", "--help"
    yield "a config error", "search", "quickstart", "--set", "train.lrr=1"
    yield "keys", "keys", "ratio"


def iter_search_commands(scratch: Path, market: Path | None) -> Iterator[tuple[object, ...]]:
    """Yield `make demo`'s commands, on a cache with only weights, then searches of one-step trials on a warm one."""
    yield "demo: search", "search", "quickstart", "--set", "train.steps=50", "--out", scratch / "demo"
    yield "demo: report", "report", scratch / "demo"
    for repeat in range(3):
        options = "--set", "train.steps=1", "--trials", 4, "--out", scratch / str(repeat)
        yield "search of one-step trials", "search", "quickstart", *options


def get_first_result_seconds(study: Path, start_time: float) -> float:
    return min(trial.finished for trial in StudyDirectory(study).load_trials() if trial.finished) - start_time


def iter_study_commands(scratch: Path, market: Path | None) -> Iterator[tuple[object, ...]]:
    ranges = {f"loss.{key}": {"low": 0.1, "high": 1} for key in ("ratio.weight", "ratio.epsilon", "ohem.keep")}
    generator = np.random.default_rng(0)
    for count in (20, 1000):
        simulate_search(
            write_space(scratch, LR | ranges),
            study := scratch / str(count),
            lambda params: 1e3 * params["train.lr"] + generator.normal(60),
            count,
        )
        for command in ("status", "export", "report"):
            yield f"{command}, {count} simulated trials", command, study


def iter_model_commands(scratch: Path, market: Path | None) -> Iterator[tuple[object, ...]]:
    for name, size in (("1,200", (200, 1000, 100)), ("Market-sized", generated.MARKET)):
        write_embeddings(file := scratch / "e.parquet", size)
        yield f"evaluate, {name} embeddings", "evaluate", file
    yield "train quickstart", "train", "quickstart", "--out", scratch / "model"
    yield "onnx", "onnx", scratch / "model", "-o", scratch / "model.onnx"
    small_dataset = generate_image_directories(scratch / "few", 600)
    yield "embed, 600 generated images", "embed", scratch / "model", small_dataset, "-o", scratch / "e.parquet"
    one_image = next(small_dataset.rglob("*.jpg"))
    yield "match, enrolling 600 generated images", "match", scratch / "model", small_dataset, one_image
    yield "match again", "match", scratch / "model", small_dataset, one_image
    yield "data audit, 600 generated images", "data", "audit", scratch / "model", small_dataset
    yield "group, 600 generated images", "group", scratch / "model", small_dataset, "-o", scratch / "few.csv"
    if market:
        yield "data check, Market-1501", "data", "check", market
        yield "data check again", "data", "check", market
        yield "embed, Market-1501", "embed", scratch / "model", market, "-o", scratch / "e.parquet"
        yield "data audit, Market-1501", "data", "audit", scratch / "model", market
        yield "group, Market-1501's queries", "group", scratch / "model", market / "query", "-o", scratch / "query.csv"


def iter_scale_commands(scratch: Path, market: Path | None) -> Iterator[tuple[object, ...]]:
    """Yield one-step training runs on large data sets. Few identities are scored, so data loading dominates."""
    for count in (100_000, 1_000_000):
        data = generate_image_directories(scratch / f"data-{count}", count)
        overrides = ["train.steps=1", f"data.validation={400 / count}", "input.size=[64, 32]"]
        options = ["--data", data, "--split", "validation", *(f"--set={override}" for override in overrides)]
        for attempt in ("first", "cached"):
            yield (
                f"{count:,} images, {attempt}",
                "train",
                "ratio-cpu",
                *options,
                "--out",
                scratch / f"{attempt}-{count}",
            )


if __name__ == "__main__":
    parts = {
        "start": iter_startup_commands,
        "searches": iter_search_commands,
        "studies": iter_study_commands,
        "models": iter_model_commands,
        "scale": iter_scale_commands,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("market", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as directory:
            for label, *arguments in parts[name](Path(directory), options.market):
                start_time = time.time()
                result = run_command(*arguments, cache=(cache := Path(directory, "cache")))
                if arguments[0] == "search" and not result["exit"]:
                    result["first_result_seconds"] = get_first_result_seconds(arguments[-1], start_time)
                if label.startswith(_REPEATABLE):
                    result["python_seconds"] = [run_in_python(*arguments, cache=cache) for _ in range(2)][-1]
                BenchmarkRunner(Path("runs/commands.jsonl")).record_result(label, **result)
