"""Device selection on a worker.

Ray counts GPUs that torch may be unable to use, and makes every GPU visible to workers that requested none.
"""

import errno
import os

import ray
import torch

from reidsearch.training import devices
from reidsearch.training.gpu_memory import limit_gpu_memory


def hide_unassigned_gpus() -> None:
    """Hide all GPUs from this worker, and so from plugins, if Ray assigned it none."""
    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def get_trial_device() -> torch.device:
    """Return the GPU that Ray assigned to this worker, limited to the assigned fraction of its memory, or the CPU.

    Raise OSError if that GPU is unusable.
    """
    if not ray.get_gpu_ids():
        return torch.device("cpu")
    if gpu_error := devices.get_gpu_error():
        raise OSError(errno.ENODEV, f"torch cannot use this node's GPU: {gpu_error}")
    device = devices.get_default_device()
    limit_gpu_memory(device, ray.get_runtime_context().get_assigned_resources()["GPU"])
    return device


def probe_gpu() -> str | None:
    """Return why torch cannot use the GPU that Ray assigned to this worker, or None if it can."""
    return devices.get_gpu_error()
