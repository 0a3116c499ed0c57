import os
import subprocess
import sys
import tempfile

import pytest
import ray

from reidsearch.errors import UserError
from reidsearch.execution import connection


def test_start_timeout_is_retried_and_reported_in_one_line(monkeypatch):
    cpu_counts = []

    def raise_timeout(address, num_cpus, **options):
        cpu_counts.append(num_cpus)
        raise Exception("The current node timed out during startup.\nMore lines.")

    monkeypatch.setattr(ray, "init", raise_timeout)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0})
    with pytest.raises(UserError, match="did not start") as error, connection.connect_ray(None):
        pass
    assert "\n" not in str(error.value)
    assert cpu_counts == [1] * 4


def test_temp_directory_is_the_first_short_writable_one(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/a/path/that/is/too/long/for/sockets")
    monkeypatch.setattr(os, "access", lambda path, mode: path != "/tmp")
    assert connection._find_temp_directory() == "/var/tmp"
    monkeypatch.setattr(tempfile, "tempdir", "/scratch")
    assert connection._find_temp_directory() == "/scratch"


def test_local_workers_have_drivers_priority_and_passive_threads():
    with connection.connect_ray(None):
        niceness, policy = ray.get(ray.remote(lambda: (os.nice(0), os.environ["OMP_WAIT_POLICY"])).remote())
    assert (niceness, policy) == (os.nice(0), "PASSIVE")


CONCURRENT_GC_SCRIPT = """
import threading, time, ray
from reidsearch.execution.connection import connect_ray

def create_garbage(references):
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        [[] for _ in range(2000)]
        time.sleep(0.0005)

with connect_ray(None):
    threading.Thread(target=create_garbage, args=[list(map(ray.put, range(2000)))], daemon=True).start()
"""


def test_shutdown_survives_garbage_collection_in_another_thread():
    result = subprocess.run([sys.executable, "-c", CONCURRENT_GC_SCRIPT], capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stderr
