"""Generated embeddings whose true identities are known."""

import numpy as np
import torch
from torch.nn import functional as F

from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.inference.enrolment import create_empty_labels


def make_embeddings(true_identity, labels=None, *, noise=0.5, seed=0, center_seed=0):
    """Return one vector for each entry of `true_identity`. `noise` is one standard deviation, or one for each image."""
    centers = np.random.default_rng([center_seed, 1]).normal(size=(max(true_identity) + 1, 32))
    deviations = np.random.default_rng([seed, 2]).normal(size=(len(true_identity), 32)) * np.reshape(noise, (-1, 1))
    vectors = F.normalize(torch.tensor(centers[true_identity] + deviations, dtype=torch.float32))
    identity = torch.tensor(true_identity if labels is None else labels)
    return Embeddings(vectors, **create_empty_labels(len(vectors)) | {"identity": identity})


def inject_label_errors(identity, count):
    """Return the new labels, and the rows that were changed."""
    rng, labels = np.random.default_rng(0), identity.copy()
    rows = rng.choice(len(identity), count, replace=False)
    labels[rows] = (labels[rows] + rng.integers(1, identity.max() + 1, count)) % (identity.max() + 1)
    return labels, rows
