"""Each supported tracker's input format, and the config lines that make it load an exported model."""

import json
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from reidsearch.errors import UserError
from reidsearch.inference.model import Model


class Tracker(NamedTuple):
    """A tracker whose re-ID input is float32 RGB, [batch, 3, height, width], as (pixel / 255 − mean) / std."""

    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    generate_config_lines: Callable[[Path, Model, float | None], Iterator[str]]
    """Takes the ONNX file, the model, and its cosine threshold or None."""

    def format_config(self, file: Path, model: Model) -> str:
        """Return the tracker's config for the ONNX `file` of `model`, after a comment on the threshold."""
        calibration = model.calibration
        lines = self.generate_config_lines(file, model, calibration.threshold if calibration else None)
        comment = (
            calibration.describe_threshold()
            if calibration
            else "The model has no threshold: `reidsearch calibrate` sets one."
        )
        return "\n".join([f"# {comment}", *lines])


def _quote_path(file: Path) -> str:
    """Return `file` as a string literal that is valid in both Python and YAML."""
    return json.dumps(str(file), ensure_ascii=False)


def _generate_boxmot_config(file: Path, model: Model, threshold: float | None) -> Iterator[str]:
    threshold_argument = "" if threshold is None else f"appearance_thresh={1 - threshold:.3f}"
    shape = f"image_size={tuple(model.config.input.size)}, embedding_dim={model.dim}"
    yield "import boxmot"
    yield f"settings = dict({threshold_argument})  # its threshold is 1 - cosine"
    yield 'if hasattr(boxmot, "BotSortConfig"):  # BoxMOT 26'
    yield f"    reid = boxmot.ReIDConfig(model={_quote_path(file)}, {shape})"
    yield "    tracker = boxmot.BotSort(boxmot.BotSortConfig(**settings), reid=reid)"
    yield "else:  # BoxMOT 25"
    yield f"    tracker = boxmot.BotSort(reid_weights={_quote_path(file)}, **settings)"


def _generate_ultralytics_config(file: Path, model: Model, threshold: float | None) -> Iterator[str]:
    yield "# In a copy of botsort.yaml, for model.track(..., tracker=COPY):"
    yield "with_reid: true"
    yield f"model: {_quote_path(file)}"
    if threshold is not None:
        yield f"appearance_thresh: {(1 + threshold) / 2:.3f} # (1 + cosine) / 2"


def _generate_fastreid_config(file: Path, model: Model, threshold: float | None) -> Iterator[str]:
    yield "# Untested. The options of fast-reid's tools/deploy/onnx_inference.py, which has none for a threshold:"
    yield "--model-path {} --height {} --width {}".format(shlex.quote(str(file)), *model.config.input.size)


def _generate_deepstream_config(file: Path, model: Model, threshold: float | None) -> Iterator[str]:
    yield "# Untested. Set these keys in a copy of config_tracker_NvDCF_accuracy.yml or config_tracker_NvDeepSORT.yml."
    yield "# DeepStream prefers modelEngineFile and tltEncodedModel to onnxFile, so their stock values must be cleared."
    yield "ReID:"
    yield "  reidType: 2 # for NvDCF; 1 for NvDeepSORT"
    yield f"  onnxFile: {_quote_path(file)}"
    yield from ('  modelEngineFile: ""', '  tltEncodedModel: ""', "  networkMode: 0 # fp32")
    yield "  inferDims: [3, {}, {}]".format(*model.config.input.size)
    yield f"  reidFeatureSize: {model.dim}"
    yield from ("  inputOrder: 0", "  colorFormat: 0", "  keepAspc: 0")
    yield from ("  offsets: [0.0, 0.0, 0.0]", "  netScaleFactor: 1.0")
    if threshold is not None:
        for section in ("TrajectoryManagement: # for NvDCF", "DataAssociator: # for NvDeepSORT"):
            yield section
            yield f"  minMatchingScore4ReidSimilarity: {max(0, threshold):.3f}"


_NO_NORMALIZATION = (0.0, 0.0, 0.0), (1 / 255, 1 / 255, 1 / 255)
TRACKERS = {
    "boxmot": Tracker(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, _generate_boxmot_config),
    "ultralytics": Tracker((0.0, 0.0, 0.0), (1.0, 1.0, 1.0), _generate_ultralytics_config),
    "fastreid": Tracker(*_NO_NORMALIZATION, _generate_fastreid_config),
    "deepstream": Tracker(*_NO_NORMALIZATION, _generate_deepstream_config),
}


def get_tracker(name: str) -> Tracker:
    """Return the tracker `name`. Raise UserError if it is not in `TRACKERS`."""
    if name not in TRACKERS:
        raise UserError(f"Unknown tracker {name}. Choose one of {', '.join(TRACKERS)}.")
    return TRACKERS[name]
