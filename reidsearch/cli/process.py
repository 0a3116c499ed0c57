"""Process-wide settings that suit the command line, and that the API must not impose on its caller."""

import gc
import os
import signal
import sys
from typing import NoReturn

from reidsearch.utils.console import EscapingStream

_GC_THRESHOLD = 100_000
"""Allocations between garbage collections. At Python's 700, collection is a third of torch's and Ray's import time."""


def _raise_keyboard_interrupt(signal_number: int, frame: object) -> NoReturn:
    raise KeyboardInterrupt


def interrupt_on_hangup() -> None:
    """Raise KeyboardInterrupt when the terminal closes, unless SIGHUP is ignored, as under `nohup`."""
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _raise_keyboard_interrupt)


def configure_process() -> None:
    """Set up garbage collection, SIGTERM, OpenBLAS and standard output. Call this before NumPy is imported."""
    gc.set_threshold(_GC_THRESHOLD)
    signal.signal(signal.SIGTERM, _raise_keyboard_interrupt)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # See reidsearch.utils.threads.limit_blas_threads.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.stdout = EscapingStream(sys.stdout)
