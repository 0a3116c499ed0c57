"""Run BoxMOT and Ultralytics, from PyPI, on a short clip with the model and the config that `onnx --for` writes.

    python -m benchmarks.trackers MODEL DATA --python ENVIRONMENT/bin/python

That environment needs `pip install boxmot ultralytics onnxruntime==1.24.3`. The clip is made of DATA's test images,
which cross a grey frame. Their boxes are given, so no detector is needed.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import BenchmarkRunner
from reidsearch import api
from reidsearch.data.images import decode_image
from reidsearch.data.inference_inputs import list_images_to_embed

_PERSON_COUNT, _FRAME_COUNT = 4, 30


def make_clip(paths: list[str], size: tuple[int, int], directory: Path) -> None:
    """Write clip.npz, in which each image of `paths` moves at the model's input `size`, so needs no resizing."""
    (height, width), boxes = size, []
    frames = np.full((_FRAME_COUNT, (height + 20) * len(paths), width + 4 * _FRAME_COUNT + 40, 3), 128, np.uint8)
    for index, frame in enumerate(frames):
        corners = [(20 + 4 * index, 10 + (height + 20) * row) for row in range(len(paths))]
        boxes.append([[x, y, x + width, y + height] for x, y in corners])
        for path, (x, y) in zip(paths, corners, strict=True):
            frame[y : y + height, x : x + width] = decode_image(path, size)
    np.savez(directory / "clip.npz", frames=frames[..., ::-1], boxes=boxes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--python", required=True)
    options = parser.parse_args()
    model = api.load_model(options.model)
    queries = list_images_to_embed(options.data.absolute(), model.data).select_rows("query")["path"].to_pylist()
    for tracker in ("boxmot", "ultralytics"):
        with tempfile.TemporaryDirectory() as scratch:
            directory = Path(scratch)
            make_clip(queries[:: len(queries) // _PERSON_COUNT][:_PERSON_COUNT], model.config.input.size, directory)
            api.export_onnx(options.model, directory / "model.onnx", tracker=tracker)
            (directory / "config").write_text(api.tracker_config(options.model, directory / "model.onnx", tracker))
            script = Path(__file__).parent / "baselines" / "tracking.py"
            subprocess.run([options.python, script, tracker], cwd=directory, check=True)
            result = np.load(directory / "result.npz")
            for index, crop in enumerate(result["crops"]):
                Image.fromarray(crop).save(directory / f"{index}.png")
            our_embeddings = model.embed([directory / f"{index}.png" for index in range(_PERSON_COUNT)])
            metrics = json.loads(str(result["figures"])) | {
                "difference": float(abs(our_embeddings - result["embeddings"]).max())
            }
            BenchmarkRunner(Path("runs/trackers.jsonl")).record_result(
                tracker, people=_PERSON_COUNT, frames=_FRAME_COUNT, **metrics
            )
