"""Memory on a shared GPU. The GPU is a mock, and the messages follow the format of torch's CUDA allocator."""

from types import SimpleNamespace

import pytest
import ray
import torch

from reidsearch.execution.devices import get_trial_device
from reidsearch.training import devices
from reidsearch.training.error_classification import classify_error

GIB = 2**30


def create_allocator_error(requested, allocated, allowed=""):
    return torch.OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {requested}. GPU 0 has a total capacity of 80.00 GiB of which "
        f"5.56 MiB is free. Including non-PyTorch memory, this process has 1.00 GiB memory in use. {allowed}"
        f"Of the allocated memory {allocated} is allocated by PyTorch, and 512.00 MiB is reserved by PyTorch but "
        "unallocated. If reserved but unallocated memory is large try setting PYTORCH_CUDA_ALLOC_CONF."
    )


@pytest.mark.parametrize(
    ("gpu_fraction", "total_gib", "expected_gib"), [(0.25, 80, 19), (0.5, 16, 7), (0.1, 8, 0.4), (1.0, 80, 80)]
)
def test_trial_is_limited_to_its_fraction_of_gpu_memory(monkeypatch, gpu_fraction, total_gib, expected_gib):
    limits, context = [], SimpleNamespace(get_assigned_resources=lambda: {"CPU": 1.0, "GPU": gpu_fraction})
    monkeypatch.setattr(ray, "get_gpu_ids", lambda: [0])
    monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
    monkeypatch.setattr(devices, "get_gpu_error", lambda: None)
    monkeypatch.setattr(devices, "get_default_device", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=total_gib * GIB))
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda limit, _: limits.append(limit))
    get_trial_device()
    assert limits == [pytest.approx(expected_gib / total_gib)]


@pytest.mark.parametrize(
    "error",
    [
        create_allocator_error("2.00 GiB", "17.00 GiB", "19.00 GiB allowed; "),
        create_allocator_error("20.00 MiB", "18.49 GiB", "19.00 GiB allowed; "),
        create_allocator_error("4.00 GiB", "75.00 GiB"),
        create_allocator_error("400.00 GiB", "0 bytes"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4503599627370496 bytes."),
    ],
)
def test_request_above_own_limit_is_a_memory_error(error):
    assert classify_error(error).kind == "memory"


@pytest.mark.parametrize(
    "error",
    [
        create_allocator_error("2.00 GiB", "10.00 GiB", "19.00 GiB allowed; "),
        create_allocator_error("2.00 GiB", "40.00 GiB"),
        RuntimeError("CUDA error: out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
def test_request_within_own_limit_is_an_infrastructure_error(error):
    failure = classify_error(error)
    assert failure.kind == "machine"
    assert "another process" in failure.cause
