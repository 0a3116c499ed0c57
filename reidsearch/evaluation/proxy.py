"""The proxy: a score that needs no identity, for ranking models on the same held-out images."""

import torch
from torch import Tensor

from reidsearch.config.schema import Rerank
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.records import PROXY, Evaluation

_NEIGHBOUR_COUNT = 10
_MIN_IMAGES_PER_NEIGHBOUR = 25
"""A neighbourhood that is a large part of the images reflects coarse appearance, and not identity."""
_MASKED_SIMILARITY = -2
_TIE_TOLERANCE = 1e-6


class ProxyEvaluator:
    """Score `embeddings`, whose first half are images and whose second half are distorted views of the same images."""

    def __init__(self, embeddings: Embeddings) -> None:
        self.embeddings = embeddings

    def build_evaluation(self, rerank: Rerank) -> Evaluation:
        """Return the stored record of the proxy score. `rerank` does not apply to it."""
        image_count = len(self.embeddings) // 2
        images = self.embeddings[:image_count]
        scores = 100 * compute_proxy_scores(images, self.embeddings[image_count:]).double()
        _, groups, counts = images.identity.unique(return_inverse=True, return_counts=True)
        return Evaluation(
            scores={PROXY: scores.mean().item()},
            cmc=[],
            queries=image_count,
            skipped=0,
            protocol="label-free",
            ap="none",
            by_identity={
                "queries": counts.tolist(),
                PROXY: (groups.bincount(scores) / counts).round(decimals=2).tolist(),
            },
        )


def compute_proxy_scores(images: Embeddings, distorted: Embeddings) -> Tensor:
    """Return the fraction of each image's nearest neighbours that are mutual in both views, [images].

    Copies of an image, and the images of its burst, are not its neighbours. Nor is an image that ties with one beyond
    the nearest, so a collapsed model scores 0.
    """
    neighbour_count = max(1, min(_NEIGHBOUR_COUNT, len(images) // _MIN_IMAGES_PER_NEIGHBOUR))
    is_same_content = images.content[:, None] == images.content
    is_neighbour = torch.ones_like(is_same_content)
    for view in (images, distorted):
        similarity = view.compute_similarity(view).masked_fill(is_same_content, _MASKED_SIMILARITY)
        is_neighbour &= similarity > similarity.topk(neighbour_count + 1).values[:, -1:] + _TIE_TOLERANCE
    return (is_neighbour & is_neighbour.T).sum(1) / neighbour_count
