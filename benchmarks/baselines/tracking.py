"""Run by `benchmarks.trackers` in the trackers' environment, in a directory with `config` and `clip.npz`."""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(Path.cwd()))
CLIP, CONFIG = np.load("clip.npz"), Path("config").read_text()
FRAMES, BOXES = np.ascontiguousarray(CLIP["frames"]), CLIP["boxes"].astype(np.float32)
DETECTIONS = [np.column_stack([boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes))]) for boxes in BOXES]


def run_boxmot() -> tuple[list[np.ndarray], Any, np.ndarray]:
    """Return the tracks of each frame, and the embeddings and crops of the last frame."""
    from boxmot.reid.core.runtime import ReID

    exec(CONFIG, namespace := {})
    tracks = [namespace["tracker"].update(*frame_inputs) for frame_inputs in zip(DETECTIONS, FRAMES, strict=True)]
    crops = np.array([FRAMES[-1, top:bottom, left:right, ::-1] for left, top, right, bottom in BOXES[-1].astype(int)])
    return tracks, ReID(Path("model.onnx").absolute()).model.get_features(BOXES[-1], FRAMES[-1]), crops


def run_ultralytics() -> tuple[list[np.ndarray], Any, np.ndarray]:
    """Return the same as `run_boxmot`. The crops are the encoder's inputs, as Ultralytics pads and resizes boxes."""
    import yaml
    from ultralytics.engine.results import Boxes
    from ultralytics.trackers import BOTSORT
    from ultralytics.utils import ROOT

    settings = yaml.safe_load((ROOT / "cfg/trackers/botsort.yaml").read_text()) | yaml.safe_load(CONFIG)
    tracker, boxes = BOTSORT(SimpleNamespace(**settings)), [Boxes(rows, FRAMES.shape[1:3]) for rows in DETECTIONS]
    tracks = [tracker.update(*frame_inputs) for frame_inputs in zip(boxes, FRAMES, strict=True)]
    encoder = tracker.encoder
    encoder_inputs = encoder._crops_to_tensor(encoder._crop_detections(FRAMES[-1], boxes[-1].xywh)).mul(255).round()
    return tracks, encoder.model(encoder_inputs / 255).numpy(), encoder_inputs.permute(0, 2, 3, 1).byte().numpy()


if __name__ == "__main__":
    tracks, embeddings, crops = {"boxmot": run_boxmot, "ultralytics": run_ultralytics}[sys.argv[1]]()
    metrics = {"version": version(sys.argv[1]), "tracks": len({row[4] for frame in tracks for row in frame})}
    np.savez("result.npz", embeddings=embeddings, crops=crops, figures=json.dumps(metrics))
