"""Capture of a training step as a CUDA graph, and the eager fallback. CUDA is mocked."""

import warnings
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest
import torch

from reidsearch.data.loader import Batch
from reidsearch.training import cuda_graph


@pytest.mark.parametrize(
    ("failure", "eager_count", "replay_count"), [(None, 2, 3), ("synchronisation", 5, 0), ("capture", 5, 0)]
)
def test_step_is_replayed_only_if_it_can_be_captured(monkeypatch, failure, eager_count, replay_count):
    monkeypatch.setattr(torch, "cuda", cuda := MagicMock(stream=lambda stream: nullcontext()))
    monkeypatch.setattr(cuda_graph, "_get_side_stream", lambda device: cuda.side_stream)
    capture_error = RuntimeError("not permitted when stream is capturing") if failure == "capture" else None
    monkeypatch.setattr(cuda_graph, "_capture_graph", capture_graph := MagicMock(side_effect=capture_error))
    eager_indices, step_graph = [], cuda_graph.StepGraph()

    def run_step(batch):
        eager_indices.append(int(batch.identity))
        if failure == "synchronisation" and step_graph.is_capturable:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)

    for index in range(5):
        step_graph.run(run_step, Batch(*[torch.tensor(index)] * 5))
    assert eager_indices == list(range(eager_count))
    assert capture_graph.return_value.replay.call_count == replay_count
