"""The raw-pixel baseline, which shows how much of a model's score is achievable without a model."""

from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image

from reidsearch.data.dataset import QueryGallerySplit
from reidsearch.data.thumbnail_similarity import THUMBNAIL_SIZE, compute_signatures
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.evaluator import Evaluator

_MAX_QUERIES = 1024
"""Poor rankings are slow to score, so an evenly spaced sample of at most this many queries is used."""


def score_raw_pixels(images: Iterable[np.ndarray], evaluator: Evaluator) -> dict[str, float]:
    """Rank by the correlation of 16×16 thumbnails, under the labels, protocol and first draw of `evaluator`.

    `images` yields a uint8 array [height, width, 3] for each row of `evaluator.embeddings`. Scores are in percent.
    """
    thumbnails = np.array([Image.fromarray(image).resize(THUMBNAIL_SIZE, Image.Resampling.BOX) for image in images])
    labels = evaluator.embeddings
    query, gallery = evaluator.draws[0]
    vectors = torch.from_numpy(compute_signatures(thumbnails)).to(labels.vectors.device)
    sample = query[np.linspace(0, len(query) - 1, min(len(query), _MAX_QUERIES)).round().astype(int)]
    embeddings = Embeddings(vectors, labels.identity, labels.camera, labels.content)
    pixel_evaluator = Evaluator(embeddings, [QueryGallerySplit(sample, gallery)], evaluator.protocol, evaluator.ap)
    return pixel_evaluator.compute_scores().to_metrics()
