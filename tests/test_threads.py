"""Idle thread pools use no CPU time, whatever the import order."""

import os
import subprocess
import sys

import numpy as np  # noqa: F401 (loads OpenBLAS)
import pytest
from threadpoolctl import ThreadpoolController

from reidsearch.utils.threads import limit_blas_threads

MEASURE_IDLE_CPU_FRACTION = """
import {modules}, time
torch.set_num_threads(2)
tensor, cpu_seconds, idle_seconds = torch.ones(100_000), 0.0, 0.0
for _ in range(50):
    tensor.add_(1)
    cpu_start, idle_start = time.process_time(), time.monotonic()
    time.sleep(0.005)
    cpu_seconds += time.process_time() - cpu_start
    idle_seconds += time.monotonic() - idle_start
print(cpu_seconds / idle_seconds)
"""


@pytest.mark.parametrize("modules", ["reidsearch, torch", "torch, reidsearch"])
def test_openmp_threads_sleep_between_operations(modules):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "GOMP_", "MKL_"))}
    command = [sys.executable, "-c", MEASURE_IDLE_CPU_FRACTION.format(modules=modules)]
    assert float(subprocess.check_output(command, env=environment, timeout=120)) < 0.05


def test_blas_limit_is_restored_for_caller():
    openblas = ThreadpoolController().select(threading_layer="pthreads")
    with openblas.limit(limits=2):
        with limit_blas_threads():
            assert {library["num_threads"] for library in openblas.info()} == {1}
        assert {library["num_threads"] for library in openblas.info()} == {2}
