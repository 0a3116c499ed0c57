"""The `mlflow.pyfunc` loader of a model directory, whose MLmodel file names this module."""

from typing import Any

import numpy as np
import torch

from reidsearch.errors import UserError
from reidsearch.inference.model import Model


class _Predictor:
    def __init__(self, model: Model) -> None:
        self.model = model

    def predict(self, images: Any, params: None = None) -> np.ndarray:
        """Return the embeddings of `images`, [batch, dim]. `params` is part of MLflow's signature, and is unused.

        `images` is a list or a one-column table of paths, or uint8 RGB pixels at the model's input size.
        """
        if (array := np.asarray(images)).dtype.kind in "OU":
            return self.model.embed(array.ravel().tolist())
        embedder = self.model.embedder
        if array.shape[1:] != (*embedder.size, 3) or array.dtype.kind not in "iu":
            height, width = embedder.size
            raise UserError(
                f"images must be paths, or uint8 RGB pixels of shape [batch, {height}, {width}, 3], "
                f"but has type {array.dtype} and shape {list(array.shape)}."
            )
        return embedder.embed_batches(torch.tensor(array).split(embedder.batch_size))["embedding"].cpu().numpy()


def _load_pyfunc(directory: str) -> _Predictor:
    """Load the model in `directory`. MLflow calls this function by name."""
    return _Predictor(Model(directory))
