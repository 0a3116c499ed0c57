"""The time that a two-core search takes to reach a validation mAP on Market-1501, against the textbook Ray Tune stack.

    python -m benchmarks.time_to_target MARKET [--seeds 5]

Two sides search benchmarks/space.yaml from the recipe, two trials at once: the textbook stack, and ours with the same
initialisation and batches. The clock starts with the process, on a warm cache. A side stops once a full-length trial
has reached the target, or at its timeout, in which case the ratio is only a bound. Results are appended to
runs/race.jsonl, and a rerun skips those that are recorded.

The target comes from a pilot of our trainer at this length, with random class weights. Of its nine trials in this
space, four scored 28.2 to 30.6, all at learning rates from 1e-3 to 2e-3 and scales up to 14, and the others 20.8 or
less. The target lies in that gap, so reaching it means having found the good region. The recipe's learning rate is in
that region, and only one of twenty random trials beat it. So both sides start at torchreid's default learning rate,
where trial 0 misses the target.
"""

import argparse
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.baselines.searches import (
    SPACE,
    TORCHREID_OVERRIDES,
    TrialEnd,
    read_our_trial_ends,
    read_their_trial_ends,
)
from benchmarks.harness import BenchmarkRunner
from benchmarks.peers import build_command, get_peer_environment
from reidsearch import api
from reidsearch.config.keys import FlatConfig
from reidsearch.config.space import load_space

TARGET_MAP = 26.0
TARGET_SPEEDUP = 4
OUR_TIMEOUT = 130
"""Seconds. The textbook side runs last, and for just long enough to show whether `TARGET_SPEEDUP` is met."""
_TRIALS = 40
"""More than a side can run before its timeout."""
_RESULTS = Path("runs/race.jsonl")


def build_search_command(side: str, market: Path, seed: int, output_directory: Path) -> list[str]:
    overrides = {"seed": seed} | TORCHREID_OVERRIDES
    if side == "textbook":
        return build_command("searches", "run_search", "theirs", market, overrides, _TRIALS, output_directory)
    options = ["--data", market, "--out", output_directory, "--trials", _TRIALS, "--parallel", 2, "--gpus", 0]
    options += [f"--set={key}={str(value).lower()}" for key, value in overrides.items()]
    return [sys.executable, "-m", "reidsearch", "search", *map(str, [SPACE, *options])]


@contextmanager
def start_process(command: list[str], scratch: str) -> Iterator[Callable[[], None]]:
    """Start `command` and yield a function that exits if it has failed. On leaving, kill it and its descendants."""
    environment, log = get_peer_environment() | {"TMPDIR": scratch}, Path(scratch, "log")
    with log.open("w") as file:
        process = psutil.Popen(command, env=environment, stdout=file, stderr=subprocess.STDOUT)

    def check_process() -> None:
        if process.poll():
            sys.exit(log.read_text())

    try:
        yield check_process
    finally:
        if process.poll() is None:
            children = process.children(recursive=True)
            process.kill()
            process.wait()
            for survivor in psutil.wait_procs(children, 3)[1]:
                survivor.kill()


def time_search(side: str, market: Path, seed: int, steps: int, timeout: float) -> dict[str, Any]:
    """Time one side's search. This also waits for trial 0, whose score is None if it was pruned."""
    read_trial_ends = read_their_trial_ends if side == "textbook" else read_our_trial_ends
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        arguments = build_search_command(side, market, seed, output_directory := Path(scratch, "study"))
        start = time.time()
        with start_process(arguments, scratch) as check_process:
            while True:
                check_process()
                is_timed_out = time.time() - start > timeout
                ends = [
                    end._replace(at=end.at - start)
                    for end in read_trial_ends(output_directory)
                    if end.at - start <= timeout
                ]
                seconds = find_time_to_target(ends, steps)
                if is_timed_out or (seconds and any(end.number == 0 for end in ends)):
                    break
                time.sleep(0.5)
    baseline_score = next((end.mAP for end in ends if end.number == 0 and end.steps >= steps), None)
    return {"seconds": seconds, "cap": timeout, "trial_0": baseline_score, "ends": [end._asdict() for end in ends]}


def find_time_to_target(ends: list[TrialEnd], steps: int) -> float | None:
    """Return when the first trial of at least `steps` steps reached `TARGET_MAP`, or None."""
    return min((end.at for end in ends if end.steps >= steps and end.mAP >= TARGET_MAP), default=None)


def compute_ratio_bounds(theirs: FlatConfig, ours: FlatConfig) -> tuple[float, float]:
    """Return the lower and upper bound of their time divided by ours. They differ only if a side timed out."""
    lower = (theirs["seconds"] or theirs["cap"]) / (ours["seconds"] or math.inf)
    upper = (theirs["seconds"] or math.inf) / (ours["seconds"] or ours["cap"])
    return lower, upper


def format_bounds(lower: float, upper: float) -> str:
    if lower == upper:
        return f"{lower:.2f}x"
    if upper == math.inf:
        return f"at least {lower:.2f}x" if lower else "unknown"
    return f"between {lower:.2f}x and {upper:.2f}x" if lower else f"at most {upper:.2f}x"


def summarize_speedups(pairs: list[tuple[FlatConfig, FlatConfig]]) -> FlatConfig:
    """Summarise (theirs, ours) `pairs`. The medians of the per-seed bounds are bounds of the median."""
    bounds = [compute_ratio_bounds(*pair) for pair in pairs]
    return {
        "median": format_bounds(*map(statistics.median, zip(*bounds, strict=True))),
        "each_seed": [format_bounds(*seed_bounds) for seed_bounds in bounds],
        "their_trial_0": [theirs["trial_0"] for theirs, _ in pairs],
        "our_trial_0": [ours["trial_0"] for _, ours in pairs],
    }


def load_timings(settings: FlatConfig) -> dict[tuple[str, int], FlatConfig]:
    lines = BenchmarkRunner(_RESULTS).load_results()
    return {(line["side"], line["seed"]): line for line in lines if "side" in line and settings.items() <= line.items()}


def fill_cache(market: Path) -> None:
    """Warm the cache, from which both stacks read their split."""
    with tempfile.TemporaryDirectory() as output_directory:
        api.search(
            SPACE, data=market, out=output_directory, trials=1, set={"train.steps": 1}, launch=api.Launch(gpus=0)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("market", type=lambda text: Path(text).resolve())
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    runner, market, seeds = BenchmarkRunner(_RESULTS), options.market, range(options.seeds)
    settings = {"goal": TARGET_MAP, "steps": (steps := load_space(SPACE, {}, market)[0].build_config({}).train.steps)}
    if any(("textbook", seed) not in load_timings(settings) for seed in seeds):
        fill_cache(market)
    for seed, side in itertools.product(seeds, ("same", "textbook")):
        if (side, seed) not in (timings := load_timings(settings)):
            timeout = OUR_TIMEOUT
            if side == "textbook":
                timeout = math.ceil(TARGET_SPEEDUP * (timings["same", seed]["seconds"] or timeout / 2))
            runner.record_result(
                "lap", side=side, seed=seed, **settings, **time_search(side, market, seed, steps, timeout)
            )
    timings = load_timings(settings)
    pairs = [(timings["textbook", seed], timings["same", seed]) for seed in seeds]
    runner.record_result("textbook against ours", **settings, **summarize_speedups(pairs))


if __name__ == "__main__":
    main()
