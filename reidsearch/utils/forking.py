"""Running independent tasks on several cores, in forked processes that need no imports or pickled arguments."""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from reidsearch.utils.resources import get_cpu_limit

T = TypeVar("T")

_MAX_PROCESSES = 8
_worker_tasks: list[Callable[[], Any]] = []


def run_in_forks(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Start `tasks` in order, and return their results, which must be picklable. A task must have no side effects.

    They run in this process unless it can fork safely: on Linux, with no other thread that might hold a lock.
    """
    process_count = min(get_cpu_limit(), len(tasks), _MAX_PROCESSES)
    can_fork = sys.platform == "linux" and threading.active_count() == 1 and not multiprocessing.parent_process()
    if process_count < 2 or not can_fork:
        return [task() for task in tasks]
    with multiprocessing.get_context("fork").Pool(process_count, _initialize_worker, [tasks]) as pool:
        return pool.map(_run_task, range(len(tasks)), chunksize=1)


def _initialize_worker(tasks: Sequence[Callable[[], Any]]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles an interrupt, and terminates its workers
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _worker_tasks[:] = tasks


def _run_task(index: int) -> Any:
    return _worker_tasks[index]()
