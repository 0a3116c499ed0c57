"""Hardware-dependent settings: device, thread count and precision."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import nn

from reidsearch.config.schema import RuntimeConfig
from reidsearch.models.cpu.conv import replace_convolutions
from reidsearch.models.cpu.transformer import replace_transformer_layers
from reidsearch.training.process_group import has_followers
from reidsearch.utils.console import warn_once
from reidsearch.utils.resources import get_cpu_limit
from reidsearch.utils.threads import limit_blas_threads


def get_default_device() -> torch.device:
    """Return the current GPU, or else the CPU. Warn if a GPU is present but unusable."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if gpu_error := get_gpu_error():
        warn_once(f"Running on the CPU, since torch cannot use the GPU: {gpu_error}.")
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


@cache
def get_gpu_error() -> str | None:
    """Return the error that torch raises when it computes on this process's GPU, or None if the GPU works."""
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA raises AssertionError
        return str(error).strip().partition("\n")[0][:300].rstrip(".")
    return None


def get_device_name(device: torch.device) -> str:
    """Return the model name of a GPU `device`, or "CPU" with the thread count, and the number of several workers."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} thread(s)"
    return f"{name}, {torch.distributed.get_world_size()} workers" if has_followers() else name


def configure_runtime(runtime: RuntimeConfig, device: torch.device) -> None:
    """Apply `runtime.threads` to the process, and tune cuDNN or the allocator for `device`."""
    if runtime.threads:
        torch.set_num_threads(runtime.threads)
    elif torch.get_num_threads() > (cpu_limit := get_cpu_limit()):  # torch ignores a cgroup quota
        torch.set_num_threads(cpu_limit)
    if device.type == "cuda":
        torch.backends.cudnn.benchmark = True
    else:
        _disable_malloc_trimming()


@contextmanager
def use_threads(thread_count: int | None) -> Iterator[None]:
    """Set torch's `thread_count` for the block, unless it is None, and restore the previous count afterwards."""
    previous_count = torch.get_num_threads()
    try:
        if thread_count:
            torch.set_num_threads(thread_count)
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def preserve_rng_and_threads() -> Iterator[None]:
    """Restore torch's thread count and CPU generator state after the block, and limit BLAS threads within it."""
    with use_threads(None), torch.random.fork_rng(devices=[]), limit_blas_threads():
        yield


def move_to_device(module: nn.Module, runtime: RuntimeConfig, device: torch.device) -> None:
    """Move `module` to `device` as channels-last. On a CPU, also swap in faster layers for `runtime.precision`."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if device.type == "cpu":
        replace_convolutions(module, runtime.winograd)
        replace_transformer_layers(module, get_compute_dtype(runtime, device))


def get_compute_dtype(runtime: RuntimeConfig, device: torch.device) -> torch.dtype:
    """Return the autocast type that `runtime.precision` selects on `device`."""
    if runtime.precision not in ("auto", "native"):
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[runtime.precision]
    if device.type != "cuda":
        return torch.bfloat16 if runtime.precision == "native" and _has_cpu_bf16() else torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


@cache
def _has_cpu_bf16() -> bool:
    """Return whether the CPU has bf16 instructions. Emulated bf16 is slower than fp32."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))


def create_autocast(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    """Return an autocast context for `dtype` on `device`, which is disabled for fp32."""
    is_enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if is_enabled else None, enabled=is_enabled, cache_enabled=False)


@cache
def _disable_malloc_trimming() -> None:
    """Stop glibc from returning freed activations to the kernel: the page faults can cost as much as the arithmetic."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**28)
