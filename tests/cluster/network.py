"""Hosts made of Linux namespaces, on a bridge with no route out. The machine's own network is not changed."""

import ctypes
import fcntl
import os
import random
import select
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.helpers import ROOT

HOME = "/run/home"
ADDRESSES = {"head": "10.77.0.1", "node1": "10.77.0.2", "node2": "10.77.0.3", "switch": "10.77.0.254"}
_UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
_MTU = 9000
_CLONE_NEWNET, _TUNSETIFF, _IFF_TAP, _IFF_NO_PI = 0x40000000, 0x400454CA, 0x0002, 0x1000


def require_programs(*names):
    if missing_names := [name for name in names if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing_names)}")


class Host:
    """Network, mount, hostname and PID namespaces, with a private home, /run, /tmp and /dev/shm.

    Of the temporary directories, it sees only `shared_paths` and the code. Its processes die with this process.
    """

    def __init__(self, name, shared_paths, log_directory):
        self.name, self.address, self.log_file = name, ADDRESSES[name], log_directory / f"{name}.log"
        search_paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if os.path.isdir(path)]  # noqa: PTH112
        paths = [shlex.quote(str(path)) for path in (ROOT, sys.prefix, *search_paths, *shared_paths)]
        hosts = "".join(f"{address} {host_name}\n" for host_name, address in ADDRESSES.items())
        script = [
            f"hostname {name}; ip link set lo up; mount -t tmpfs tmpfs /run; mkdir {HOME}",
            f"echo '{{}}' > {HOME}/ray_bootstrap_config.yaml",  # stops Ray from querying cloud metadata addresses
            f"echo '127.0.0.1 localhost\n{hosts}' > /run/hosts; mount --bind /run/hosts /etc/hosts",
            *(f"mount --mkdir --rbind {path} /run/shared/{index}" for index, path in enumerate(paths)),
            *(
                f"mount --mkdir -t tmpfs tmpfs {shlex.quote(path)}"
                for path in (tempfile.gettempdir(), "/tmp", "/dev/shm")
            ),
            *(f"mount --mkdir --rbind /run/shared/{index} {path}" for index, path in enumerate(paths)),
            "echo ready; read",
        ]
        pipe = subprocess.PIPE
        self._unshare = subprocess.Popen([*_UNSHARE, "bash", "-ec", "\n".join(script)], stdin=pipe, stdout=pipe)
        assert self._unshare.stdout.readline() == b"ready\n"
        [self._init] = psutil.Process(self._unshare.pid).children()
        self.pid = self._init.pid
        self.environment = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(search_paths),
            "HOME": HOME,
            "HF_HUB_OFFLINE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_MODEL_CATALOG_URI": "",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
        }
        self._processes = []

    def start_process(self, *command, env=None, capture_output=False):
        """Start `command` in the host's home. Its output goes to `log_file`, or with `capture_output` to a pipe."""
        nsenter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts", "--pid", f"--wdns={HOME}"]
        with self.log_file.open("a") as log:
            process = subprocess.Popen(
                [*nsenter, *map(str, command)],
                env=self.environment | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if capture_output else log,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
        self._processes.append(process)
        return process

    def run_command(self, *command, ok=True, env=None):
        """Run `command` and return its output. Assert that it succeeds if and only if `ok`, unless that is None."""
        process = self.start_process(*command, env=env, capture_output=True)
        output = process.communicate(timeout=900)[0]
        assert ok in (None, process.returncode == 0), output
        return output

    def get_path(self, path):
        """Return the path by which this process reaches the host's absolute `path`."""
        return Path(f"/proc/{self.pid}/root{path}")

    def list_processes(self):
        """Return the processes that were started on this host, and their descendants."""
        parents = [psutil.Process(process.pid) for process in self._processes if process.poll() is None]
        return [child for parent in (*parents, self._init) for child in parent.children(recursive=True)]

    def kill_processes(self):
        """Kill the host's processes with SIGKILL. Its files remain."""
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._processes:
            process.wait(60)

    @contextmanager
    def enter_network(self):
        """Move the calling thread into the host's network. Sockets and threads created in the block stay there."""
        libc = ctypes.CDLL(None)
        with Path("/proc/thread-self/ns/net").open() as original, Path(f"/proc/{self.pid}/ns/net").open() as target:
            assert libc.setns(target.fileno(), _CLONE_NEWNET) == 0
            try:
                yield
            finally:
                assert libc.setns(original.fileno(), _CLONE_NEWNET) == 0

    def close(self):
        self._unshare.communicate(timeout=120)


class Network:
    """A `switch` host that holds the bridge, and the hosts attached to it. `stack` closes them."""

    def __init__(self, stack, directory):
        self._stack, self._directory = stack, directory
        self.switch = self._create_host("switch", [])
        self._configure_switch(
            "link add bridge0 up type bridge",
            f"address add {self.switch.address}/24 dev bridge0",
            "link set bridge0 address 02:00:00:00:00:01",  # by default it changes when a port is removed
        )

    def add_host(self, name, shared_paths=()):
        host = self._create_host(name, shared_paths)
        with self.switch.enter_network():  # `ip` must resolve `host.pid` in this process's PID namespace
            peer = f"peer name eth0 mtu {_MTU} netns {host.pid}"
            subprocess.run(f"ip link add {name} mtu {_MTU} up master bridge0 type veth {peer}".split(), check=True)
        host.run_command("sh", "-ec", f"ip address add {host.address}/24 dev eth0; ip link set eth0 up")
        return host

    @contextmanager
    def partition_host(self, host):
        """Silently drop all packets to and from `host` during the block."""
        self._configure_switch(f"link set {host.name} nomaster")
        try:
            yield
        finally:
            self._configure_switch(f"link set {host.name} master bridge0")

    @contextmanager
    def degrade_link(self, host, delay_seconds, loss_rate):
        """Delay and randomly drop the frames of `host` in both directions. Yield the list of dropped frames' sizes.

        They pass through a relay between two TAP devices, because some kernels lack netem.
        """
        with ExitStack() as stack:
            with self.switch.enter_network():
                taps = [stack.enter_context(_open_tap(name)) for name in ("tap0", "tap1")]
            stopped, dropped_sizes = threading.Event(), []
            relay = threading.Thread(
                target=_relay_frames, args=[taps, delay_seconds, loss_rate, dropped_sizes, stopped]
            )
            self._configure_switch(
                "link add bridge1 up type bridge",
                f"link set tap0 mtu {_MTU} up master bridge0",
                f"link set tap1 mtu {_MTU} up master bridge1",
                f"link set {host.name} master bridge1",
            )
            relay.start()
            try:
                yield dropped_sizes
            finally:
                stopped.set()
                relay.join()
                self._configure_switch(f"link set {host.name} master bridge0", "link delete bridge1")

    def _create_host(self, name, shared_paths):
        host = Host(name, shared_paths, self._directory)
        self._stack.callback(host.close)
        return host

    def _configure_switch(self, *commands):
        self.switch.run_command("sh", "-ec", "\n".join(f"ip {command}" for command in commands))


@contextmanager
def create_network(log_directory):
    """Yield an empty `Network`. Skip the test if this user cannot create namespaces."""
    require_programs("ip", "unshare", "nsenter")
    probe = subprocess.run([*_UNSHARE, "ip", "link", "add", "type", "bridge"], capture_output=True, text=True)
    if probe.returncode:
        pytest.skip(f"needs permission to create namespaces and bridges: {probe.stderr.strip()}")
    with ExitStack() as stack:
        yield Network(stack, log_directory)


def _open_tap(name):
    tap = Path("/dev/net/tun").open("r+b", buffering=0)  # noqa: SIM115
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TAP | _IFF_NO_PI))
    return tap


def _relay_frames(taps, delay_seconds, loss_rate, dropped_sizes, stopped):
    rng, queue = random.Random(0), deque()
    while not stopped.is_set():
        timeout = max(0, queue[0][0] - time.monotonic()) if queue else 0.1
        for tap in select.select(taps, [], [], timeout)[0]:
            frame = tap.read(2 * _MTU)
            if rng.random() < loss_rate:
                dropped_sizes.append(len(frame))
            else:
                queue.append((time.monotonic() + delay_seconds, taps[tap is taps[0]], frame))
        while queue and queue[0][0] <= time.monotonic():
            _, target, frame = queue.popleft()
            target.write(frame)
