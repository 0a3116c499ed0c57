"""The time to embed one image, in the form in which a model is deployed."""

import tempfile
import timeit
from pathlib import Path

from reidsearch.inference import onnx_export
from reidsearch.training.embedder import Embedder
from reidsearch.training.trainer import Trainer

_REPEAT_COUNT = 50


def measure_deployed_latency(trainer: Trainer) -> float:
    """Return the minimum milliseconds in which the network of `trainer` embeds one image, on its `runtime.threads`.

    On a CPU with the `onnx` extra, that is its ONNX file in onnxruntime. Otherwise it is the torch module.
    """
    embedder = Embedder(trainer.network, trainer.config)
    if embedder.device.type != "cpu" or not onnx_export.is_available():
        return embedder.measure_latency()
    with tempfile.TemporaryDirectory() as directory:
        onnx_export.export_onnx(embedder, file := Path(directory, "model.onnx"))
        session = onnx_export.create_session(file, trainer.config.runtime.threads)
    inputs = {"images": embedder.example.numpy()}
    return 1000 * min(timeit.repeat(lambda: session.run(None, inputs), number=1, repeat=_REPEAT_COUNT))
