"""Capture and replay of a complete training step as one CUDA graph."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch

from reidsearch.data.loader import Batch
from reidsearch.utils.console import warn_once

_WARMUP_STEPS = 2
"""Eager steps before capture, in which kernels are compiled and tuned, and the optimiser allocates its state."""


class StepGraph:
    """Run a step function eagerly during warm-up and then as a CUDA graph, or eagerly throughout if capture fails."""

    def __init__(self) -> None:
        self.call_count = 0
        self.is_capturable = True
        self.static_batch: Batch | None = None
        self.graph: torch.cuda.CUDAGraph | None = None

    def run(self, step: Callable[[Batch], None], batch: Batch) -> None:
        """Run `step` once on `batch`. Every call must pass the same function, and tensors of the same shapes."""
        if not self.is_capturable:
            step(batch)
            return
        # Warm-up uses the tensors that are captured, so nothing is compiled during capture.
        self.static_batch = self.static_batch or Batch(*map(torch.empty_like, batch))
        for static_tensor, tensor in zip(self.static_batch, batch, strict=True):
            static_tensor.copy_(tensor)
        self.call_count += 1
        side_stream = _get_side_stream(batch.images.device)
        if self.call_count <= _WARMUP_STEPS:
            side_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side_stream), _record_sync_warnings() as sync_warnings:
                step(self.static_batch)
            torch.cuda.current_stream().wait_stream(side_stream)
            has_sync = any("synchronizing CUDA" in str(warning.message) for warning in sync_warnings)
            if self.call_count == _WARMUP_STEPS and has_sync:
                self._disable_capture("its step synchronises with the GPU, or copies host memory to it")
            return
        if self.graph is None:
            try:
                self.graph = _capture_graph(partial(step, self.static_batch), side_stream)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self._disable_capture(str(error).strip().partition("\n")[0][:200])
                step(batch)
                return
        self.graph.replay()

    def _disable_capture(self, cause: str) -> None:
        self.is_capturable = False
        warn_once(f"Training without a CUDA graph, which cannot capture this model: {cause}")


@cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return one stream for all trials, since every new stream permanently allocates a cuBLAS workspace."""
    return torch.cuda.Stream(device)


def _capture_graph(step: Callable[[], None], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream, capture_error_mode="thread_local"):
        step()
    return graph


@contextmanager
def _record_sync_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Yield a list of the block's warnings, with one for each host-device synchronisation.

    A step that synchronises cannot be captured, and a failed capture may leave the CUDA context unusable.
    """
    with warnings.catch_warnings(record=True, action="always") as recorded_warnings:
        previous_mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield recorded_warnings
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
