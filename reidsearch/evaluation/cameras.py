"""Ranking scores for each pair of cameras."""

from contextlib import suppress

import torch

from reidsearch.config.keys import FlatConfig
from reidsearch.errors import UserError
from reidsearch.evaluation.evaluator import Evaluator
from reidsearch.evaluation.scores import score_ranking


def score_camera_pairs(evaluator: Evaluator, camera_names: dict[int, str]) -> list[FlatConfig]:
    """Rank each camera's queries against each camera's gallery, on the first draw of `evaluator`, without re-ranking.

    `camera_names` maps camera codes to names. Return a record for each pair that has a true match, with the keys
    `query_camera`, `gallery_camera`, `queries`, `mAP` and `rank1`. Raise `UserError` if there are no cameras.
    """
    if not camera_names:
        raise UserError("Scores for pairs of cameras need a camera for each image, and the data has no camera labels.")
    subsets = [evaluator.embeddings[rows] for rows in evaluator.draws[0]]
    queries, galleries = (
        {name: subset[subset.camera == code] for code, name in camera_names.items()} for subset in subsets
    )
    records = []
    for query_camera, query in queries.items():
        for gallery_camera, gallery in galleries.items():
            if torch.isin(query.identity, gallery.identity).any():
                with suppress(UserError):  # the protocol ignores every true match of this pair
                    scores = score_ranking(query, gallery, evaluator.protocol, evaluator.ap == "trapezoid")
                    record = {"query_camera": query_camera, "gallery_camera": gallery_camera, "queries": scores.queries}
                    records.append(record | {"mAP": scores.mAP, "rank1": scores.cmc[0]})
    return records
