"""Searches whose processes are killed, stalled or short of disk space. They run under `make faults`."""

import os
import random
import signal
import subprocess
import time

import psutil
import pytest

from reidsearch.study.directory import StudyDirectory
from tests.helpers import get_mlflow_runs, run_cli, wait_until
from tests.search.studies import (
    assert_study_complete,
    find_processes,
    load_trials,
    start_command,
    write_faulty_space,
    write_slow_space,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def study(tmp_path):
    return tmp_path / "study"


@pytest.fixture
def build_command(study, people):
    def build_arguments(space, trial_count, out=study):
        options = ["--trials", trial_count, "--parallel", 1, "--checkpoint-every", "0.5s"]
        return ["search", space, "--data", people, "--out", out, *options]

    return build_arguments


def find_worker_pid(driver):
    [pid] = wait_until(
        lambda: [pid for pid, title in find_processes(driver.marker).items() if title.startswith("ray::Resource")], 9
    )
    return pid


def wait_for_checkpoint(study, trial_number):
    wait_until((study / "checkpoints" / f"trials-{trial_number}").exists)


def test_killed_driver_held_the_lock_and_its_study_resumes(build_command, study, tmp_path):
    command = build_command(write_slow_space(tmp_path), 2)
    with start_command(*command) as driver:
        wait_for_checkpoint(study, 1)
        driver.send_signal(signal.SIGSTOP)
        assert "Another reidsearch is running" in run_cli(*command, ok=False).stderr
    assert "stopped; the same command resumes it" in run_cli("status", study).stdout
    first_trial = load_trials(study)[0]
    run_cli(*command)
    assert load_trials(study)[0] == first_trial
    assert_study_complete(study, 2)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_cleanly_and_resume_survives_a_truncated_checkpoint(stop_signal, build_command, study, tmp_path):
    command = build_command(write_slow_space(tmp_path, 100), 1)
    with start_command(*command) as driver:
        wait_for_checkpoint(study, 0)
        send_signal = os.killpg if stop_signal == signal.SIGINT else os.kill  # a terminal signals the process group
        send_signal(driver.pid, stop_signal)
        output = driver.communicate(timeout=90)[0]
    assert driver.returncode == 130
    assert f"reidsearch search {command[1]}" in output
    assert "Traceback" not in output
    _, parent, children = get_mlflow_runs(study)
    assert [run.info.status for run in [parent, *children]] == ["KILLED", "SCHEDULED"]
    os.truncate(study / "checkpoints" / "trials-0", 1000)
    assert "trials-0 is corrupt" in run_cli(*command).stderr
    [corrupt_checkpoint] = study.glob("checkpoints/corrupt-trials-0-*")
    corrupt_checkpoint.unlink()
    assert_study_complete(study, 1)


def test_killed_worker_is_replaced(build_command, study, tmp_path):
    with start_command(*build_command(write_slow_space(tmp_path), 2)) as driver:
        wait_for_checkpoint(study, 0)
        os.kill(find_worker_pid(driver), signal.SIGKILL)
        output = driver.communicate(timeout=120)[0]
    assert driver.returncode == 0, output
    assert_study_complete(study, 2)


def test_stalled_trial_is_restarted(build_command, study, tmp_path):
    marker = tmp_path / "stalled"
    space = write_faulty_space(tmp_path, set={"loss.faulty.fault": "stall", "loss.faulty.marker": str(marker)})
    with start_command(*build_command(space, 2), "--stall-after", "8s") as driver:
        output = driver.communicate(timeout=120)[0]
    assert driver.returncode == 0, output
    assert marker.exists(), output
    assert_study_complete(study, 2)


def test_kills_at_random_times_lose_no_finished_trial(build_command, study, tmp_path):
    trial_count, kill_count = 30, 8
    command = build_command(write_slow_space(tmp_path, 24), trial_count)
    rng = random.Random(0)
    previous_trials = {}
    for kill_index in range(kill_count):
        with start_command(*command) as driver:
            if kill_index % 4:  # the other kills happen during startup
                assert any("Running up to" in line for line in driver.stdout)
            time.sleep(rng.uniform(1, 9))
            assert driver.poll() is None
        finished_trials = {trial.number: trial for trial in load_trials(study) if trial.finished}
        assert {number: finished_trials[number] for number in previous_trials} == previous_trials
        previous_trials = finished_trials
    run_cli(*command)
    assert_study_complete(study, trial_count)


@pytest.fixture
def small_disk(tmp_path):
    (mount_point := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", mount_point], capture_output=True).returncode:
        pytest.skip("needs permission to mount a file system")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point], check=True)


def test_full_disk_stops_the_search_and_it_resumes(build_command, small_disk, tmp_path):
    study = small_disk / "study"
    command = build_command(write_slow_space(tmp_path), 3, study)
    with start_command(*command) as driver:
        wait_for_checkpoint(study, 1)
        while driver.poll() is None:
            subprocess.run(f"cat /dev/zero >> {small_disk}/filler", shell=True, capture_output=True)
            time.sleep(0.05)
        output = driver.communicate()[0]
    assert driver.returncode == 1, output
    assert "full" in output or "No space" in output
    assert "Traceback" not in output
    (small_disk / "filler").unlink()
    run_cli(*command)
    assert_study_complete(study, 3)


def test_worker_memory_and_file_count_stay_bounded_over_100_trials(build_command, study, tmp_path):
    # With no BN and a negligible learning rate, a trial has one score at every rung, so early scores are predictive.
    search = {"model.width": {"low": 2, "high": 64, "log": True}, "loss.ratio.epsilon": {"low": 0, "high": 1}}
    overrides = {"model.backbone": "test_vit", "model.head": "fc", "train.lr": 1e-9}
    space = write_faulty_space(tmp_path, search, overrides, pruner="asha", sampler="random")
    pids, resident_bytes = [], []
    with start_command(*build_command(space, 100)) as driver:
        for trial_number in (20, 90):
            wait_until(StudyDirectory(study).get_trial_path("trials", trial_number).exists, 300)
            pids.append(find_worker_pid(driver))
            resident_bytes.append(psutil.Process(pids[-1]).memory_info().rss)
        driver.communicate(timeout=200)
    assert pids[0] == pids[1]
    assert resident_bytes[1] < 1.05 * resident_bytes[0]
    assert sum(trial.state == "pruned" for trial in load_trials(study)) >= 40  # pruning is well exercised
    assert len(list(study.glob("trials/*.npz"))) <= 6
    assert not list(study.glob("checkpoints/*"))
