"""Seeded random embeddings for the ranking tests."""

import torch
from torch.nn import functional as F

from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.methods.pose.ranking import PoseEmbeddings


def make_random_embeddings(seed, image_count=40, identity_count=5, with_poses=False):
    """Return embeddings in four cameras, whose first two images are a cross-camera true match."""
    generator = torch.Generator().manual_seed(seed)
    vectors, cross_embedding = F.normalize(torch.randn(2, image_count, 8, generator=generator), dim=2)
    identity, camera, pose = (
        torch.randint(limit, (image_count,), generator=generator) for limit in (identity_count, 4, 3)
    )
    identity[:2], camera[0], camera[1] = 0, 0, 1
    labels = identity, camera, torch.arange(image_count)
    return PoseEmbeddings(vectors, *labels, cross_embedding, pose) if with_poses else Embeddings(vectors, *labels)
