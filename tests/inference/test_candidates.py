"""Top-k search over a gallery's identities."""

import pytest
import torch
from torch.nn import functional as F

from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.inference.candidates import find_candidates
from reidsearch.inference.enrolment import create_empty_labels
from reidsearch.methods.pose.ranking import PoseEmbeddings


@pytest.mark.parametrize("embeddings_class", [Embeddings, PoseEmbeddings])
def test_candidates_equal_those_of_a_plain_loop(embeddings_class):
    generator = torch.Generator().manual_seed(0)

    def make_embeddings(identity):
        vectors, cross_vectors = (F.normalize(torch.randn(len(identity), 8, generator=generator)) for _ in range(2))
        extras = {"cross_embedding": cross_vectors, "pose": torch.randint(3, identity.shape, generator=generator)}
        labels = create_empty_labels(len(identity)) | {"identity": identity}
        return embeddings_class(vectors, **labels, **({} if embeddings_class.symmetric else extras))

    gallery = make_embeddings(torch.repeat_interleave(torch.tensor([1, 1, 3, 3, 900, 900, 900, 2500])))
    queries = make_embeddings(torch.tensor([-1, -1, 7, 4]))
    similarities, identities = find_candidates(queries, gallery, 3)
    for row, query_identity in enumerate(queries.identity.tolist()):
        scores = queries.compute_similarity(gallery)[row]
        maxima = {
            label: scores[gallery.identity == label].max().item() for label in range(8) if label != query_identity
        }
        expected_identities = sorted(maxima, key=maxima.get, reverse=True)[:3]
        assert identities[row].tolist() == expected_identities
        assert similarities[row].tolist() == pytest.approx([maxima[label] for label in expected_identities], abs=1e-5)
