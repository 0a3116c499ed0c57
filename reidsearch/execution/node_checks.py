"""Checking the nodes of a cluster before the first trial. Ray itself refuses another version of Ray or Python."""

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reidsearch.errors import UserError
from reidsearch.execution import node_probe
from reidsearch.execution.ray_internals import get_aws_credentials, summarize_ray_error

_S3_REMEDY = "Give the node a role for the bucket, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
_DIRECTORY_REMEDY = "Set --storage to a directory that all nodes share, or to an s3:// URI."

ray.cloudpickle.register_pickle_by_value(node_probe)


def check_nodes(location: str, marker: str, is_s3: bool) -> None:
    """Raise UserError unless every node with a CPU has the driver's reidsearch, and shares the storage at `location`.

    `marker` is a file that the driver has written there. A node that is lost during the check is skipped.
    """
    credentials = get_aws_credentials() if is_s3 else {}
    probe = ray.remote(num_cpus=0, max_calls=1, runtime_env={"env_vars": credentials})(node_probe.probe_node)
    arguments = node_probe.get_package_version(), location, marker, _S3_REMEDY if is_s3 else _DIRECTORY_REMEDY
    nodes = _list_worker_nodes()
    tasks = {
        node_id: probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, False)).remote(*arguments)
        for node_id in nodes
    }
    errors = []
    for node_id, task in tasks.items():
        try:
            message = ray.get(task)
        except ray.exceptions.RayError as error:
            message = f"cannot run trials: {summarize_ray_error(error)}" if node_id in _list_worker_nodes() else None
        if message:
            errors.append(f"Node {nodes[node_id]} {message}")
    if errors:
        raise UserError("\n".join(errors))


def _list_worker_nodes() -> dict[str, str]:
    """Return the name, by ID, of each live node that has a CPU."""
    return {node["NodeID"]: node["NodeName"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")}
