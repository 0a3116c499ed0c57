"""Run BoxMOT's BoT-SORT on MOT sequences, with and without re-ID and `group`, and score it with trackeval.

    python -m benchmarks.botsort MODEL SEQUENCE...

It needs `pip install boxmot==25.0.0 trackeval` beside reidsearch. A SEQUENCE is a directory with img1/, det/det.txt and
gt/gt.txt. The detections are those of det.txt with a positive score, without the lowest tenth, after non-maximum
suppression, and each at confidence 0.9. BoT-SORT has its constructor's defaults, the sequence's frame rate and, with
MODEL, the threshold that `onnx --for boxmot` prints. Tracks are joined by `group`'s clustering of all their detections,
with the tracker's embedder, or with MODEL where it has none. Embeddings, camera motion and tracks are kept in --cache.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from boxmot import BotSort
from boxmot.structures import Boxes, Detections
from PIL import Image
from trackeval.datasets import MotChallenge2DBox
from trackeval.metrics import CLEAR, HOTA, Identity

from benchmarks.harness import BenchmarkRunner
from reidsearch import api
from reidsearch.data.mot.sequence import MotSequence
from reidsearch.evaluation.clustering import find_concurrent_tracks
from reidsearch.evaluation.grouping import group_embeddings
from reidsearch.inference.model import Model
from reidsearch.models.network import build_network
from reidsearch.models.weights import resolve_weights_file
from reidsearch.training.embedder import Embedder

_CONFIDENCE = 0.9
_DROPPED_FRACTION, _MAX_OVERLAP = 0.1, 0.5
"""Chosen by the detections' F1 on TUD-Campus, PETS09-S2L1 and MOT16-09."""


def read_detections(directory: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the frame indices, corners and scores of the detections with a positive score, in frame order."""
    detections = np.loadtxt(directory / "det" / "det.txt", delimiter=",")
    detections = detections[detections[:, 6] > 0]
    detections = detections[np.argsort(detections[:, 0], kind="stable")]
    corners = detections[:, 2:6].astype(np.float32)
    corners[:, 2:] += corners[:, :2]
    return detections[:, 0].astype(int) - 1, corners, detections[:, 6]


def mask_suppressed(corners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return a mask of the boxes that overlap a box with a higher score by `_MAX_OVERLAP` of the smaller one."""
    sides = np.minimum(corners[:, None, 2:], corners[:, 2:]) - np.maximum(corners[:, None, :2], corners[:, :2])
    intersections = sides.clip(0).prod(2)
    overlaps = intersections / np.minimum.outer(intersections.diagonal(), intersections.diagonal())
    return ((overlaps >= _MAX_OVERLAP) & (scores[:, None] < scores)).any(1)


def compute_inputs(directory: Path, model: Model) -> dict[str, np.ndarray]:
    """Return each detection's `untrained` and `trained` embedding, and each frame's camera motion, `warps`."""
    frames, corners, _ = read_detections(directory)
    sequence, motion_estimator = MotSequence.from_path(directory), BotSort(use_embeddings=False).cmc
    warps, crops = [], []
    for frame in sequence.read_frames(sorted(sequence.images)):
        boxes = corners[frames == frame.frame_index]
        warps.append(
            motion_estimator.apply(
                np.frombuffer(frame.image.tobytes("raw", "BGR"), np.uint8).reshape(*frame.image.size[::-1], 3), boxes
            )
        )
        crops += [
            frame.image.crop(box).resize(model.config.input.size[::-1], Image.Resampling.BICUBIC)
            for box in boxes.round().clip(0, frame.image.size * 2).astype(int).tolist()
        ]
    backbone = build_network(model.config, resolve_weights_file(model.config.model))
    embedders = {
        "untrained": Embedder(backbone.to(memory_format=torch.channels_last), model.config, pooled=True),
        "trained": model.embedder,
    }
    batches = torch.from_numpy(np.stack(crops)).split(model.embedder.batch_size)
    embeddings = {
        name: embedder.embed_batches(batches)["embedding"].cpu().numpy() for name, embedder in embedders.items()
    }
    return {"warps": np.array(warps), **embeddings}


def load_or_compute(file: Path, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return the arrays in `file`, after saving the result of `compute` to it if it does not exist."""
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, **compute())
    return dict(np.load(file))


def run_tracker(
    inputs: dict[str, np.ndarray], directory: Path, model: Model, embedder: str | None, proximity: float
) -> dict[str, np.ndarray]:
    """Return BoT-SORT's `boxes`, as rows of frame index, track ID, corners and detection index."""
    settings = {"frame_rate": round(MotSequence.from_path(directory).frame_rate or 30)}
    if embedder == "trained" and model.calibration:
        settings["appearance_thresh"] = 1 - model.calibration.threshold
    tracker = BotSort(use_embeddings=embedder is not None, proximity_thresh=proximity, **settings)
    frames, corners, scores = read_detections(directory)
    is_confident = scores >= np.quantile(scores, _DROPPED_FRACTION)
    blank_frame, results = np.zeros((8, 8, 3), np.uint8), []
    for frame_index, warp in enumerate(inputs["warps"]):
        tracker.cmc = SimpleNamespace(apply=lambda *_, warp=warp: warp)
        rows = np.flatnonzero(is_confident & (frames == frame_index))
        rows = rows[~mask_suppressed(corners[rows], scores[rows])]
        detections = Detections(
            Boxes(torch.from_numpy(corners[rows])),
            torch.full((len(rows),), _CONFIDENCE),
            torch.zeros(len(rows), dtype=torch.long),
            str(frame_index),
            embeddings=torch.from_numpy(inputs[embedder][rows]) if embedder else None,
        )
        tracks = tracker.update(detections, blank_frame)
        columns = tracks.track_ids.numpy(), tracks.geometry.values.numpy(), rows[tracks.detection_indices.numpy()]
        results.append(np.column_stack([np.full(len(tracks), frame_index), *columns]))
    return {"boxes": np.concatenate(results)}


def join_tracks(boxes: np.ndarray, vectors: np.ndarray, min_similarity: float) -> np.ndarray:
    """Return `boxes` with one ID for the tracks of each group. A track in no group keeps an ID of its own."""
    tracks = np.unique(boxes[:, 1], return_inverse=True)[1]
    labels = group_embeddings(
        torch.from_numpy(vectors[boxes[:, 6].astype(int)]),
        tracks=tracks,
        cannot_link=find_concurrent_tracks(tracks, np.zeros_like(tracks), boxes[:, 0]),
        min_similarity=min_similarity,
    )
    return np.column_stack([boxes[:, 0], np.where(labels < 0, len(tracks) + tracks, labels), boxes[:, 2:]])


def score_tracks(boxes_by_directory: dict[Path, np.ndarray]) -> dict[str, float]:
    """Return trackeval's IDF1 and HOTA in percent and its ID switches, combined over the sequences."""
    metrics = [Identity({"PRINT_CONFIG": False}), HOTA(), CLEAR({"PRINT_CONFIG": False})]
    results: list[dict[str, dict]] = [{} for _ in metrics]
    for directory, boxes in boxes_by_directory.items():
        with tempfile.TemporaryDirectory() as scratch:
            rows = [boxes[:, :2] + 1, boxes[:, 2:4], boxes[:, 4:6] - boxes[:, 2:4], np.ones(len(boxes))]
            np.savetxt(Path(scratch, f"{directory.name}.txt"), np.column_stack(rows), "%g", ",")
            has_classes = len(np.loadtxt(directory / "gt" / "gt.txt", delimiter=",", max_rows=1)) == 9
            dataset = MotChallenge2DBox(
                {
                    "GT_FOLDER": str(directory.parent),
                    "TRACKERS_FOLDER": scratch,
                    "TRACKERS_TO_EVAL": [""],
                    "TRACKER_SUB_FOLDER": "",
                    "SKIP_SPLIT_FOL": True,
                    "SEQ_INFO": {directory.name: None},
                    "BENCHMARK": "MOT16" if has_classes else "MOT15",
                    "PRINT_CONFIG": False,
                }
            )
            data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("", directory.name), "pedestrian")
        for metric, result in zip(metrics, results, strict=True):
            result[directory.name] = metric.eval_sequence(data)
    identity, hota, clear = (metric.combine_sequences(result) for metric, result in zip(metrics, results, strict=True))
    return {"IDF1": 100 * identity["IDF1"], "HOTA": 100 * hota["HOTA"].mean(), "switches": int(clear["IDSW"])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("sequences", type=Path, nargs="+")
    parser.add_argument("--cache", type=Path, default=Path("runs/botsort"))
    parser.add_argument("--proximity", type=float, default=0.5, help="the largest 1 - IoU at which appearance counts")
    options = parser.parse_args()
    model, runner = api.load_model(options.model), BenchmarkRunner(Path("runs/botsort.jsonl"))
    for embedder in (None, "untrained", "trained"):
        tracked, joined = {}, {}
        for directory in options.sequences:
            stem = f"{directory.name}-{model.key}"
            inputs = load_or_compute(options.cache / f"{stem}.npz", partial(compute_inputs, directory, model))
            compute_tracks = partial(run_tracker, inputs, directory, model, embedder, options.proximity)
            tracks_file = options.cache / f"{stem}-{embedder}-{options.proximity}.npz"
            tracked[directory] = load_or_compute(tracks_file, compute_tracks)["boxes"]
            threshold = model.calibration.threshold if model.calibration and embedder != "untrained" else -1
            joined[directory] = join_tracks(tracked[directory], inputs[embedder or "trained"], threshold)
        for is_joined, boxes in ((False, tracked), (True, joined)):
            runner.record_result("botsort", embedder=embedder, joined=is_joined, **score_tracks(boxes))
