"""The memory of a GPU that several processes use: a trial's limit, and the cause of an out-of-memory error."""

import re

import torch

_CONTEXT_BYTES = 2**30
"""The allowance for a process's memory outside torch's allocator: its CUDA context, kernels and libraries."""
_UNIT_BYTES = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SIZE_PATTERN = rf"([\d.]+) ({'|'.join(_UNIT_BYTES)})"
_GPU_ERROR_PATTERN = re.compile(r"CUDA error: out of memory|CU(BLAS|DNN|SOLVER)_STATUS_\w*ALLOC")


def limit_gpu_memory(device: torch.device, gpu_fraction: float) -> None:
    """Keep this process within `gpu_fraction` of the memory of `device`, so that it cannot take another trial's."""
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    limit = 1.0 if gpu_fraction >= 1 else _subtract_context(gpu_fraction * total_bytes) / total_bytes
    torch.cuda.set_per_process_memory_fraction(limit, device)


def is_caused_by_other_process(message: str) -> bool:
    """Return whether the out-of-memory error with `message` may be due to another process's allocations on the GPU.

    It is not if this process asked for more than its limit. The sizes are read from the message, since another process
    may have freed its memory by now. An error outside torch's allocator has no sizes, and so may be.
    """
    templates = ("Tried to allocate {}", "{} is allocated by PyTorch", "{} is reserved by PyTorch but unallocated")
    required_bytes = sum(_parse_size(template, message) for template in templates)
    if not (total_bytes := _parse_size("total capacity of {}", message)):
        return bool(_GPU_ERROR_PATTERN.search(message))
    return required_bytes < 0.995 * (_parse_size("{} allowed", message) or _subtract_context(total_bytes))  # rounded


def _subtract_context(byte_count: float) -> float:
    return max(byte_count - _CONTEXT_BYTES, byte_count / 2)


def _parse_size(template: str, message: str) -> float:
    """Return the bytes that `message` states at the braces of `template`, or 0 if it does not match."""
    match = re.search(template.format(_SIZE_PATTERN), message)
    return float(match[1]) * _UNIT_BYTES[match[2]] if match else 0
