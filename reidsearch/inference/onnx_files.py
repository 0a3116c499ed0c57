"""Writing an ONNX model as one file, or as two where protobuf's size limit requires it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxscript import ir

from reidsearch.utils.console import get_logger
from reidsearch.utils.files import explain_full_disk

logger = get_logger(__name__)

MAX_EMBEDDED_BYTES = 2**31 - 2**24
"""A protobuf message holds at most 2 GiB, of which 16 MiB are left for the graph."""


@contextmanager
def stage_model(model: ir.Model, file: Path) -> Iterator[Path]:
    """Write `model` into a temporary directory and yield its path. If the block succeeds, move it to `file`.

    Weights above `MAX_EMBEDDED_BYTES` go to `FILE.data`. The model refers to that by name, so both are staged under
    their final names.
    """
    weight_bytes = sum(
        value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None
    )
    data_name = f"{file.name}.data" if weight_bytes > MAX_EMBEDDED_BYTES else None
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".onnx-", dir=file.parent) as directory:
        staged_file = Path(directory, file.name)
        with explain_full_disk(file, staged_file, weight_bytes):
            ir.save(model, staged_file, format="protobuf", external_data=data_name)
        yield staged_file
        if data_name:
            staged_file.with_name(data_name).replace(file.with_name(data_name))
            logger.info(
                f"The weights exceed the 2 GiB of an ONNX file, so they are in {data_name}. Keep it beside {file.name}."
            )
        staged_file.replace(file)
