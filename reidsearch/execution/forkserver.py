"""A fork server that imports a worker's modules once, so that the local Ray's workers start immediately.

This module has no heavy imports, so the server can load its modules while the driver loads its own.
"""

import gc
import importlib.metadata
import json
import os
import runpy
import secrets
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from reidsearch.execution.environment import get_ray_environment
from reidsearch.execution.launcher import is_peer_current_user

_SUPPORTED_RAY_VERSION = "2.61."
"""Whether Ray's worker script is safe to run after a fork depends on its internals, so other versions do not fork."""
_PRELOADED_MODULES = ("reidsearch.execution.worker", "torch._dynamo")
"""torch imports `_dynamo` when the first optimiser is constructed."""
_FORK_SAFE_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
"""Neither a thread pool nor a CUDA context survives a fork. Each trial sets its thread count."""

_active_socket_names: list[str] = []
"""The socket name of the running server, if there is one."""


def supports_fork_server() -> bool:
    """Return whether the fork server works on this platform, with the installed version of Ray."""
    return sys.platform == "linux" and importlib.metadata.version("ray").startswith(_SUPPORTED_RAY_VERSION)


@contextmanager
def start_fork_server(address: str | None = None) -> Iterator[str]:
    """Start the fork server and yield its socket name. Nested blocks share the outermost block's server.

    No server starts, and the name is empty, with a cluster `address`, if Ray is already initialised, or unless
    `supports_fork_server()`.
    """
    if _active_socket_names:
        yield _active_socket_names[0]
        return
    if address or not supports_fork_server() or ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
        yield ""
        return
    socket_name = f"reidsearch-{secrets.token_hex(8)}"
    environment = (
        os.environ | get_ray_environment() | _FORK_SAFE_ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )
    with socket.socket(socket.AF_UNIX) as listener:  # requests queue in its backlog until the imports finish
        listener.bind("\0" + socket_name)
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=environment,
            start_new_session=True,
        )
    with server:
        try:
            _active_socket_names.append(socket_name)
            yield socket_name
        finally:
            _active_socket_names.clear()
            server.kill()


def _preload_modules() -> None:
    gc.disable()
    for module in _PRELOADED_MODULES:
        importlib.import_module(module)
    gc.freeze()  # a collection would write to every object, and so copy the pages that workers share
    gc.enable()
    if sys.modules["torch"].cuda.is_initialized():
        sys.exit("A preloaded module initialised CUDA, which a forked worker cannot use.")


def _fork_on_request(listener: socket.socket) -> socket.socket:
    """Fork for every launcher that connects, and return that connection in the child.

    The server itself never returns: it exits when the driver closes its stdin.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reap exited workers automatically
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if is_peer_current_user(connection) and os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return connection
        connection.close()
    os._exit(0)


def _run_worker(connection: socket.socket) -> None:
    """Run Ray's worker script with the arguments and environment that the launcher sends over `connection`."""
    os.setsid()  # Ray kills a worker's entire process group
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with connection.makefile("rb") as request:
        sys.argv, environment = json.loads(request.readline())
    os.environ.clear()
    os.environ.update(environment)
    connection.sendall(b"\n")
    threading.Thread(target=_wait_and_exit, args=[connection], daemon=True).start()
    runpy.run_path(sys.argv[0], run_name="__main__")


def _wait_and_exit(connection: socket.socket) -> None:
    """Exit this process when the launcher closes `connection`."""
    try:
        connection.recv(1)
    finally:
        os._exit(1)


if __name__ == "__main__":
    _preload_modules()
    _run_worker(_fork_on_request(socket.socket(fileno=int(sys.argv[1]))))
