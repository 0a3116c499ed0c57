"""ONNX export, with the input format of raw pixels or of a tracker."""

import importlib.util
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from reidsearch.errors import UserError
from reidsearch.inference.trackers import Tracker
from reidsearch.training.embedder import Embedder
from reidsearch.utils.console import get_logger
from reidsearch.utils.resources import get_cpu_limit

logger = get_logger(__name__)

TOLERANCE = 1e-3
"""The maximum absolute difference between the outputs of onnxruntime and torch."""


class _TrackerAdapter(nn.Module):
    """An embedder whose input is a tracker's normalised float32 images, [batch, 3, height, width]."""

    def __init__(self, embedder: Embedder, tracker: Tracker) -> None:
        super().__init__()
        self.embedder = embedder
        self.mean, self.deviation = (nn.Buffer(255 * torch.tensor(values)) for values in (tracker.mean, tracker.std))

    def forward(self, images: Tensor) -> Tensor:
        return self.embedder.compute_outputs(images.permute(0, 2, 3, 1) * self.deviation + self.mean)["embedding"]

    def to_tracker_input(self, pixels: Tensor) -> Tensor:
        """Convert uint8 `pixels`, [batch, height, width, 3], to the tracker's input format."""
        return ((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2).contiguous()


def is_available() -> bool:
    """Return whether the `onnx` extra is installed."""
    return all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime")))


def create_session(file: Path, thread_count: int | None = None) -> Any:
    """Return an onnxruntime session of `file` on `thread_count` threads, by default one for each allowed core."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count or get_cpu_limit()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(file, options)


def export_onnx(embedder: Embedder, file: Path, tracker: Tracker | None = None) -> float:
    """Export `embedder` in fp32, and return the maximum absolute difference between onnxruntime and torch.

    Parameters
    ----------
    embedder
        The model, on the CPU.
    file
        The output file. It is written only if the outputs agree at a batch size other than the traced one.
    tracker
        The tracker whose input format the model takes. By default it takes uint8 RGB, [batch, height, width, 3].

    Raises
    ------
    UserError
        If the `onnx` extra is missing, or the difference is not below `TOLERANCE`.
    """
    if not is_available():
        raise UserError("ONNX export needs the `onnx` extra: pip install '.[onnx]' in the checkout.")
    from reidsearch.inference.onnx_files import stage_model
    from reidsearch.inference.onnx_opset import EXPORTER_OPSET, make_portable

    embedder.compute_dtype = torch.float32
    generator = torch.Generator().manual_seed(0)
    pixels = torch.randint(256, (5, *embedder.size, 3), dtype=torch.uint8, generator=generator)
    trace_input, test_input = pixels.split([2, 3])
    expected_outputs = embedder.embed_batches([test_input])
    module: nn.Module = embedder
    if tracker:
        module = adapter = _TrackerAdapter(embedder, tracker)
        trace_input, test_input = adapter.to_tracker_input(trace_input), adapter.to_tracker_input(test_input)
        expected_outputs = {"embedding": expected_outputs["embedding"]}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module.eval(),
            (trace_input,),
            input_names=["images"],
            output_names=list(expected_outputs),
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=EXPORTER_OPSET,
            verbose=False,
        )
    assert program
    requirements = make_portable(program.model)
    with stage_model(program.model, file) as staged_file:
        outputs = create_session(staged_file).run(None, {"images": test_input.numpy()})
        difference = max(
            float(np.abs(output - expected_output.numpy()).max())
            for output, expected_output in zip(outputs, expected_outputs.values(), strict=True)
        )
        if not difference < TOLERANCE:
            raise UserError(
                f"The ONNX model differs from torch by {difference:.2g}, and the tolerance is {TOLERANCE:g}. "
                f"{file} was not written."
            )
    logger.info(requirements)
    return difference
