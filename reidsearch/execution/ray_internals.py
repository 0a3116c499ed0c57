"""All uses of Ray's private API. A test fails when Ray moves one of these names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray._private import node, parameter, ray_constants, services, state, utils, worker
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
from ray.air._internal import usage
from ray.autoscaler.v2 import sdk
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2, gcs_pb2
from ray.tune.execution import class_cache
from ray.util.placement_group import PlacementGroup

from reidsearch.execution.overrides import override_attributes

DEFAULT_WORKER_SCRIPT = str(Path(node.__file__).parent / "workers" / "default_worker.py")


@contextmanager
def override_constants(**values: Any) -> Iterator[None]:
    """Override `values` in `ray_constants`, which Ray reads from the environment only on import."""
    with override_attributes(ray_constants, **values):
        yield


@contextmanager
def disable_node_services(worker_script: str) -> Iterator[None]:
    """Make a Ray started in the block launch its workers with `worker_script`, and skip its auxiliary services.

    The autoscaler, log monitor, API server and metrics agent each cost a Python process, and a local search uses none.
    """
    create_params = partial(parameter.RayParams, worker_path=worker_script, no_monitor=True, include_log_monitor=False)
    with (
        override_attributes(parameter, RayParams=create_params),
        override_attributes(services, start_api_server=lambda *args, **kwargs: ("", None)),
        override_attributes(utils, get_dashboard_dependency_error=ImportError),  # as in a minimal installation
    ):
        yield


@contextmanager
def disable_actor_runtime_env() -> Iterator[None]:
    """Remove the runtime environment of Tune's actors, whose variables a local Ray's workers inherit anyway.

    An actor with a runtime environment cannot use a prestarted worker, and waits for a script that imports Ray again.
    """
    with override_attributes(class_cache, DEFAULT_ENV_VARS={}, ENV_VARS_TO_PROPAGATE=()):
        yield


def get_aws_credentials() -> dict[str, str]:
    """Return the driver's AWS environment variables that Tune copies into its actors, but not into other workers."""
    names = class_cache.ENV_VARS_TO_PROPAGATE
    return {name: value for name, value in os.environ.items() if name in names and name.startswith("AWS_")}


def summarize_ray_error(error: object) -> str:
    """Return the last line of Ray's `error`. The lines before it are a remote traceback."""
    return str(error).strip().rpartition("\n")[2][:500]


@contextmanager
def withhold_aws_credentials() -> Iterator[None]:
    """Stop Tune from sending the driver's AWS credentials to the cluster."""
    other_names = set(class_cache.ENV_VARS_TO_PROPAGATE) - get_aws_credentials().keys()
    with override_attributes(class_cache, ENV_VARS_TO_PROPAGATE=other_names):
        yield


@contextmanager
def disable_callback_tagging() -> Iterator[None]:
    """Stop Tune from tagging callbacks for its usage report, which imports MLflow before the first trial."""
    with override_attributes(usage, tag_callbacks=lambda *args, **kwargs: None):
        yield


def reset_auth_token() -> None:
    """Make Ray read its authentication mode and token from the environment again."""
    Config.initialize("")  # Ray 2.56 reads the mode only on import
    AuthenticationTokenLoader.instance().reset_cache()


def list_node_types() -> list[dict[str, float]]:
    """Return the resources of each node type that the autoscaler may add. Autoscaler v2 reports none."""
    config = state.state.get_cluster_config()
    return [dict(group.resources) for group in config.node_group_configs if group.max_count] if config else []


def is_v2_autoscaling() -> bool:
    """Return whether autoscaler v2 runs on a provider that can add nodes. Such nodes have an instance ID."""
    gcs = worker.global_worker.gcs_client
    nodes = sdk.get_cluster_resource_state(gcs).node_states
    return any(node.instance_id for node in nodes) and is_autoscaler_v2(True, gcs)


def is_infeasible(request: dict[str, float]) -> bool:
    """Return whether the autoscaler has found that none of its node types satisfies the pending `request`."""
    reply = autoscaler_pb2.GetClusterStatusReply.FromString(worker.global_worker.gcs_client.get_cluster_status())
    bundle = {name: amount for name, amount in request.items() if amount}
    infeasible_requests = reply.autoscaling_state.infeasible_resource_requests
    return any(dict(infeasible.resources_bundle) == bundle for infeasible in infeasible_requests)


def get_actor(tune_trial: Any) -> Any:
    """Return the handle of the actor that runs `tune_trial`."""
    return tune_trial.temporary_state.ray_actor


def remove_orphaned_placement_groups() -> bool:
    """Remove the placement groups of this job's dead Ray Train controllers, and return whether there was one.

    Ray would keep them until the job ends. Ray Train's own cleaner needs the dashboard, which a local Ray lacks.
    """
    job_id, was_removed = worker.global_worker.current_job_id.binary(), False
    for entry in state.state._connect_and_get_accessor().get_placement_group_table():
        group = gcs_pb2.PlacementGroupTableData.FromString(entry)
        if group.state == group.REMOVED or group.creator_job_id != job_id or not group.creator_actor_dead:
            continue
        if state.actors(group.creator_actor_id.hex()).get("ActorClassName") == "TrainController":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
            was_removed = True
    return was_removed


def omit_train_callbacks(trainer: Any, *class_names: str) -> None:
    """Make the Ray Train `trainer` run without its default callbacks of the classes `class_names`."""
    callbacks = trainer._create_default_callbacks()
    trainer._create_default_callbacks = lambda: [item for item in callbacks if type(item).__name__ not in class_names]
