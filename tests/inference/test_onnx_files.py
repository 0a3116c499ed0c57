"""The versions and files of an ONNX export."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxscript import ir

from reidsearch.inference import onnx_files
from reidsearch.inference.onnx_opset import make_portable

INPUT = np.random.default_rng(0).normal(size=(2, 6)).astype(np.float32)


def parse_model(body):
    header = '<ir_version: 10, opset_import: ["": 18]> graph (float[2, 6] x) => (float[?, ?] y)'
    return ir.from_proto(onnx.shape_inference.infer_shapes(onnx.parser.parse_model(f"{header} {body}")))


def run_model(source):
    return onnxruntime.InferenceSession(source).run(None, {"x": INPUT})[0]


def make_model_with_weights():
    model = parse_model("<float[6, 1] w = {0, 0, 0, 0, 0, 0}> { y = MatMul(x, w) }")
    weights = model.graph.initializers["w"]
    weights.const_value, weights.shape = ir.tensor(np.ones((6, 100), np.float32), name="w"), ir.Shape([6, 100])
    model.graph.outputs[0].shape = ir.Shape([2, 100])
    return model


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        ("<int64[1] axes = {1}> { y = ReduceL2 <noop_with_empty_axes = 0> (x, axes) }", 17),
        ("{ y, z = Split <axis = 1, num_outputs = 2> (x) }", 17),
        ("<int64[4] pads = {0, 1, 0, 1}> { y = Pad(x, pads) }", 17),
        ("<int64[2] s = {2, 3}> { y = Resize <antialias = 0> (x, , , s) }", 17),
        ('<int64[2] s = {2, 3}> { y = Resize <antialias = 1, mode = "linear"> (x, , , s) }', 18),
        ("<int64[4] p = {0, 0, 0, 1}> { w = Pad(x, p) y, z = Split <axis = 1, num_outputs = 2> (w) }", 18),
        ("{ y = Mish(x) }", 18),
    ],
)
def test_model_gets_the_lowest_opset_that_keeps_its_output(body, opset):
    model = parse_model(body)
    expected = run_model(ir.to_proto(model).SerializeToString())
    assert f"has opset {opset}" in make_portable(model)
    onnx.checker.check_model(converted := ir.to_proto(model), full_check=True)
    assert (converted.ir_version, converted.opset_import[0].version) == (8, opset)
    np.testing.assert_array_equal(run_model(converted.SerializeToString()), expected)


@pytest.mark.parametrize(("max_bytes", "names"), [(2400, ["m.onnx"]), (2399, ["m.onnx", "m.onnx.data"])])
def test_weights_over_the_size_limit_go_to_a_named_data_file(tmp_path, monkeypatch, max_bytes, names):
    monkeypatch.setattr(onnx_files, "MAX_EMBEDDED_BYTES", max_bytes)
    with onnx_files.stage_model(make_model_with_weights(), tmp_path / "m.onnx"):
        pass
    assert sorted(file.name for file in tmp_path.iterdir()) == names
    np.testing.assert_allclose(run_model(tmp_path / "m.onnx")[:, 0], INPUT.sum(1), atol=1e-5)


def test_failed_check_leaves_the_previous_file(tmp_path):
    (file := tmp_path / "m.onnx").write_text("previous")
    with pytest.raises(ValueError, match="check"), onnx_files.stage_model(make_model_with_weights(), file):
        raise ValueError("check")
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_text() == "previous"
