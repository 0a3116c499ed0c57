"""Initialisation of class weights to their identities' mean embeddings (weight imprinting, Qi et al. 2018).

With random class weights, the first hundreds of steps pull pretrained features towards arbitrary directions.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.data.loader import Batch
from reidsearch.data.prepared_splits import compute_index_within_group
from reidsearch.data.sampling import PKBatchSampler

MAX_IMAGES = 2**17
_BATCH_SIZE = 64
_MAX_LOGIT = 24
_SHORT_RUN_STEPS = 250


def get_max_logit(terms: nn.ModuleList, step_count: int) -> float:
    """Return the initial logit that bounds the class weights' norm, for the loss `terms` and a run of `step_count`.

    An unnormalised softmax gets little gradient from confidently classified images, so its bound falls in longer runs.
    """
    if any(getattr(term, "unnormalised", False) for term in terms):
        return _MAX_LOGIT * min(1, _SHORT_RUN_STEPS / step_count)
    return _MAX_LOGIT


def sample_imprinting_batches(
    identity: np.ndarray, sampler: PKBatchSampler, step_count: int, images_per_identity: int, first_class: int = 0
) -> list[np.ndarray]:
    """Return batches of row indices, sampled round-robin over the identities that the run will train on.

    The total is at most `MAX_IMAGES`, and at most the number of images that the run itself samples.

    Parameters
    ----------
    identity
        The class index of each training image, [images].
    sampler
        The run's batch sampler.
    step_count
        The run's number of steps.
    images_per_identity
        The maximum number of rows for one identity.
    first_class
        The lowest class index to sample.
    """
    rng = np.random.default_rng(sampler.seed)
    rows = rng.permutation(len(identity))
    rows = rows[identity[rows] >= first_class]
    if step_count * sampler.identities_per_batch < sampler.class_count:  # the run samples only some of the identities
        sampled_identities = identity[np.concatenate([sampler.sample_batch(step) for step in range(step_count)])]
        rows = rows[np.isin(identity[rows], sampled_identities)]
    rows = rows[np.argsort(identity[rows], kind="stable")]
    index_in_identity = compute_index_within_group(identity[rows])
    available_count = int((index_in_identity < images_per_identity).sum())
    row_count = min(available_count, step_count * len(sampler.sample_batch(0)), MAX_IMAGES)
    selected_rows = rng.permutation(rows[np.argsort(index_in_identity, kind="stable")[:row_count]])
    return np.array_split(selected_rows, max(1, row_count // _BATCH_SIZE))


@torch.no_grad()
def imprint_class_weights(
    class_weights: Tensor, network: nn.Module, batches: Iterable[Batch], max_logit: float
) -> None:
    """Point each class weight, in place, along the mean normalised embedding of its identity.

    Parameters
    ----------
    class_weights
        The classifier's weights, [classes, dim]. A class without an image in `batches` is unchanged.
    network
        A copy in evaluation mode. Its unfused BatchNorm layers have no statistics yet, and so use each batch's.
    batches
        The labelled images.
    max_logit
        The maximum product of a weight's norm and the mean embedding norm. A weight's norm is also at most 1.
    """
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.train()
    embedding_sums, embedding_norms = torch.zeros_like(class_weights), []
    for batch in batches:
        embedding = network(batch.images).embedding
        embedding_sums.index_add_(0, batch.identity, F.normalize(embedding))
        embedding_norms.append(embedding.norm(dim=1))
    weight_norm = (max_logit / torch.cat(embedding_norms).mean()).clamp(max=1)
    has_images = embedding_sums.any(1, keepdim=True)
    class_weights.copy_(torch.where(has_images, weight_norm * F.normalize(embedding_sums), class_weights))
