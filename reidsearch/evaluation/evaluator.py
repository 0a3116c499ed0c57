"""Scores of a set of embeddings, averaged over a protocol's query/gallery splits, with or without re-ranking."""

import numpy as np

from reidsearch.config.schema import Protocol, Rerank
from reidsearch.data.dataset import QueryGallerySplit
from reidsearch.data.observations import Comparison
from reidsearch.evaluation.chance import compute_chance_scores
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.evaluation.rerank import Reranker
from reidsearch.evaluation.scores import Scores, score_ranking
from reidsearch.records import Evaluation


class Evaluator:
    """Score one set of embeddings. Intermediate results are cached, so another re-ranking setting is fast.

    Parameters
    ----------
    embeddings
        All queries and gallery images.
    draws
        The query/gallery splits over which scores are averaged, as indices into `embeddings`.
    protocol
        Which gallery images a query ignores.
    ap
        The definition of average precision: `plain` or `trapezoid`.
    comparison
        How bursts affected `draws`. It is copied into the `Evaluation`.
    """

    def __init__(
        self,
        embeddings: Embeddings,
        draws: list[QueryGallerySplit],
        protocol: Protocol,
        ap: str = "plain",
        comparison: Comparison | None = None,
    ) -> None:
        self.embeddings = embeddings
        self.draws = draws
        self.protocol = protocol
        self.ap = ap
        self.comparison = comparison or Comparison()
        self._rerankers: dict[int, Reranker] = {}
        self._cached_scores: Scores | None = None

    def compute_scores(self) -> Scores:
        """Return the mean scores without re-ranking. Raise `UserError` if no query has a true match."""
        self._cached_scores = self._cached_scores or self._score_all_draws(None)
        return self._cached_scores

    def compute_reranked_scores(self, rerank: Rerank) -> Scores:
        """Return the mean scores with the k1, k2 and λ of `rerank`, whether or not it is enabled."""
        return self._score_all_draws(rerank)

    def build_evaluation(self, rerank: Rerank) -> Evaluation:
        """Return the stored record of the scores and their chance level, re-ranked if `rerank` is enabled."""
        scores = self.compute_reranked_scores(rerank) if rerank.enabled else self.compute_scores()
        labels = self.embeddings.drop_vectors()
        return Evaluation(
            scores=scores.to_metrics(),
            cmc=scores.cmc,
            queries=scores.queries,
            skipped=scores.skipped,
            protocol=self.protocol,
            ap=self.ap,
            without_rerank=self.compute_scores().to_metrics() if rerank.enabled else None,
            identities=len(scores.by_identity["queries"]),
            chance=compute_chance_scores(labels[self.draws[0].query], labels[self.draws[0].gallery], self.protocol),
            by_identity=scores.by_identity,
            **self.comparison,
        )

    def _score_all_draws(self, rerank: Rerank | None) -> Scores:
        return Scores.average_draws([self._score_draw(index, rerank) for index in range(len(self.draws))])

    def _score_draw(self, index: int, rerank: Rerank | None) -> Scores:
        draw, shared_count = _align_shared_rows(self.draws[index])
        query, gallery = (self.embeddings[rows] for rows in draw)
        similarity = None
        if rerank and len(query) and len(gallery):
            if index not in self._rerankers:
                self._rerankers[index] = Reranker(query, gallery, shared_count)
            similarity = self._rerankers[index].build_similarity(rerank.k1, rerank.k2, rerank.weight)
        return score_ranking(query, gallery, self.protocol, self.ap == "trapezoid", similarity)


def _align_shared_rows(draw: QueryGallerySplit) -> tuple[QueryGallerySplit, int]:
    """Move the rows that are on both sides to the end of the queries and the start of the gallery, and count them."""
    shared = np.intersect1d(*draw)
    query, gallery = (rows[~np.isin(rows, shared)] for rows in draw)
    return QueryGallerySplit(np.concatenate([query, shared]), np.concatenate([shared, gallery])), len(shared)
