"""The trainer's hook for data without identities: a labeller assigns classes from the current embeddings."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from reidsearch.config.schema import Config
from reidsearch.data.loader import BatchLoader
from reidsearch.data.prepared_splits import ImageSubset, count_batch_identities
from reidsearch.errors import DivergenceError
from reidsearch.models.network import Network
from reidsearch.training.batch_norm import copy_with_recalibrated_batch_norm
from reidsearch.training.embedder import Embedder
from reidsearch.training.workload import Workload

_BATCH_NORM_BATCH_COUNT, _BATCH_NORM_BATCH_SIZE = 3, 64


class Labeller(Protocol):
    """A method that assigns training classes every `interval` steps."""

    interval: int

    def assign_labels(
        self, images: ImageSubset, embed: Callable[[np.ndarray], Tensor], min_image_count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Tensor]:
        """Return a class from 0 for each of `images`, or −1 to leave it out, and unit class weights, [classes, dim].

        `embed` maps indices into `images` to unit embeddings. At least `min_image_count` images must get a class.
        """

    def build_class_masks(self, images: ImageSubset) -> Tensor:
        """Return the classes that each camera's `images` are classified among, as a boolean [cameras, classes].

        `images.identity` is the class. The last row is for the camera code −1.
        """


def compute_pseudo_labels(
    labeller: Labeller, network: Network, config: Config, workload: Workload, step: int
) -> tuple[Tensor, Tensor]:
    """Return the labels, [training images], and class weights, [classes, dim], that `labeller` assigns at `step`.

    They depend only on the weights of `network`, `train.seed` and `step`. Raise DivergenceError if an embedding is not
    finite.
    """
    images, rng = workload.splits.train, np.random.default_rng([config.train.seed, step])
    embedder = Embedder(network, config)
    # Pretrained statistics are kept at first, so only the unfused layers are recalibrated. Later ones lag the weights.
    source = embedder.network if workload.weights and not step else network
    batch_rows = rng.integers(len(images), size=(_BATCH_NORM_BATCH_COUNT, _BATCH_NORM_BATCH_SIZE))
    batches = (batch.images for batch in BatchLoader(images, embedder.device).iter_batches(batch_rows))
    embedder = Embedder(copy_with_recalibrated_batch_norm(source, batches, embedder.compute_dtype), config)
    embedder.mirror, embedder.network.whitening = False, None

    def embed(indices: np.ndarray) -> Tensor:
        vectors = embedder.embed_images(images.select_images(indices)).vectors
        if not vectors.isfinite().all():
            raise DivergenceError(f"the embeddings were not finite at step {step}")
        return vectors

    labels, class_weights = labeller.assign_labels(images, embed, count_batch_identities(config, workload.splits), rng)
    return torch.from_numpy(labels), class_weights
