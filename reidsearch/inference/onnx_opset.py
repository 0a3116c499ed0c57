"""Converting an exported model to the opset and IR version that older runtimes load.

torch's exporter starts at opset 18, and its own conversion to 17 fails on any reduction.
"""

import onnx
from onnxscript import ir

EXPORTER_OPSET = 18
_PORTABLE_OPSET = 17
_IR_VERSION = 8
"""The IR version that was released with opsets 17 and 18."""


def make_portable(model: ir.Model) -> str:
    """Convert `model` from opset 18 to 17 in place, unless an operator has no equivalent there.

    Returns a sentence with the resulting versions and the runtimes that accept them.
    """
    ir.passes.common.ClearMetadataAndDocStringPass()(model)  # node metadata needs IR 10, and holds local paths
    model.ir_version = _IR_VERSION
    nodes = [
        node
        for node in model.graph.all_nodes()
        if onnx.defs.get_schema(node.op_type, EXPORTER_OPSET).since_version > _PORTABLE_OPSET
    ]
    if blocking_operators := sorted({node.op_type for node in nodes if not _can_convert(node)}):
        return (
            f"The file has opset {EXPORTER_OPSET}, for {', '.join(blocking_operators)}, and IR version {_IR_VERSION}. "
            f"onnxruntime 1.17 accepts both. TensorRT must be newer than 8.6, which stops at opset {_PORTABLE_OPSET}."
        )
    for node in nodes:
        _convert_node(node)
    model.opset_imports[""] = _PORTABLE_OPSET
    ir.passes.common.RemoveUnusedNodesPass()(model)
    return (
        f"The file has opset {_PORTABLE_OPSET} and IR version {_IR_VERSION}, the versions that onnxruntime 1.17 and "
        "TensorRT 8.6 accept."
    )


def _has_axes_input(node: ir.Node) -> bool:
    return node.op_type.startswith("Reduce") and len(node.inputs) > 1


def _read_axes(node: ir.Node) -> list[int] | None:
    """Return a reduction's axes, or None if they are computed at run time."""
    value = node.inputs[1]
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy().reshape(-1).tolist()


def _list_new_attributes(node: ir.Node) -> list[str]:
    known_attributes = onnx.defs.get_schema(node.op_type, _PORTABLE_OPSET).attributes
    return [name for name in node.attributes if name not in known_attributes]


def _is_redundant(node: ir.Node, name: str) -> bool:
    """Return whether the operator behaves the same in opset 17 without the attribute `name`."""
    if name == "num_outputs":  # opset 17 splits into equal parts only
        shapes = [output.shape for output in node.outputs]
        return shapes[0] is not None and all(shape == shapes[0] for shape in shapes)
    default = onnx.defs.get_schema(node.op_type, EXPORTER_OPSET).attributes[name].default_value
    value = node.attributes[name].value
    return onnx.helper.get_attribute_value(default) == (value.encode() if isinstance(value, str) else value)


def _can_convert(node: ir.Node) -> bool:
    if not onnx.defs.has(node.op_type, _PORTABLE_OPSET):
        return False
    if _has_axes_input(node):
        inputs_fit = bool(_read_axes(node))
    else:
        inputs_fit = len(node.inputs) <= onnx.defs.get_schema(node.op_type, _PORTABLE_OPSET).max_input
    return inputs_fit and all(_is_redundant(node, name) for name in _list_new_attributes(node))


def _convert_node(node: ir.Node) -> None:
    for name in _list_new_attributes(node):
        del node.attributes[name]
    if _has_axes_input(node):
        node.attributes["axes"] = ir.AttrInt64s("axes", _read_axes(node) or [])
        node.resize_inputs(1)
