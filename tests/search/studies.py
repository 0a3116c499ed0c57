"""Helpers that run real searches and check their results."""

import json
import math
import os
import signal
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet
import ray

from reidsearch import api
from reidsearch.config.keys import build_config
from reidsearch.execution.connection import connect_ray
from reidsearch.execution.tuner import run_tuner
from reidsearch.study.directory import StudyDirectory
from tests.helpers import COMMAND, LR, ROOT, get_mlflow_runs, run_to_completion, wait_until, write_space

PLUGINS = {"faulty": f"{Path(__file__).with_name('faulty.py')}:Faulty"}
SEQUENTIAL = api.Launch(parallel=1)


def run_trials_in_process(controller, worker_class, request):
    """Replace `run_tuner`, which starts a worker process on every call. The controller and the worker are real."""
    worker = None
    while not controller.stop_reason:
        if spec := controller.dispatch_trial("only"):
            config = {"spec": ray.put(spec)}
            worker = worker or worker_class(config)
            worker.reset_config(config)
            while controller.receive_update("only", worker.step()["update"]):
                controller.poll_workers(lambda attempt_id: True)
                if controller.stop_reason:
                    return worker.cleanup()
        elif not controller.is_busy:
            break
    return None


@contextmanager
def replace_tune():
    """Start a local Ray, and run the block's trials in this process with no delay between retries."""
    with (
        connect_ray(None),
        patch("reidsearch.search.session.run_tuner", run_trials_in_process),
        patch("reidsearch.execution.staging.WorkloadStager._check_nodes"),
        patch("reidsearch.training.retry.INITIAL_DELAY_SECONDS", 0),
        patch("gc.freeze"),
    ):
        yield


def restore_tune():
    """Return a context manager that runs trials on the real Tune, inside a `replace_tune` block."""
    return patch("reidsearch.search.session.run_tuner", run_tuner)


def load_trials(study_path, stage="trials"):
    return StudyDirectory(study_path).load_trials(stage)


def write_faulty_space(directory, search=LR, set=None, **options):
    """Write a space whose loss includes the `Faulty` plugin, and return its path."""
    return write_space(
        directory, search, {"loss.terms": "normsoftmax+ratio+faulty"} | (set or {}), plugins=PLUGINS, **options
    )


def write_slow_space(directory, steps=60):
    """Write a space whose trials take 0.05 s per step, so that there is time to interrupt one."""
    return write_faulty_space(directory, set={"loss.faulty.pause": 0.05, "train.steps": steps}, pruner="none")


def find_processes(marker):
    """Return the command lines, by PID, of the processes that have `marker` in their environment."""
    command_lines = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if marker.encode() in (entry / "environ").read_bytes():
                command_lines[int(entry.name)] = (entry / "cmdline").read_bytes().decode()
    return command_lines


@contextmanager
def start_command(*arguments, env=None):
    """Run reidsearch in the background. On exit, kill it and assert that none of its processes remain."""
    marker = uuid.uuid4().hex
    # Ray's workers overwrite their environment with their title unless told not to.
    environment = os.environ | {"TEST_MARKER": marker, "SPT_NOENV": "1"} | (env or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], env=environment, **options) as driver:
        driver.marker = marker
        try:
            yield driver
        finally:
            driver.kill()
    wait_until(lambda: not find_processes(marker), 30)


def assert_study_complete(path, trial_count, tracking_uri=None):
    """Assert that a study has `trial_count` complete trials, finished in MLflow and scored as if uninterrupted."""
    rows = pyarrow.parquet.read_table(path / "trials.parquet").to_pylist()
    assert [(row["number"], row["state"]) for row in rows] == [(number, "complete") for number in range(trial_count)]
    client, parent, children = get_mlflow_runs(path, tracking_uri)
    children = [run for run in children if run.data.tags["run"].startswith("trials ")]
    assert sorted(run.data.tags["run"] for run in children) == sorted(
        f"trials {number}" for number in range(trial_count)
    )
    assert {run.info.status for run in [parent, *children]} == {"FINISHED"}
    history = client.get_metric_history(children[0].info.run_id, "validation.mAP")
    steps = [point.step for point in history if not math.isnan(point.value)]
    assert len(steps) == len(set(steps)) == 4
    assert not list(path.glob("checkpoints/*"))
    for trial in load_trials(path):
        config = build_config(trial.config | {"loss.faulty.pause": 0, "loss.faulty.fault": "none"})
        assert run_to_completion(config).progress.final.scores["mAP"] == trial.get_value("mAP")


@contextmanager
def start_background(*command, **options):
    """Run `command` in a new process group, and terminate the group on exit."""
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)


@contextmanager
def start_local_cluster(directory, *options):
    """Run cluster/local.py. Yield the content of its cluster.json, and the environment that authenticates to it."""
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with start_background(
        sys.executable, ROOT / "cluster" / "local.py", directory, *options, env=os.environ | path
    ) as script:
        wait_until(lambda: (directory / "cluster.json").exists() or script.poll())
        yield json.loads((directory / "cluster.json").read_text()), {"RAY_AUTH_TOKEN_PATH": str(directory / "token")}
