"""Generated embeddings at the sizes of the public benchmarks."""

import torch
from torch.nn import functional as F

from reidsearch.evaluation.embeddings import Embeddings

MARKET = (3368, 15913, 750)
MSMT = (11659, 82161, 3060)


def generate_embeddings(
    query_count: int, gallery_count: int, identity_count: int, dim: int = 512, noise: float = 2.2
) -> tuple[Embeddings, ...]:
    """Return query and gallery embeddings around a centre per identity. The default `noise` gives a realistic mAP."""
    generator = torch.Generator().manual_seed(0)
    count = query_count + gallery_count
    identity, camera = (torch.randint(limit, (count,), generator=generator) for limit in (identity_count, 6))
    centres = torch.randn(identity_count, dim, generator=generator)
    vectors = torch.randn(count, dim, generator=generator).mul_(noise * (dim / 512) ** 0.25).add_(centres[identity])
    pool = Embeddings(F.normalize(vectors, out=vectors), identity, camera, torch.arange(count))
    return pool[:query_count], pool[query_count:]
