"""Thread pools that sleep while idle. A spinning pool stalls as soon as another program takes one of its cores."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def disable_spin_waiting() -> None:
    """Make idle OpenMP threads sleep, unless the user's environment already sets a wait policy."""
    if "OMP_WAIT_POLICY" in os.environ:
        return
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    if "torch" in sys.modules and "GOMP_SPINCOUNT" not in os.environ:  # libgomp read the variable when torch loaded it
        from threadpoolctl import ThreadpoolController

        for runtime in ThreadpoolController().select(prefix="libgomp").lib_controllers:
            _throttle_libgomp(runtime.dynlib)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run the loaded OpenBLAS libraries of NumPy and SciPy on one thread, and restore their thread counts afterwards.

    OpenBLAS has no passive mode: the calling thread always spins until the others finish. Torch is not affected.
    """
    from threadpoolctl import ThreadpoolController

    with ThreadpoolController().select(threading_layer="pthreads").limit(limits=1):
        yield


def _throttle_libgomp(libgomp: ctypes.CDLL) -> None:
    """Cut a loaded libgomp's spin count from 300,000 to 100. It has no function that sets the wait policy.

    As its manual says under GOMP_SPINCOUNT, it uses the lower count while it has more threads than cores. So a daemon
    thread creates a team of that size and never uses it again. The team sleeps for as long as that thread lives.
    """
    from reidsearch.utils.resources import get_affinity_count

    team_started = threading.Event()

    def create_idle_team() -> None:
        try:
            no_operation = libgomp.omp_get_thread_num
            libgomp.GOMP_parallel(no_operation, None, get_affinity_count() + 1, 0)
        finally:
            team_started.set()
        threading.Event().wait()

    threading.Thread(target=create_idle_team, name="reidsearch-idle-openmp-team", daemon=True).start()
    team_started.wait()
