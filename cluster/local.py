"""A multi-node Ray cluster on this machine, on loopback only, for trying out --address. Ctrl-C stops it.

Each node has a separate, empty cache, as a separate machine would.
"""

import argparse
import json
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import psutil
from ray.cluster_utils import FAKE_HEAD_NODE_ID, Cluster

from reidsearch.execution.connection import isolate_ray
from reidsearch.utils.files import write_text

_OBJECT_STORE_BYTES = 2**28
_IDLE_TIMEOUT_MINUTES = 0.15


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def configure_autoscaler(directory: Path, nodes: int, cpus: int) -> dict[str, object]:
    """Configure Ray's autoscaler to add up to `nodes` local nodes of `cpus` CPUs. Return the head node's options."""
    port, resources = find_free_port(), {"CPU": cpus, "object_store_memory": _OBJECT_STORE_BYTES}
    module = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    # The built-in type `fake_multinode` needs a defaults file that Ray's wheel lacks.
    provider = {
        "type": "external",
        "module": module,
        "gcs_address": f"127.0.0.1:{port}",
        "head_node_id": FAKE_HEAD_NODE_ID,
    }
    provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
    node_types = {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": nodes},
    }
    config = {"cluster_name": "local", "provider": provider | {"launch_multiple": True}, "auth": {}}
    config |= {"available_node_types": node_types, "head_node_type": "ray.head.default"}
    config |= {"max_workers": nodes, "idle_timeout_minutes": _IDLE_TIMEOUT_MINUTES}
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    config |= {f"{name}_commands": [] for name in commands} | {"file_mounts": {}, "cluster_synced_files": []}
    write_text(file := directory / "autoscaling.json", json.dumps(config))
    os.environ.update(RAY_FAKE_CLUSTER="1", RAY_enable_autoscaler_v2="1", AUTOSCALER_UPDATE_INTERVAL_S="1")
    node_id_variables = dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
    return {"num_cpus": 0, "autoscaling_config": str(file), "gcs_server_port": port, "env_vars": node_id_variables}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where the token and cluster.json are written")
    parser.add_argument("--nodes", type=int, default=2, help="number of nodes, including the head")
    parser.add_argument("--cpus", type=int, default=1, help="CPUs per node")
    parser.add_argument("--autoscale", action="store_true", help="a head without CPUs, to which Ray adds up to --nodes")
    parser.add_argument("--jobs", action="store_true", help="also serve Ray Jobs")
    options = parser.parse_args()
    directory = options.directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    with isolate_ray():
        (token := directory / "token").touch(0o600)
        token.write_text(os.environ["RAY_AUTH_TOKEN"])
        cluster = Cluster()
        try:
            head_options, raylet_pids = {"include_dashboard": options.jobs, "dashboard_port": find_free_port()}, []
            # With Ray's default, a fixed port, the job agent of a second cluster on this machine cannot start.
            head_options["dashboard_agent_listen_port"] = find_free_port()
            jobs = f"http://127.0.0.1:{head_options['dashboard_port']}" if options.jobs else None

            if options.autoscale:
                head_options |= configure_autoscaler(directory, options.nodes, options.cpus)

            def add_node(*signal_arguments: object) -> None:
                os.environ["REIDSEARCH_CACHE"] = str(directory / f"cache-{len(raylet_pids)}")
                node = cluster.add_node(
                    **{"num_cpus": options.cpus, "object_store_memory": _OBJECT_STORE_BYTES}
                    | ({} if raylet_pids else head_options)
                )
                signal.signal(signal.SIGTERM, signal.default_int_handler)  # Ray's handler would drain for 30 s
                raylet_pids.append(node.all_processes["raylet"][0].process.pid)
                state = {"address": cluster.address, "jobs": jobs, "pid": os.getpid(), "raylets": raylet_pids}
                write_text(directory / "cluster.json", json.dumps(state))

            signal.signal(signal.SIGUSR1, add_node)
            for _ in range(1 if options.autoscale else options.nodes):
                add_node()
            print(f"Ready. `kill -USR1 {os.getpid()}` adds a node. In another shell:")
            print(f"  export RAY_AUTH_TOKEN_PATH={token}")
            print(
                f"  reidsearch search quickstart --address {jobs or cluster.address} --out {directory}/study",
                flush=True,
            )
            while True:
                time.sleep(0.2)
        except KeyboardInterrupt:
            pass
        finally:
            descendants = psutil.Process().children(recursive=True)  # the autoscaler's nodes are unknown to `cluster`
            cluster.shutdown()
            for process in descendants:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


if __name__ == "__main__":
    main()
