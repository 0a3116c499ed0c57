"""The workers of `auto`'s refit: the selected runs take the idle ones, if a timing shows that they gain from them."""

import statistics

from reidsearch.config.keys import build_config
from reidsearch.errors import UserError
from reidsearch.execution.capacity import Capacity
from reidsearch.execution.profiling import measure_parallel_steps
from reidsearch.records import Trial
from reidsearch.search.session import Session
from reidsearch.training.error_classification import WorkerError, classify_error
from reidsearch.utils.console import get_logger

logger = get_logger(__name__)

_MIN_REFIT_SECONDS = 120
"""A shorter refit would spend too much of its time on starting the workers."""
_MAX_TIMING_FRACTION = 0.3
_MIN_SPEEDUP = 1.2
_MIN_IDENTITIES_PER_WORKER = 2


def choose_refit_capacity(session: Session, members: list[Trial], weights: list[float], seconds: float) -> Capacity:
    """Return the resources of each of `members`, for a refit of `seconds`. `weights` are theirs in the model.

    Each gets its share of a node's cores, and of the other nodes or GPUs unless the user has set `--workers`.
    """
    capacity, stager = session.cluster[0].divide_nodes(len(members)), session.cluster[1]
    slot_count = min(capacity.count_slots(), capacity.with_workers(2).count_worker_slots())
    max_worker_counts = (member.config["train.identities"] // _MIN_IDENTITIES_PER_WORKER for member in members)
    worker_count = min(slot_count // len(members), *max_worker_counts)
    if capacity.worker_count > 1 or worker_count < 2 or seconds < _MIN_REFIT_SECONDS:
        return capacity
    assert session.metadata.space
    group_capacity, space = capacity.with_workers(worker_count), session.metadata.space
    configs = [
        build_config(space.relocate_paths(member.config)).with_runtime(threads=capacity.launch.cpus)
        for member in members
    ]
    runs = [(config, stager.stage_workload(config, "validation", for_timing=True)) for config in configs]
    try:
        timings = measure_parallel_steps(runs, group_capacity, _MAX_TIMING_FRACTION * seconds)
    except (UserError, WorkerError) as error:
        logger.warning(f"The refit does not use {worker_count} workers for each run: {classify_error(error).cause}")
        return capacity
    speedups = []
    for member, (single_seconds, group_seconds) in zip(members, timings, strict=True):
        if throughput := member.progress.throughput:  # unlike the timing, a trial may have been compiled
            single_seconds = min(single_seconds, throughput.seconds_per_step)
        speedups.append(single_seconds / group_seconds)
    speedup = statistics.fmean(speedups, weights)
    logger.info(f"On {worker_count} workers, the selected runs train {speedup:.1f} times as fast as on one.")
    return group_capacity if speedup >= _MIN_SPEEDUP else capacity
