"""Exporting a model to ONNX, and configuring multi-object trackers to use it."""

from pathlib import Path
from typing import Literal

from reidsearch.api.models import load_model
from reidsearch.api.paths import StrPath

TrackerName = Literal["boxmot", "ultralytics", "fastreid", "deepstream"]


def export_onnx(model: StrPath, file: StrPath, *, tracker: TrackerName | None = None) -> float:
    """Export a model to ONNX, and verify it in onnxruntime. This needs the `onnx` extra.

    Parameters
    ----------
    model
        A model directory.
    file
        The ONNX file to write.
    tracker
        "boxmot", "ultralytics", "fastreid" or "deepstream": the tracker whose input format the file accepts.
        Default: uint8 RGB pixels of shape `[batch, height, width, 3]`.

    Returns
    -------
    float
        The maximum absolute difference between the outputs of onnxruntime and torch.
    """
    from reidsearch.inference import onnx_export, trackers

    target_tracker = trackers.get_tracker(tracker) if tracker else None
    return onnx_export.export_onnx(load_model(model, "cpu").embedder, Path(file), target_tracker)


def tracker_config(model: StrPath, file: StrPath, tracker: TrackerName) -> str:
    """Generate the settings that make a tracker use an exported model.

    Parameters
    ----------
    model
        The model directory, which supplies the input size and the threshold.
    file
        The ONNX file that `export_onnx` wrote for this tracker.
    tracker
        "boxmot", "ultralytics", "fastreid" or "deepstream".

    Returns
    -------
    str
        The lines to put in the tracker's config or code.
    """
    from reidsearch.inference import trackers

    return trackers.get_tracker(tracker).format_config(Path(file).absolute(), load_model(model, "cpu"))
