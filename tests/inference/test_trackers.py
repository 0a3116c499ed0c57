"""ONNX exports and config lines for trackers."""

import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from PIL import Image

from reidsearch import api
from tests.helpers import write_noise_image

PREPROCESSORS = {
    "boxmot": lambda pixels: (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "ultralytics": lambda pixels: pixels / 255,
    "fastreid": lambda pixels: pixels,
}


@pytest.mark.parametrize("tracker", PREPROCESSORS)
def test_export_with_the_trackers_input_format_agrees_with_embed(model, tmp_path, tracker):
    api.export_onnx(model, tmp_path / "m.onnx", tracker=tracker)
    files = [write_noise_image(tmp_path / f"{index}.png", (16, 32)) for index in range(4)]
    inputs = (
        PREPROCESSORS[tracker](np.stack([Image.open(file) for file in files])).transpose(0, 3, 1, 2).astype(np.float32)
    )
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [embeddings] = session.run(None, {"images": inputs})
    assert session.get_inputs()[0].shape[1:] == [3, 32, 16]
    exported = onnx.load(tmp_path / "m.onnx")
    assert (exported.ir_version, [entry.version for entry in exported.opset_import]) == (8, [17])
    assert b"inference.py" not in (tmp_path / "m.onnx").read_bytes()  # no stack trace with local paths
    np.testing.assert_allclose(embeddings, api.load_model(model).embed(files), atol=1e-3)


def test_config_converts_the_threshold_to_the_trackers_scale(model, tmp_path):
    cosine, file = api.load_model(model).calibration.threshold, tmp_path / 'a "b": #c.onnx'
    ultralytics, deepstream = (
        yaml.safe_load(api.tracker_config(model, file, name)) for name in ("ultralytics", "deepstream")
    )
    assert ultralytics["appearance_thresh"] == pytest.approx((1 + cosine) / 2, abs=1e-3)
    assert ultralytics["model"] == deepstream["ReID"]["onnxFile"] == str(file)
    assert f"appearance_thresh={1 - cosine:.3f}" in api.tracker_config(model, file, "boxmot")


@pytest.mark.parametrize("tracker", ["fastreid", "deepstream"])
def test_config_of_an_untested_tracker_says_so(model, tmp_path, tracker):
    assert "Untested" in api.tracker_config(model, tmp_path / "m.onnx", tracker)


def test_deepstream_lines_override_the_stock_model(model, tmp_path):
    default_config = {"modelEngineFile": "nvidia.engine", "tltEncodedModel": "nvidia.etlt", "reidType": 0}
    merged = default_config | yaml.safe_load(api.tracker_config(model, tmp_path / "m.onnx", "deepstream"))["ReID"]
    loaded_file = next(merged[key] for key in ("modelEngineFile", "tltEncodedModel", "onnxFile") if merged[key])
    assert (loaded_file, merged["reidType"]) == (str(tmp_path / "m.onnx"), 2)


@pytest.mark.parametrize(
    "boxmot",
    [
        SimpleNamespace(BotSort=lambda reid_weights, appearance_thresh: reid_weights),
        SimpleNamespace(BotSort=lambda config, *, reid: reid["model"], BotSortConfig=dict, ReIDConfig=dict),
    ],
    ids=["25", "26"],
)
def test_boxmot_lines_pass_the_file_in_the_versions_signature(model, tmp_path, monkeypatch, boxmot):
    monkeypatch.setitem(sys.modules, "boxmot", boxmot)
    exec(api.tracker_config(model, tmp_path / "m.onnx", "boxmot"), namespace := {})
    assert namespace["tracker"] == str(tmp_path / "m.onnx")
