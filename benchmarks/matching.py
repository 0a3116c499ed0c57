"""`match` and `data audit` on real galleries, and `match`'s time on large ones.

    python -m benchmarks.matching rates MODEL DATA [--images 3] [--seed 0]
    python -m benchmarks.matching faults MODEL DATA [--seed 0]
    python -m benchmarks.matching audit MODEL DATA --truth CLEAN_DATA
    python -m benchmarks.matching speed MODEL [--gallery 100000]

`rates` enrols some identities that the model has not trained on, from the test split if DATA has one. The others are
the unknown identities. Queries share no burst with the gallery, and every identity is weighted equally.
`faults` enrols the images that the model has trained on: as they are, with 20 wrong labels, with 3 identities under
two names each, and with 3 new identities of 10 images. DATA also needs identities and images that were not trained on.
`audit` counts the wrong labels that `data audit` finds in DATA. CLEAN_DATA has the same images, correctly labelled.
`speed` has generated embeddings, and compares with scikit-learn's search.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import redirect_stderr
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from sklearn.neighbors import NearestNeighbors
from torch.nn import functional as F

from benchmarks.commands import generate_image_directories
from benchmarks.harness import BenchmarkRunner, measure_seconds, summarize_values
from reidsearch import api
from reidsearch.data.bursts import find_bursts
from reidsearch.data.dataset import TEST_SPLITS, with_column
from reidsearch.data.labels import clean_labels, drop_junk
from reidsearch.data.leakage import mark_seen_identities
from reidsearch.data.validation import validate_images
from reidsearch.evaluation.embedding_files import to_vector_column
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.inference.enrolment import create_empty_labels
from reidsearch.inference.gallery import DEFAULT_FALSE_ACCEPT_RATE, Gallery
from reidsearch.inference.gallery_reader import read_gallery
from reidsearch.inference.model import Model

_RUNNER = BenchmarkRunner(Path("runs/matching.jsonl"))
_GALLERY_COUNT, _FAULTY_GALLERY_COUNT = 40, 10
_MIN_UNKNOWN_COUNT = 5
_WRONG_LABEL_COUNT, _INSPECTED_COUNT = 20, 25


class ImagePool:
    """A data set, embedded once, from which galleries and queries are drawn. All arrays are [images]."""

    def __init__(self, model: Model, data: Path, scratch: Path) -> None:
        dataset = drop_junk(clean_labels(read_gallery(data, model.config.data)))
        if test_rows := dataset.select_rows("test", *TEST_SPLITS):
            dataset = replace(dataset, table=test_rows)
        dataset = validate_images(dataset, model.config.data.contrast)
        self.model, self.file, self.table = model, scratch / "gallery.parquet", dataset.table
        self.names = self.table["identity"].to_numpy()
        self.bursts = find_bursts(self.table, model.config.data.contrast)
        self.vectors = torch.from_numpy(model.embed(self.table["path"].to_pylist()))
        # With every image as its own identity, `seen` holds the images that were trained on.
        by_image = replace(dataset, table=with_column(self.table, "identity", self.table["digest"].to_pylist()))
        self.is_trained = np.isin(
            self.table["digest"].to_numpy(), list(mark_seen_identities(by_image, model.data).seen)
        )
        self.unseen_names = np.setdiff1d(self.names, self.names[self.is_trained])

    def sample_rows(self, names: np.ndarray, image_count: int, generator: np.random.Generator) -> np.ndarray:
        """Draw up to `image_count` rows of each identity, and leave at least one image as a query."""
        groups = (generator.permutation(np.flatnonzero(self.names == name)) for name in names)
        return np.concatenate([rows[: max(1, min(image_count, len(rows) - 1))] for rows in groups])

    def enrol_rows(self, rows: np.ndarray, labels: np.ndarray) -> Gallery:
        columns = {
            "identity": labels.astype(str),
            "path": rows.astype(str),
            "digest": self.table["digest"].take(rows),
            "burst": self.bursts[rows].astype(str),
            "embedding": to_vector_column(self.vectors[rows]),
        }
        pyarrow.parquet.write_table(pa.table(columns), self.file)
        with redirect_stderr(io.StringIO()):
            return Gallery(self.model, self.file)

    def measure_gallery(self, gallery: Gallery, rows: np.ndarray) -> dict[str, float]:
        """Match the images that were not trained on and share no burst with the enrolled `rows`."""
        is_enrolled = np.isin(self.names, self.names[rows])
        is_query = ~self.is_trained & ~np.isin(self.bursts, self.bursts[rows])
        is_query &= is_enrolled | np.isin(self.names, self.unseen_names)
        truth, is_enrolled = self.names[is_query], is_enrolled[is_query]
        threshold = gallery.threshold()
        matches = gallery.match_embeddings(
            list(truth), Embeddings(self.vectors[is_query], **create_empty_labels(len(truth))), 1, threshold
        )
        accepted_names = np.array([(match["identity"] or "").removesuffix(" again") for match in matches])
        nearest = np.array([match["candidates"][0]["identity"] for match in matches])
        _, identity, image_counts = np.unique(truth, return_inverse=True, return_counts=True)
        weights = 1 / image_counts[identity]
        false_accepts = np.average(accepted_names != "", weights=weights * ~is_enrolled)
        metrics = {
            "false_accepts": false_accepts,
            "in_interval": threshold.interval[0] <= false_accepts <= threshold.interval[1],
            "interval_high": threshold.interval[1],
            "supported": threshold.is_supported,
        }
        is_unseen = np.isin(truth, self.unseen_names)
        for group, is_member in (("unseen", is_enrolled & is_unseen), ("trained", ~is_unseen)):
            if is_member.any():
                metrics[f"{group}_named"] = np.average(accepted_names == truth, weights=weights * is_member)
                metrics[f"{group}_nearest"] = np.average(nearest == truth, weights=weights * is_member)
        return metrics


def record_means(label: str, results: list[dict[str, float]], **labels: object) -> None:
    means = {key: float(np.mean([result[key] for result in results if key in result])) for key in results[0]}
    _RUNNER.record_result(
        label,
        **labels,
        stated=DEFAULT_FALSE_ACCEPT_RATE,
        **means,
        **summarize_values(result["false_accepts"] for result in results),
    )


def measure_rates(pool: ImagePool, image_count: int, seed: int) -> None:
    """Record false-accept and identification rates over random galleries of several sizes."""
    max_size = len(pool.unseen_names) - _MIN_UNKNOWN_COUNT
    for size in (size for size in (1, 3, 10, 20, 40, 100, 250) if size <= max_size):
        results = []
        for index in range(_GALLERY_COUNT):
            generator = np.random.default_rng([seed, size, index])
            rows = pool.sample_rows(generator.choice(pool.unseen_names, size, replace=False), image_count, generator)
            if size > 1 or pool.model.calibration:
                results.append(pool.measure_gallery(pool.enrol_rows(rows, pool.names[rows]), rows))
        if results:
            record_means("rates", results, enrolled=size, images=image_count)


def measure_faults(pool: ImagePool, seed: int) -> None:
    """Record the rates for clean training labels, wrong labels, duplicated identities and new identities."""
    rows, results = np.flatnonzero(pool.is_trained), defaultdict(list)
    labels = pool.names[rows]
    results["clean"].append(pool.measure_gallery(pool.enrol_rows(rows, labels), rows))
    for index in range(_FAULTY_GALLERY_COUNT):
        generator = np.random.default_rng([seed, index])
        corrupted_rows, wrong_labels = generator.choice(len(rows), _WRONG_LABEL_COUNT, replace=False), labels.copy()
        wrong_labels[corrupted_rows] = [
            generator.choice(np.setdiff1d(labels, label)) for label in labels[corrupted_rows]
        ]
        gallery = pool.enrol_rows(rows, wrong_labels)
        is_detected = np.isin([int(suspect["image"]) for suspect in gallery.suspects], rows[corrupted_rows])
        counts = {"found_first": is_detected[:_INSPECTED_COUNT].sum(), "suspects": len(is_detected)}
        results["wrong labels"].append(pool.measure_gallery(gallery, rows) | counts)

        split_names, split_labels = generator.choice(np.unique(labels), 3, replace=False), labels.copy()
        for name in split_names:
            indices = np.flatnonzero(labels == name)
            split_labels[indices[len(indices) // 2 :]] = f"{name} again"
        gallery = pool.enrol_rows(rows, split_labels)
        pairs = [set(duplicate["identities"]) for duplicate in gallery.duplicates]
        counts = {"found": sum({name, f"{name} again"} in pairs for name in split_names), "duplicates": len(pairs)}
        results["two names"].append(pool.measure_gallery(gallery, rows) | counts)

        new_rows = pool.sample_rows(generator.choice(pool.unseen_names, 3, replace=False), 10, generator)
        all_rows = np.concatenate([rows, new_rows])
        results["new identities"].append(
            pool.measure_gallery(pool.enrol_rows(all_rows, pool.names[all_rows]), all_rows)
        )
    for scenario, scenario_results in results.items():
        record_means(scenario, scenario_results, images=len(rows))


def measure_audit(model: Model, data: Path, truth: Path) -> None:
    """Record how many of the labels that differ between `data` and `truth` the audit detects."""
    table, true_table = (
        validate_images(read_gallery(path, model.config.data), model.config.data.contrast).table.to_pydict()
        for path in (data, truth)
    )
    true_labels = set(zip(true_table["digest"], true_table["identity"], strict=True))
    rows = zip(table["path"], table["digest"], table["identity"], strict=True)
    wrong_paths = {path for path, digest, identity in rows if (digest, identity) not in true_labels}
    is_detected = [suspect["image"] in wrong_paths for suspect in api.audit_data(model.directory, data)["suspects"]]
    counts = {
        "found_first": sum(is_detected[:_INSPECTED_COUNT]),
        "found": sum(is_detected),
        "suspects": len(is_detected),
    }
    _RUNNER.record_result("audit", wrong_labels=len(wrong_paths), **counts)


def measure_speed(model: Model, gallery_size: int, scratch: Path) -> None:
    """Time gallery loading, 1,000 queries against scikit-learn's search, and the `match` command."""
    generator = torch.Generator().manual_seed(0)
    vectors, query_vectors = (
        F.normalize(torch.randn(rows, model.dim, generator=generator)) for rows in (gallery_size, 1000)
    )
    identity = np.sort(np.random.default_rng(0).integers(gallery_size // 20, size=gallery_size)).astype(str)
    pyarrow.parquet.write_table(
        pa.table({"identity": identity, "embedding": to_vector_column(vectors)}), file := scratch / "g.parquet"
    )
    cold_seconds, warm_seconds = (measure_seconds(lambda: Gallery(model, file)) for _ in range(2))
    gallery, queries = Gallery(model, file), Embeddings(query_vectors, **create_empty_labels(len(query_vectors)))
    index = NearestNeighbors(n_neighbors=5, algorithm="brute").fit(vectors.numpy())
    timings = [
        (
            measure_seconds(lambda: gallery.match_embeddings([""] * len(query_vectors), queries, 5, 0.5)),
            measure_seconds(lambda: index.kneighbors(query_vectors)),
        )
        for _ in range(5)
    ]
    our_seconds, sklearn_seconds = map(summarize_values, zip(*timings, strict=True))
    _RUNNER.record_result(
        "1,000 queries",
        gallery=gallery_size,
        dim=model.dim,
        first=cold_seconds,
        again=warm_seconds,
        ours=our_seconds,
        sklearn=sklearn_seconds,
    )
    image_path = next(generate_image_directories(scratch / "one", 1).rglob("*.jpg"))
    command = [sys.executable, "-m", "reidsearch", "match", model.directory, file, image_path]
    _RUNNER.record_result(
        "the command, one photo",
        gallery=gallery_size,
        seconds=measure_seconds(lambda: subprocess.run(command, capture_output=True, check=True)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["rates", "faults", "audit", "speed"])
    parser.add_argument("model", type=api.load_model)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--truth", type=Path)
    parser.add_argument("--images", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gallery", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if options.part == "speed":
            measure_speed(options.model, options.gallery, Path(directory))
        elif options.part == "audit":
            measure_audit(options.model, options.data.absolute(), options.truth.absolute())
        elif options.part == "faults":
            measure_faults(ImagePool(options.model, options.data.absolute(), Path(directory)), options.seed)
        else:
            pool = ImagePool(options.model, options.data.absolute(), Path(directory))
            measure_rates(pool, options.images, options.seed)
