"""The worker script of the local Ray: it requests a worker from the fork server and exits when that worker does.

It runs once for every worker, so it imports only a few standard modules.
"""

import json
import os
import socket
import sys

SERVER_VARIABLE = "REIDSEARCH_FORK_SERVER"
"""The environment variable that holds the fork server's socket name."""
DEFAULT_WORKER_VARIABLE = "REIDSEARCH_STOCK_WORKER"
"""The environment variable that holds the path of Ray's default worker script."""


def is_peer_current_user(connection: socket.socket) -> bool:
    """Return whether the peer of `connection` runs as this user. An abstract socket has no file permissions."""
    credentials = memoryview(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return credentials.cast("I")[1] == os.geteuid()


def _run_forked_worker(arguments: list[str]) -> bool:
    """Have the fork server run `arguments`, and wait for the worker to exit. Return False if none started."""
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect("\0" + os.environ[SERVER_VARIABLE])
            if not is_peer_current_user(server):
                return False
            server.sendall(json.dumps([arguments, dict(os.environ)]).encode() + b"\n")
            if not server.recv(1):
                return False
        except OSError:
            return False
        server.recv(1)
        return True


if __name__ == "__main__":
    command = [os.environ[DEFAULT_WORKER_VARIABLE], *sys.argv[1:]]
    if not _run_forked_worker(command):  # without a server, fall back to a slow start
        os.execv(sys.executable, [sys.executable, *command])
