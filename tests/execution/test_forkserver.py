import os
import subprocess
import sys

import psutil
import pytest
import ray

from reidsearch import api
from reidsearch.execution import launcher
from reidsearch.execution.connection import connect_ray
from reidsearch.execution.forkserver import start_fork_server, supports_fork_server
from tests.helpers import write_space


def list_fork_servers():
    children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "forkserver" in " ".join(child.cmdline())]


@pytest.mark.skipif(not supports_fork_server(), reason="the fork server does not support this version of Ray")
def test_forked_worker_has_preloaded_modules_and_exits_with_ray():
    def get_worker_state():
        return os.getpid(), os.getppid(), {"torch", "timm", "ray.tune", "mlflow"} & set(sys.modules)

    existing_processes = set(
        psutil.Process().children(recursive=True)
    )  # such as the resource tracker of another test's pool
    with start_fork_server(), connect_ray(None):
        [server] = list_fork_servers()
        worker_pid, parent_pid, imported = ray.get(ray.remote(get_worker_state).remote())
        new_processes = set(psutil.Process().children(recursive=True)) - existing_processes
    assert parent_pid == server.pid
    assert imported == {"torch", "timm", "ray.tune"}
    assert worker_pid in [process.pid for process in new_processes]
    _, remaining_processes = psutil.wait_procs(new_processes, 5)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in remaining_processes)


def test_rejected_search_leaves_no_server(tmp_path):
    with pytest.raises(api.UserError, match="absent"):
        api.search(write_space(tmp_path), data=tmp_path / "absent", out=tmp_path / "study", trials=1)
    assert not list_fork_servers()


def test_no_server_starts_for_a_cluster_address():
    with start_fork_server("127.0.0.1:6379") as socket_name:
        assert not socket_name
        assert not list_fork_servers()


def test_no_server_starts_for_another_ray_version(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"ray": "2.56.0"}.get)
    with start_fork_server() as socket_name:
        assert not socket_name
        assert not list_fork_servers()


def test_launcher_falls_back_to_default_worker_without_a_server(tmp_path):
    (default_script := tmp_path / "default_worker.py").write_text("import sys; print(sys.argv[1:])")
    with start_fork_server() as socket_name:
        environment = os.environ | {
            launcher.SERVER_VARIABLE: socket_name,
            launcher.DEFAULT_WORKER_VARIABLE: str(default_script),
        }
    output = subprocess.check_output([sys.executable, launcher.__file__, "--port=1"], env=environment, text=True)
    assert output == "['--port=1']\n"
