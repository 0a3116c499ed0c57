"""Ray's real autoscaler, on nodes that are processes of this machine."""

import os

import psutil
import pytest

from tests.helpers import run_cli, wait_until
from tests.search.studies import assert_study_complete, start_command, start_local_cluster, write_slow_space


def list_worker_raylets(cluster):
    raylets = []
    for process in psutil.Process(cluster["pid"]).children(recursive=True):
        try:
            if process.name() == "raylet" and process.status() != "zombie" and process.pid != cluster["raylets"][0]:
                raylets.append(process)
        except psutil.NoSuchProcess:
            continue
    return raylets


@pytest.mark.slow
def test_cluster_scales_up_from_zero_survives_a_lost_node_and_scales_down(tmp_path, people):
    with start_local_cluster(tmp_path / "ray", "--autoscale", "--nodes", 2) as (cluster, auth_environment):
        command = [
            "search",
            write_slow_space(tmp_path, 120),
            "--data",
            people,
            "--out",
            tmp_path / "study",
            "--trials",
            2,
        ]
        command += ["--address", cluster["address"], "--checkpoint-every", "0.5s", "--stall-after", "60s"]
        assert "has no such node" in run_cli(*command, "--gpus", 1, ok=False, env=os.environ | auth_environment).stderr
        assert not list_worker_raylets(cluster)
        with start_command(*command, env=auth_environment) as driver:
            wait_until(lambda: len(list(tmp_path.glob("study/checkpoints/trials-?"))) == 2 or driver.poll() is not None)
            assert len(nodes := list_worker_raylets(cluster)) == 2, driver.poll() and driver.stdout.read()
            nodes[0].kill()
            output = driver.communicate(timeout=200)[0]
        assert driver.returncode == 0, output
        assert "Waiting for the autoscaler" in output
        assert "will be retried" in output
        wait_until(lambda: not list_worker_raylets(cluster))
    assert_study_complete(tmp_path / "study", 2)
    assert len(list(tmp_path.glob("ray/cache-0/images/*.npy"))) == 1  # the nodes had to fetch the images
