"""Compare `group` with average linkage at the best cosine threshold in hindsight, or time it.

    python -m benchmarks.grouping FILE.parquet... [--model MODEL...]
    python -m benchmarks.grouping FILE.parquet --speed 100000

Each FILE is what `embed` wrote for identities that its MODEL has not trained on; MODEL supplies the calibrated
threshold. In the adjusted Rand index, an image that is left out is a cluster of its own. With cameras, each file is
also grouped as tracks: the images of one identity in one camera.
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.metrics import adjusted_rand_score, pair_confusion_matrix
from torch import Tensor
from torch.nn import functional as F

from benchmarks.harness import BenchmarkRunner
from reidsearch.data.dataset import encode_labels
from reidsearch.data.links import combine_codes
from reidsearch.evaluation.clustering import average_tracks
from reidsearch.evaluation.grouping import group_embeddings
from reidsearch.records.model_files import read_threshold

_THRESHOLD_COUNT = 200


def read_embeddings(file: Path) -> tuple[Tensor, np.ndarray, np.ndarray]:
    """Return the vectors, identity codes and camera codes of `file`, without Market-1501's distractors."""
    table = pyarrow.parquet.read_table(file)
    table = table.filter(np.array(table["identity"].to_pylist()) != "0000")
    vectors = torch.tensor(table["embedding"].combine_chunks().flatten().to_numpy()).view(len(table), -1)
    return vectors, encode_labels(table["identity"]), encode_labels(table["camera"])


def compare_with_hindsight(vectors: Tensor, identities: np.ndarray, min_similarity: float) -> dict[str, float]:
    """Return the scores of `group_embeddings`, and the best adjusted Rand index of average linkage on the cosine."""
    tree = linkage(squareform((1 - vectors @ vectors.T).clamp_(min=0).numpy(), checks=False), "average")
    thresholds = np.linspace(tree[0, 2], tree[-1, 2], _THRESHOLD_COUNT)
    best_score = max(adjusted_rand_score(identities, fcluster(tree, distance, "distance")) for distance in thresholds)
    labels = group_embeddings(vectors, min_similarity=min_similarity)
    clusters = np.where(labels < 0, len(labels) + np.arange(len(labels)), labels)
    score, pairs = adjusted_rand_score(identities, clusters), pair_confusion_matrix(identities, clusters)
    return {
        "points": len(labels),
        "identities": len(np.unique(identities)),
        "groups": int(labels.max()) + 1,
        "left_out": float((labels < 0).mean()),
        "pair_precision": float(pairs[1, 1] / pairs[:, 1].sum()),
        "ari": score,
        "hindsight_ari": best_score,
        "ratio": score / best_score,
    }


def measure_speed(vectors: Tensor, count: int) -> dict[str, float]:
    """Time `count` embeddings: copies of `vectors`, each with its dimensions shuffled to make other identities."""
    generator = torch.Generator().manual_seed(0)
    copies = [vectors[:, torch.randperm(vectors.shape[1], generator=generator)] for _ in range(0, count, len(vectors))]
    vectors, copies = F.normalize(torch.cat(copies)[:count]), []
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    labels = group_embeddings(vectors)
    return {
        "embeddings": count,
        "dim": vectors.shape[1],
        "groups": int(labels.max()) + 1,
        "threads": torch.get_num_threads(),
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - start_cpu_time,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", type=Path, nargs="+")
    parser.add_argument("--speed", type=int)
    options = parser.parse_args()
    runner = BenchmarkRunner(Path("runs/grouping.jsonl"))
    for file, model in zip(options.files, options.model or [None] * len(options.files), strict=True):
        vectors, identities, cameras = read_embeddings(file)
        if options.speed:
            runner.record_result("speed", **measure_speed(vectors, options.speed))
            continue
        calibration = read_threshold(model) if model else None
        threshold = calibration.threshold if calibration else -1
        runner.record_result(file.stem, **compare_with_hindsight(vectors, identities, threshold))
        _, first_rows, tracks = np.unique(combine_codes(identities, cameras), return_index=True, return_inverse=True)
        if cameras.max() > 0 and len(first_rows) < len(tracks):
            scores = compare_with_hindsight(average_tracks(vectors, tracks), identities[first_rows], threshold)
            runner.record_result(f"{file.stem}, tracks", **scores)
