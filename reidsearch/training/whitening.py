"""Fitting a trained network's whitening on a sample of its training images, without augmentation."""

import numpy as np
import torch

from reidsearch.config.schema import Config
from reidsearch.data.loader import BatchLoader
from reidsearch.data.prepared_splits import ImageSubset, compute_index_within_group
from reidsearch.models.network import Network
from reidsearch.training.embedder import Embedder

_IMAGES_PER_IDENTITY = 4
_MIN_IMAGES, _MAX_IMAGES = 512, 4096


def count_whitening_images(sampled_count: int, image_count: int) -> int:
    """Return the size of the whitening sample of `image_count` images, after training on `sampled_count` in total."""
    return min(max(_MIN_IMAGES, sampled_count // 8), _MAX_IMAGES, image_count)


def fit_whitening(network: Network, config: Config, images: ImageSubset) -> None:
    """Fit `network.whitening` in place on a sample of `images`. Do nothing if it is None or `train.steps` is 0."""
    train = config.train
    if not (network.whitening and train.steps):
        return
    network.whitening.reset()
    max_row_count = count_whitening_images(train.steps * (train.identities or 1) * train.images, len(images))
    rows = _sample_rows(images.identity, max_row_count, train.seed)
    embedder = Embedder(network, config)
    embedder.mirror = False
    batch_rows = np.split(rows, range(embedder.batch_size, len(rows), embedder.batch_size))
    batches = BatchLoader(images, embedder.device).iter_batches(batch_rows)
    outputs = embedder.embed_batches(batch.images for batch in batches)
    network.whitening.fit(outputs["embedding"], torch.tensor(images.identity[rows], device=embedder.device))


def _sample_rows(identity: np.ndarray, max_row_count: int, seed: int) -> np.ndarray:
    """Sample rows round-robin over the identities, `_IMAGES_PER_IDENTITY` at a time.

    Identities with one image come last in each round, since they form no positive pair.
    """
    rng, image_counts = np.random.default_rng(seed), np.bincount(identity)
    identity_order = (rng.random(len(image_counts)) + (image_counts < 2))[identity]
    rows = np.lexsort([rng.random(len(identity)), identity_order])
    round_index = compute_index_within_group(identity[rows]) // _IMAGES_PER_IDENTITY
    return rows[np.argsort(round_index, kind="stable")[:max_row_count]]
