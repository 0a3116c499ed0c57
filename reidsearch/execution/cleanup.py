"""A watchdog process that removes the local Ray's processes and files when the driver exits or is killed.

Without it, Ray's agents outlive a killed driver by a minute, and its temporary directory is never removed.
"""

import os
import select
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def start_cleanup_process(directory: str) -> Iterator[Callable[[], object]]:
    """Remove `directory` and kill the processes started in the block, when the block exits or this process dies.

    Yield a function to call once those processes have all started. Processes that start later are not killed.
    """
    command = [sys.executable, "-P", __file__, directory]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
    ) as watchdog:
        requests, responses = watchdog.stdin, watchdog.stdout
        assert requests and responses
        responses.readline()
        yield lambda: (requests.write(b"\n"), responses.readline())


def _run_watchdog(directory: str) -> None:
    """Track the driver's new descendants until a line arrives on stdin, and clean up when stdin closes."""
    driver = psutil.Process(os.getppid())
    existing_processes = set(driver.children(recursive=True))
    new_processes: set[psutil.Process] = set()
    os.write(1, b"\n")
    with suppress(psutil.Error, BrokenPipeError):
        is_startup_complete = False
        while not is_startup_complete:
            is_startup_complete = bool(select.select([sys.stdin], [], [], 0.05)[0])
            new_processes |= set(driver.children(recursive=True)) - existing_processes
        os.write(1, b"\n")
    sys.stdin.read()
    for process in new_processes:  # psutil checks the creation time, so a reused PID is not killed
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(new_processes, 0.5)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _run_watchdog(sys.argv[1])
