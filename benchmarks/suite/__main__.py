"""Run `auto` and its alternatives, and score them on identities that none of them was given.

    python -m benchmarks.suite market=DIR vehicles=DIR cattle=DIR lions=DIR nyala=DIR mot=DIR

The time is 5 minutes, and 20 for Market-1501. `auto-short` gets a third of it, and half on Market-1501. Results are
appended to results.jsonl in `--out`, and a repeated command runs only what is missing. It needs idle cores.
Set OML_PYTHON to an interpreter that has open-metric-learning and timm.
"""

import argparse
import itertools
import json
import shutil
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.suite import systems
from benchmarks.suite.datasets import SPLITTERS, prepare_dataset, read_rows
from benchmarks.suite.scorer import measure_false_accept_rate, score_embeddings
from reidsearch import api

SYSTEMS = {
    "auto": systems.run_auto,
    "auto-short": systems.run_auto,
    "auto-0.3.0": systems.run_released_auto,
    "dinov2-cpu": partial(systems.run_recipe, "dinov2-cpu", 14),
    "mobilenet-cpu": partial(systems.run_recipe, "mobilenet-cpu", 16),
    "open-metric-learning": systems.run_peer,
}


def get_budget_seconds(dataset: str, system: str) -> int:
    full_seconds, short_seconds = (1200, 600) if dataset == "market" else (300, 100)
    return short_seconds if system == "auto-short" else full_seconds


def measure_system(dataset: str, system: str, seed: int, root: Path) -> dict[str, object]:
    """Run `system` on the prepared `dataset` under `root`, and return its scores."""
    directory, test_rows = root / dataset / f"{system}-{seed}", read_rows(root / dataset / "test.csv")
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    job = systems.Job(root / dataset / "train.csv", get_budget_seconds(dataset, system), seed, directory)
    result: dict[str, object] = {"dataset": dataset, "system": system, "seed": seed, "seconds": SYSTEMS[system](job)}
    if (embeddings_file := directory / systems.EMBEDDINGS_FILE).exists():
        return result | score_embeddings(np.load(embeddings_file), test_rows)
    shutil.rmtree(directory / "cache")
    model = api.load_model(directory / "out/model")
    vectors = model.embed([row.path for row in test_rows])
    if model.calibration:
        result["false_accepts"] = measure_false_accept_rate(vectors, test_rows, model.calibration.threshold)
    return result | score_embeddings(vectors, test_rows)


def print_summary(results: list[dict]) -> None:
    """Print each system's mean mAP on each data set, with its longest time and its number of seeds."""
    runs = defaultdict(list)
    for result in results:
        runs[result["dataset"], result["system"]].append(result)

    def format_cell(cell_runs: list[dict]) -> str:
        mean, seconds = statistics.mean(run["mAP"] for run in cell_runs), max(run["seconds"] for run in cell_runs)
        return f"{mean:.1f} ({seconds:.0f} s, n={len(cell_runs)})"

    print("| Data |", " | ".join(SYSTEMS), "|\n|", " --- |" * (1 + len(SYSTEMS)))
    for dataset in SPLITTERS:
        cells = [format_cell(cell_runs) if (cell_runs := runs[dataset, system]) else "" for system in SYSTEMS]
        print(f"| {dataset} |", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="*", metavar="NAME=DIR", help=f"NAME is one of {', '.join(SPLITTERS)}")
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options = parser.parse_args()
    root, sources = options.out.absolute(), dict(source.split("=", 1) for source in options.sources)
    for dataset, source in sources.items():
        prepare_dataset(dataset, Path(source), root / dataset)
    results_file = root / "results.jsonl"
    results = list(map(json.loads, results_file.read_text().splitlines())) if results_file.exists() else []
    finished = {(result["seed"], result["dataset"], result["system"]) for result in results}
    for seed, dataset, system in itertools.product(options.seeds, sources, options.systems):
        if (seed, dataset, system) not in finished:
            results.append(measure_system(dataset, system, seed, root))
            print(line := json.dumps(results[-1]), flush=True)
            with results_file.open("a") as stream:
                print(line, file=stream)
    print_summary(results)


if __name__ == "__main__":
    main()
