"""Time of scoring and re-ranking, on generated embeddings."""

import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np

GRID = list(itertools.product((10, 20, 30), (3, 6, 9), np.linspace(0, 1, 11).tolist()))


def write_embeddings(file: Path, size: tuple[int, int, int]) -> None:
    """Write generated embeddings to the Parquet `file`. `size` is (queries, gallery images, identities)."""
    import pyarrow as pa
    import pyarrow.parquet

    from benchmarks import generated
    from reidsearch.evaluation.embedding_files import to_vector_column

    tables = [
        pa.table(
            {
                "split": [split] * len(part),
                "identity": part.identity.numpy(),
                "camera": part.camera.numpy(),
                "embedding": to_vector_column(part.vectors),
            }
        )
        for split, part in zip(("query", "gallery"), generated.generate_embeddings(*size), strict=True)
    ]
    pyarrow.parquet.write_table(pa.concat_tables(tables), file, use_dictionary=False)


def _load_arrays(file: Path) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(file)
    vectors = np.stack(table["embedding"].to_numpy())
    query = table["split"].to_numpy() == "query"
    labels = [table[name].to_numpy()[rows] for name in ("identity", "camera") for rows in (query, ~query)]
    return vectors[query], vectors[~query], labels


def compute_cython_map(distances: np.ndarray, labels: list[np.ndarray]) -> float:
    """Return the mAP, in percent, from fast-reid's Cython evaluator."""
    from rank_cy import evaluate_cy

    return 100 * float(np.mean(evaluate_cy(distances, *labels, 20)[1]))


def measure_scores_theirs(file: Path) -> dict[str, Any]:
    query, gallery, labels = _load_arrays(file)
    distances = 1 - query @ gallery.T
    start = time.perf_counter()
    return {"mAP": compute_cython_map(distances, labels), "seconds": time.perf_counter() - start}


def _load_evaluator(file: Path) -> Any:
    import torch

    from reidsearch.config.schema import RuntimeConfig
    from reidsearch.data.tabular_io import read_parquet
    from reidsearch.evaluation.embedding_files import create_evaluator
    from reidsearch.training.devices import configure_runtime

    configure_runtime(RuntimeConfig(), torch.device("cpu"))  # as `evaluate` does
    return create_evaluator(file, read_parquet(file), "cross-camera", "plain", torch.device("cpu"))[0]


def measure_scores_ours(file: Path) -> dict[str, Any]:
    from reidsearch.evaluation.scores import score_ranking

    evaluator = _load_evaluator(file)
    query, gallery = (evaluator.embeddings[rows] for rows in evaluator.draws[0])
    distances = 1 - query.compute_similarity(gallery)
    start = time.perf_counter()
    result = score_ranking(query, gallery, "cross-camera", similarity=lambda rows: -distances[rows])
    return {"mAP": result.mAP, "seconds": time.perf_counter() - start}


def measure_rerank_theirs(file: Path) -> dict[str, Any]:
    import torch
    from torchreid.reid.utils.rerank import re_ranking

    query, gallery, labels = _load_arrays(file)
    query, gallery = torch.from_numpy(query), torch.from_numpy(gallery)
    distances = [torch.cdist(*pair).numpy() for pair in ((query, gallery), (query, query), (gallery, gallery))]
    return {"mAP": compute_cython_map(re_ranking(*distances), labels)}


def measure_rerank_ours(file: Path) -> dict[str, Any]:
    """Run `reidsearch evaluate --rerank`, which also computes the scores without re-ranking."""
    from reidsearch import api

    return {"mAP": api.evaluate(file, rerank=True)["mAP"]}


def measure_grid_ours(file: Path) -> dict[str, Any]:
    """Re-rank with every setting of `GRID`."""
    from reidsearch.config.schema import Rerank

    evaluator = _load_evaluator(file)
    return {
        "best mAP": max(
            evaluator.compute_reranked_scores(Rerank(k1=k1, k2=k2, **{"lambda": weight})).mAP for k1, k2, weight in GRID
        )
    }
