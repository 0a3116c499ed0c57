"""Starting a local Ray, or connecting to an existing cluster."""

import gc
import logging
import os
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import ray
from huggingface_hub.constants import HF_HOME

from reidsearch.errors import UserError
from reidsearch.execution import launcher, ray_internals
from reidsearch.execution.cleanup import start_cleanup_process
from reidsearch.execution.environment import get_ray_environment
from reidsearch.execution.forkserver import start_fork_server
from reidsearch.execution.overrides import override_environment
from reidsearch.utils.console import get_logger
from reidsearch.utils.files import get_cache_directory
from reidsearch.utils.resources import get_cpu_limit

logger = get_logger(__name__)

_MAX_START_ATTEMPTS = 4
_MAX_TEMP_PATH_BYTES = 22
"""Ray creates its sockets below the temporary directory, and a socket path is limited to 107 bytes."""
_USER_HOME_VARIABLE = "REIDSEARCH_USERS_HOME"


@contextmanager
def isolate_ray() -> Iterator[str]:
    """Make Ray processes started in the block listen on loopback only and contact no external host.

    Yield their temporary directory, which is also their HOME.
    """
    with tempfile.TemporaryDirectory(prefix="ray-", dir=_find_temp_directory(), ignore_cleanup_errors=True) as home:
        # Only a bootstrap file in HOME stops Ray from querying the cloud metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = get_ray_environment() | {
            "HOME": home,
            _USER_HOME_VARIABLE: str(Path.home()),
            "HF_HOME": HF_HOME,
            "PYTHONUSERBASE": site.getuserbase(),
            "REIDSEARCH_CACHE": str(get_cache_directory()),
            "RAY_TMPDIR": home,
        }
        try:
            with override_environment(environment), ray_internals.override_constants(ENABLE_RAY_CLUSTER=False):
                ray_internals.reset_auth_token()
                yield home
        finally:
            ray_internals.reset_auth_token()


def _find_temp_directory() -> str:
    """Return the first writable temporary directory whose path is short enough for Ray's sockets."""
    for directory in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"):
        if len(os.fsencode(directory)) <= _MAX_TEMP_PATH_BYTES and os.access(directory, os.W_OK):
            return directory
    raise UserError(
        f"Ray needs a temporary directory: set TMPDIR to a writable path of at most {_MAX_TEMP_PATH_BYTES} bytes."
    )


def restore_home() -> None:
    """Reset HOME to the user's, which holds credentials and compiler caches. Only Ray's services need another."""
    if _USER_HOME_VARIABLE in os.environ:
        os.environ["HOME"] = os.environ[_USER_HOME_VARIABLE]


@contextmanager
def connect_ray(address: str | None) -> Iterator[bool]:
    """Connect to the cluster at `address`, or start a local Ray if it is None. Yield whether one was started.

    If the caller has already initialised Ray, that instance is used and left running.
    Raise UserError if Ray cannot be started or reached.
    """
    if ray.is_initialized():
        yield False
        return
    init_options = {"log_to_driver": False, "logging_level": logging.CRITICAL}
    with (
        ray_internals.override_constants(RAY_ENABLE_UV_RUN_RUNTIME_ENV=False),
        _join_cluster(address, init_options) if address else _start_local_ray(init_options),
    ):
        yield not address


@contextmanager
def _start_local_ray(init_options: dict[str, int]) -> Iterator[None]:
    with start_fork_server() as socket_name, ray_internals.disable_actor_runtime_env():
        variables = {
            launcher.SERVER_VARIABLE: socket_name,
            launcher.DEFAULT_WORKER_VARIABLE: ray_internals.DEFAULT_WORKER_SCRIPT,
        }
        with override_environment(variables), _init_with_retries(init_options):
            yield


@contextmanager
def _init_with_retries(init_options: dict[str, int]) -> Iterator[None]:
    """Start Ray, retrying because a busy machine can exceed its fixed startup timeout."""
    for attempt in range(_MAX_START_ATTEMPTS):
        with ExitStack() as stack:
            mark_started = stack.enter_context(start_cleanup_process(stack.enter_context(isolate_ray())))
            stack.callback(_disconnect_ray)
            try:
                with ray_internals.disable_node_services(launcher.__file__):
                    ray.init("local", num_cpus=get_cpu_limit(), include_dashboard=False, **init_options)
            except Exception as error:  # Ray raises many types, including plain Exception
                reason = str(error).strip().partition("\n")[0][:200]
            else:
                mark_started()
                restore_home()
                yield
                return
        if attempt == 0:
            logger.warning("Ray is slow to start. Retrying.")
    raise UserError(f"Ray did not start in {_MAX_START_ATTEMPTS} attempts ({reason}). Is the machine overloaded?")


@contextmanager
def _join_cluster(address: str, init_options: dict[str, int]) -> Iterator[None]:
    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not port.isdigit()):
        raise UserError(
            f"--address {address} is invalid: use HOST:PORT or auto on a node of the cluster, or http://HOST:8265."
        )
    is_loopback = host in ("127.0.0.1", "localhost")
    with ray_internals.override_constants(ENABLE_RAY_CLUSTER=False) if is_loopback else nullcontext():
        try:
            if host:
                socket.create_connection((host, int(port)), 10).close()  # Ray would retry for minutes
            ray.init(address, **init_options)
        except (OSError, ValueError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            raise UserError(f"Cannot join the Ray cluster at {address}: {error}") from None
        try:
            yield
        finally:
            _disconnect_ray()


def _disconnect_ray() -> None:
    """Shut Ray down with garbage collection off: Ray aborts if another thread frees an ObjectRef meanwhile."""
    was_gc_enabled = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_gc_enabled:
            gc.enable()
