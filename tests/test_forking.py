"""Tasks run in forked processes only while that is safe, with the same results either way."""

import subprocess
import sys

SCRIPT = """
import os, threading
from reidsearch.utils import forking
forking.get_cpu_limit = lambda: 2
tasks = [lambda index=index: (index, os.getpid()) for index in range(5)]
indices, process_ids = zip(*forking.run_in_forks(tasks))
assert indices == tuple(range(5)) and os.getpid() not in process_ids
try:
    forking.run_in_forks([lambda: 1, lambda: 1 / 0])
except ZeroDivisionError:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
assert forking.run_in_forks(tasks) == [(index, os.getpid()) for index in range(5)]
"""


def test_results_keep_their_order_and_errors_propagate_and_a_thread_prevents_forking():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
