"""The resources that one trial requests, and the number of trials that a cluster can run concurrently."""

import copy
import math
import time
from dataclasses import replace

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reidsearch.config.launch import Launch
from reidsearch.errors import UserError
from reidsearch.execution.devices import probe_gpu
from reidsearch.execution.ray_internals import is_infeasible, is_v2_autoscaling, list_node_types, summarize_ray_error
from reidsearch.utils.console import format_duration, get_logger
from reidsearch.utils.resources import get_memory_limit

logger = get_logger(__name__)

_WORKER_BYTES = 1.5e9
_WORKER_MEMORY_FRACTION = 0.7
"""Of the memory limit. Ray leaves the same fraction to workers, but reads only the root cgroup's limit."""
_PROBE_TIMEOUT_SECONDS = 60
_MAX_THREADS = 16
"""A batch is too small to divide among more threads."""
_UNLIMITED = 2**31


class Capacity:
    """The resource request of one worker, and the number of trials of `worker_count` workers that fit on the cluster.

    Parameters
    ----------
    launch
        The requested workers per trial, the CPUs and GPUs of each, and the limit on concurrency.
    is_local
        Whether this process started Ray. A local Ray has no autoscaler, and memory also limits its slots.

    Raises
    ------
    UserError
        If the nodes cannot run one trial, or if `launch.gpus` is above 0 and torch cannot use a node's GPU.
    """

    def __init__(self, launch: Launch, is_local: bool) -> None:
        self.launch, self.is_local = launch, is_local
        self._memory_limit = _WORKER_MEMORY_FRACTION * get_memory_limit()
        node_types = [] if is_local else list_node_types()
        has_v2_autoscaler = not is_local and is_v2_autoscaling()
        gpus = launch.gpus
        if gpus is None:
            gpus = float(any(node.get("GPU") for node in _list_node_resources() + node_types))
        self.request: dict[str, float] = {"CPU": launch.cpus, "GPU": gpus}
        self.can_autoscale = has_v2_autoscaler or any(map(self._count_node_slots, node_types))
        if self.can_autoscale and not self.count_worker_slots():
            self._wait_for_node()
            if launch.gpus is None and any(node.get("GPU") for node in _list_node_resources()):
                self.request["GPU"] = 1.0
        if not self.count_worker_slots():
            nodes = _list_node_resources() + node_types
            maximum = {name: max(node.get(name, 0) for node in nodes) for name in self.request}
            raise UserError(
                f"A trial requests {launch.cpus} CPU and {self.request['GPU']:g} GPU, but no node has more than "
                f"{maximum['CPU']:g} CPU and {maximum['GPU']:g} GPU. Lower --cpus or --gpus, or add a node."
            )
        if self.request["GPU"] and (gpu_error := self._find_gpu_error()):
            if launch.gpus:
                raise UserError(
                    f"--gpus {launch.gpus:g} cannot be satisfied, since {gpu_error}. Fix the node, or use --gpus 0."
                )
            logger.warning(f"Running on the CPU, since {gpu_error}.")
            self.request["GPU"] = 0.0
        if not (self.can_autoscale or self.count_slots()):
            raise UserError(
                f"A run requests {self.describe_request()}, but there is room for only {self.count_worker_slots()}. "
                f"Use --workers {self.count_worker_slots()}, or add a node."
            )

    @property
    def worker_count(self) -> int:
        """The number of workers that train each trial together."""
        return self.launch.workers or 1

    def describe_request(self) -> str:
        """Return the resources of one trial, such as "2 workers of 1 CPU and 1 GPU"."""
        template = "{CPU} CPU and {GPU:g} GPU" if self.request["GPU"] else "{CPU} CPU, with no GPU"
        return (f"{self.worker_count} workers of " if self.worker_count > 1 else "") + template.format(**self.request)

    def count_worker_slots(self) -> int:
        """Return the number of workers that fit on the live nodes."""
        return sum(map(self._count_node_slots, _list_node_resources()))

    def count_slots(self) -> int:
        """Return the number of trials that fit on the live nodes, at most `launch.parallel`."""
        return min(self.count_worker_slots() // self.worker_count, self.launch.parallel or _UNLIMITED)

    def get_target_concurrency(self) -> int:
        """Return the number of trials to keep submitted.

        With an autoscaler this exceeds the slot count, since pending trials are the demand that adds nodes. Trials
        of several workers make no such demand, since one that waits for its workers cannot be told from a stalled one.
        """
        slot_count = self.count_slots()
        if self.can_autoscale and self.worker_count == 1:
            slot_count += max(2, slot_count // 2)
        return min(max(1, slot_count), self.launch.parallel or _UNLIMITED)

    def with_workers(self, worker_count: int) -> "Capacity":
        """Return the capacity for trials of `worker_count` workers each. Several workers each take an entire GPU."""
        capacity = copy.copy(self)
        if worker_count > 1:
            capacity.request = self.request | {"GPU": float(bool(self.request["GPU"]))}
        capacity.launch = replace(self.launch, workers=worker_count, gpus=capacity.request["GPU"])
        return capacity

    def widen_trials(self, runs_per_node: int) -> "Capacity":
        """Return the capacity in which at most `runs_per_node` CPU runs share the cores of all of a node's slots."""
        max_node_slots = max(1, *map(self._count_node_slots, _list_node_resources()))
        node_cpus = min(max_node_slots, (self.launch.parallel or _UNLIMITED) * self.worker_count) * self.launch.cpus
        cpus = max(self.launch.cpus, min(node_cpus // (runs_per_node * self.worker_count), _MAX_THREADS))
        if self.request["GPU"]:
            return self
        widened = copy.copy(self)
        widened.launch, widened.request = replace(self.launch, cpus=cpus), self.request | {"CPU": cpus}
        return widened

    def divide_nodes(self, run_count: int) -> "Capacity":
        """Return the capacity in which `run_count` CPU runs share the cluster's largest nodes."""
        slot_counts = list(map(self._count_node_slots, _list_node_resources()))
        return self.widen_trials(math.ceil(run_count / slot_counts.count(max(slot_counts))))

    def _wait_for_node(self) -> None:
        """Block until the autoscaler adds a suitable node. A pending task is the demand that makes it do so."""
        logger.info("No node can run a trial yet. Waiting for the autoscaler to add one.")
        resources = f"{self.launch.cpus} CPU and {self.request['GPU']:g} GPU"
        task = ray.remote(num_cpus=self.request["CPU"], num_gpus=self.request["GPU"])(lambda: None).remote()
        deadline = time.monotonic() + self.launch.stall_seconds
        while not ray.wait([task], timeout=0.5)[0]:
            if is_infeasible(self.request):
                ray.cancel(task)
                raise UserError(
                    f"A trial requests {resources}, but the autoscaler has no such node type. Lower --cpus or --gpus."
                )
            if time.monotonic() > deadline:
                ray.cancel(task)
                timeout = format_duration(self.launch.stall_seconds)
                raise UserError(
                    f"No node with {resources} joined within {timeout}. Check `ray status`, or raise --stall-after."
                )

    def _find_gpu_error(self) -> str | None:
        """Probe torch on every GPU node, and return the first error. Nodes whose GPUs stay busy are skipped."""
        probe = ray.remote(num_cpus=0, num_gpus=self.request["GPU"], max_calls=1)(probe_gpu)
        nodes_by_task = {
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(): node
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("GPU")
        }
        ready_tasks, _ = ray.wait(list(nodes_by_task), num_returns=len(nodes_by_task), timeout=_PROBE_TIMEOUT_SECONDS)
        for task in ready_tasks:
            try:
                message = ray.get(task)
            except ray.exceptions.RayError as error:
                message = summarize_ray_error(error)
            if message:
                return f"torch cannot use the GPU that Ray reports on {nodes_by_task[task]['NodeName']}: {message}"
        return None

    def _count_node_slots(self, node: dict[str, float]) -> int:
        slot_count = node.get("CPU", 0) // self.request["CPU"]
        if self.request["GPU"]:
            slot_count = min(slot_count, node.get("GPU", 0) * int(1 / self.request["GPU"] + 1e-9))
        if self.is_local:
            slot_count = min(slot_count, max(1, min(node["memory"], self._memory_limit) // _WORKER_BYTES))
        return int(slot_count)


def _list_node_resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
