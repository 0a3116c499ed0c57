"""The error analysis of a model, and its tables."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.failures import find_confused_pairs, find_neighbours, select_worst_queries
from reidsearch.reporting.failures import build_failure_tables


@pytest.fixture(scope="module")
def embeddings():
    """Forty identities of six images. Images 0 and 1 resemble identity 9, and image 60 resembles identity 20."""
    generator = torch.Generator().manual_seed(0)
    identity = torch.arange(240) // 6
    apparent_identity = identity.clone()
    apparent_identity[[0, 1, 60]] = torch.tensor([9, 9, 20])
    centres = torch.randn(40, 64, generator=generator)
    vectors = centres[apparent_identity] + 0.5 * torch.randn(240, 64, generator=generator)
    return Embeddings(F.normalize(vectors), identity, torch.arange(240) % 3, torch.arange(240))


@pytest.fixture(scope="module")
def neighbours(embeddings):
    """The neighbours of each identity's first two images among the other images."""
    rows = np.arange(240)
    return find_neighbours(embeddings, rows[rows % 6 < 2], rows[rows % 6 >= 2], "cross-camera")


def test_label_error_table_lists_rows_without_thumbnails():
    preview = {
        "labels_checked": np.array(240),
        "scored_count": np.array(240),
        "suspect_images": np.zeros((25, 3, 8, 4, 3), np.uint8),
        "suspect_names": np.array([[f"{index}.jpg", "anna", "ivo"] for index in range(30)]),
        "suspect_numbers": np.zeros((30, 2)),
    }
    *_, table = build_failure_tables(preview, "trial 0", "")
    assert len(table.to_csv().splitlines()) == 31
    assert "All 30 are listed" in table.note
    [thumbnails] = table.thumbnails.values()
    assert [len(images) for images in thumbnails] == [3] * 25 + [0] * 5


def test_worst_queries_are_those_that_resemble_another_identity(neighbours):
    assert set(select_worst_queries(neighbours, 8).query_row.tolist()) == {0, 1, 60}


def test_confused_pairs_are_ordered_by_error_count(embeddings, neighbours):
    examples, counts = find_confused_pairs(neighbours, embeddings.identity.numpy(), 8)
    assert (examples.impostor_row // 6).tolist() == [9, 20]
    assert counts.tolist() == [2, 1]
