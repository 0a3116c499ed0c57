"""Worker utilisation on several local nodes, before and after the loss of one node. Trials only sleep.

    python -m benchmarks.workers [--nodes 4] [--cpus 16] [--seconds 90]

Once all workers have started, they are measured for --seconds. Then a node is killed, and the rest are measured again.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import BenchmarkRunner
from benchmarks.stub_worker import STEPS, StubWorker
from reidsearch import api
from reidsearch.search.session import Session
from reidsearch.study.directory import StudyDirectory

_ROOT = Path(__file__).parents[1]


def compute_utilization(logs: list[Path], start: float, end: float, worker_count: int) -> float:
    """Return the fraction of the interval from `start` to `end` that the workers spent in trials."""
    spans = np.concatenate([np.loadtxt(log, ndmin=2) for log in logs]).clip(start, end)
    return float((spans[:, 1] - spans[:, 0]).sum() / (end - start) / worker_count)


def monitor_workers(directory: Path, raylet_pid: int, worker_count: int, cpus: int, seconds: float) -> None:
    """Measure utilisation before and after killing the node `raylet_pid`, then interrupt the search."""
    launch_time = time.time()
    while len(list(directory.iterdir())) < worker_count:
        time.sleep(0.5)
    start = time.time()
    time.sleep(seconds)
    kill_time, node = time.time(), psutil.Process(raylet_pid)
    killed_pids = {str(child.pid) for child in node.children(recursive=True)}
    node.kill()
    time.sleep(seconds)
    logs = list(directory.iterdir())
    before = compute_utilization(logs, start, kill_time, worker_count)
    after = compute_utilization(
        [log for log in logs if log.name not in killed_pids], kill_time, kill_time + seconds, worker_count - cpus
    )
    metrics = {"all_started_after": start - launch_time, "busy": before, "busy_after_the_loss": after}
    BenchmarkRunner(Path("runs/workers.jsonl")).record_result(f"{worker_count} workers", **metrics)
    os.kill(os.getpid(), signal.SIGINT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=4)
    parser.add_argument("--cpus", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=90)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (logs := Path(scratch, "logs")).mkdir()
        os.environ.update(STUB_WORKER_LOG=str(logs), PYTHONPATH=str(_ROOT), RAY_AUTH_TOKEN_PATH=f"{scratch}/token")
        command = [
            sys.executable,
            _ROOT / "cluster/local.py",
            scratch,
            f"--nodes={options.nodes}",
            f"--cpus={options.cpus}",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as script:
            try:
                next(line for line in script.stdout or () if line.startswith("Ready"))
                cluster = json.loads(Path(scratch, "cluster.json").read_bytes())
                monitor_arguments = (
                    logs,
                    cluster["raylets"][-1],
                    options.nodes * options.cpus,
                    options.cpus,
                    options.seconds,
                )
                threading.Thread(target=monitor_workers, args=monitor_arguments, daemon=True).start()
                overrides = {"train.steps": STEPS, "model.pretrained": False, "pruner": "none"}
                launch, output_directory = api.Launch(address=cluster["address"]), Path(scratch, "study")
                Session.worker_class = StubWorker
                with suppress(KeyboardInterrupt):
                    api.search(
                        _ROOT / "benchmarks/space.yaml",
                        out=output_directory,
                        trials=10_000,
                        set=overrides,
                        launch=launch,
                    )
            finally:
                script.terminate()
        trials = StudyDirectory(output_directory).load_trials()
        states = {state: sum(trial.state == state for trial in trials) for state in ("complete", "running", "failed")}
        distinct = len({trial.key for trial in trials})
        BenchmarkRunner(Path("runs/workers.jsonl")).record_result(
            "trials", count=len(trials), distinct=distinct, **states
        )


if __name__ == "__main__":
    main()
