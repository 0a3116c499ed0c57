"""CPU and memory limits, on a mock of a 128-core node's cgroup files."""

import os
from types import SimpleNamespace

import pytest
import torch

from reidsearch.config.launch import Launch
from reidsearch.config.schema import RuntimeConfig
from reidsearch.execution import capacity
from reidsearch.training import devices
from reidsearch.utils import resources

CGROUP_V1, CGROUP_V2 = "4:memory:/job/step\n1:cpu,cpuacct:/job/step\n", "0::/job/step\n"


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(128)))
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(total=10**12))
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)

    def write_files(membership, files):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)

    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (CGROUP_V2, {"job/step/cpu.max": "max 100000\n"}, 128),
        (CGROUP_V2, {"job/step/cpu.max": "max 100000\n", "job/cpu.max": "850000 100000\n"}, 8),
        (CGROUP_V2, {"cpu.max": "90000 100000\n"}, 1),
        (CGROUP_V1, {"cpu/job/cpu.cfs_quota_us": "400000\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 4),
        (CGROUP_V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 128),
    ],
)
def test_cpu_limit_follows_tightest_cgroup_quota(write_cgroups, membership, files, expected):
    write_cgroups(membership, files)
    assert resources.get_cpu_limit() == expected


def test_cpu_limit_follows_affinity(write_cgroups, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {4, 5, 6})
    assert resources.get_cpu_limit() == 3


def test_cpu_limit_follows_slurm_allocation_without_binding(write_cgroups, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    assert resources.get_cpu_limit() == 8


@pytest.mark.parametrize(
    ("membership", "name"), [(CGROUP_V1, "memory/job/memory.limit_in_bytes"), (CGROUP_V2, "job/memory.max")]
)
def test_parallel_trials_fit_job_memory_limit(write_cgroups, monkeypatch, membership, name):
    write_cgroups(membership, {name: f"{9 * 10**9}\n", "job/step/memory.max": "max\n"})
    monkeypatch.setattr(capacity, "_list_node_resources", lambda: [{"CPU": 128, "memory": 7e11}])
    assert capacity.Capacity(Launch(), is_local=True).count_slots() == 4


@pytest.mark.parametrize(("requested", "expected"), [(None, 2), (3, 3)])
def test_cgroup_quota_caps_default_torch_threads_only(write_cgroups, requested, expected):
    write_cgroups(CGROUP_V2, {"cpu.max": "200000 100000\n"})
    with devices.preserve_rng_and_threads():
        torch.set_num_threads(4)
        devices.configure_runtime(RuntimeConfig(threads=requested), torch.device("cpu"))
        assert torch.get_num_threads() == expected
