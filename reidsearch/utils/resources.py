"""The CPU cores and memory that this process may use, which under taskset, Slurm or Docker are not the machine's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def get_cpu_limit() -> int:
    """Return the number of usable cores, at least 1: the minimum of CPU affinity, cgroup quota and Slurm allocation."""
    limits = [get_affinity_count()]
    if slurm_cpu_count := os.environ.get("SLURM_CPUS_ON_NODE"):
        limits.append(int(slurm_cpu_count))
    quotas = [*_read_cgroup_values("", "cpu.max"), *_read_cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    limits += [int(quota) // int(period) for quota, period in quotas if quota.isdecimal()]  # unlimited is "max" or -1
    return max(1, min(limits))


def get_affinity_count() -> int:
    """Return the number of cores that this process can be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_memory_limit() -> int:
    """Return the usable memory in bytes: the minimum of physical memory and the cgroup limits."""
    limits = [*_read_cgroup_values("", "memory.max"), *_read_cgroup_values("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(limit) for [limit] in limits if limit.isdecimal())])


def _read_cgroup_values(controller: str, *file_names: str) -> Iterator[list[str]]:
    """Yield the fields of `file_names` for this process's cgroup and each ancestor, whose limits apply too.

    `controller` is a cgroup v1 controller, or "" for the unified v2 hierarchy.
    """
    memberships = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for membership in memberships:
        _, controllers, cgroup_path = membership.split(":", 2)
        if controller in controllers.split(","):
            cgroup = Path(cgroup_path.lstrip("/"))
            for directory in (_CGROUP_ROOT / controller / level for level in (cgroup, *cgroup.parents)):
                with suppress(OSError):  # the controller is off at this level, or a container does not mount it
                    yield [field for name in file_names for field in (directory / name).read_text().split()]
