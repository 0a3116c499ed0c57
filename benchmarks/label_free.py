"""Training from tracks or without labels, and the rank correlation of the proxy score with true mAP.

    python -m benchmarks.label_free proxy OUT MANIFEST...     label-free runs of several settings, and their checkpoints
    python -m benchmarks.label_free tracks OUT MANIFEST...    every kind of labels, with split and swapped tracks

A manifest has `path`, `identity` and optionally `camera`, as the `train.csv` of `benchmarks.suite` does. Some of its
identities are held out to measure mAP. Checkpoints are saved in OUT, so a repeated command only scores them.
"""

import argparse
import csv
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import torch
from scipy.stats import spearmanr

from reidsearch.config.keys import FlatConfig
from reidsearch.config.recipes import load_config
from reidsearch.config.schema import Rerank
from reidsearch.data.csv_text import write_csv
from reidsearch.data.prepared_splits import PreparedSplits
from reidsearch.evaluation.proxy import ProxyEvaluator
from reidsearch.records import PROXY
from reidsearch.training.embedder import Embedder
from reidsearch.training.loop import TrainingLoop
from reidsearch.training.run_output import create_evaluator
from reidsearch.training.workload import WorkloadFactory

MAX_TRAINING_IDENTITIES, MAX_TEST_IDENTITIES = 200, 80
CHECKPOINT_STEPS = (20, 60, 120)
FAULT_FRACTIONS = {"tracks": (0, 0), "split-tracks": (0.5, 0), "swapped-tracks": (0.5, 0.2)}
"""The fractions of the tracks that are cut in two, and whose second halves are exchanged within a camera."""
SETTINGS: dict[str, FlatConfig] = {
    "default": {},
    "high-lr": {"train.lr": 0.02, "train.backbone_lr": 1.0},
    "large-clusters": {"pseudo_labels.max_distance": 0.9, "pseudo_labels.k1": 40},
    "small-clusters": {"pseudo_labels.k1": 4, "pseudo_labels.k2": 1, "pseudo_labels.center_cameras": False},
    "low-lr": {"train.lr": 5e-4, "loss.normsoftmax.scale": 20},
}
Row = dict[str, str]

_workloads = WorkloadFactory()


def split_rows(manifest: Path) -> list[Row]:
    """Return the rows of a seeded sample of the identities in `manifest`, each with its `split`."""
    with manifest.open() as file:
        rows = list(csv.DictReader(file))
    identities = sorted({row["identity"] for row in rows})
    random.Random(0).shuffle(identities)
    training_count = min(MAX_TRAINING_IDENTITIES, len(identities) * 2 // 3)
    splits = dict.fromkeys(identities[:training_count], "train")
    splits |= dict.fromkeys(identities[training_count:][:MAX_TEST_IDENTITIES], "test")
    return [row | {"split": splits[row["identity"]]} for row in rows if row["identity"] in splits]


def simulate_tracks(rows: list[Row], split_fraction: float, swap_fraction: float) -> list[Row]:
    """Return a copy of `rows` in which each training identity is one track for each camera, with simulated faults."""
    rows, rng = [dict(row) for row in rows], random.Random(0)
    tracks = defaultdict(list)
    for row in rows:
        if row["split"] == "train":
            row["identity"] = f"{row.get('camera')}-{row['identity']}"
            tracks[row["identity"]].append(row)
    unpaired_halves: dict[str | None, list[Row]] = {}
    for track in tracks.values():
        second_half, camera, draw = track[(len(track) + 1) // 2 :], track[0].get("camera"), rng.random()
        if second_half and draw < swap_fraction:
            if (other_half := unpaired_halves.pop(camera, None)) is None:
                unpaired_halves[camera] = second_half
                continue
            names = other_half[0]["identity"], second_half[0]["identity"]
            for half, name in zip((second_half, other_half), names, strict=True):
                for row in half:
                    row["identity"] = name
        elif draw > 1 - split_fraction:
            for row in second_half:
                row["identity"] += "-split"
    return rows


def measure_checkpoints(
    rows: list[Row], overrides: FlatConfig, directory: Path, steps: tuple[int, ...]
) -> Iterator[tuple[Embedder, PreparedSplits, float]]:
    """Train a small MobileNet on `rows`. For each of `steps`, yield its embedder, validation splits and test mAP."""
    directory.mkdir(parents=True, exist_ok=True)
    write_csv(directory / "data.csv", pa.Table.from_pylist(rows))
    values = {"input.size": [64, 32], "input.pad": 2, "train.schedule": "averaged", "runtime.threads": 1}
    if overrides["data.labels"] != "identities":
        values["pseudo_labels.interval"] = 40
    state = None
    for step in steps:
        config = load_config("mobilenet-cpu", values | overrides | {"train.steps": step}, directory / "data.csv")
        workload = _workloads.prepare_workload(config, "validation")
        if not (file := directory / f"{step}.pt").exists():
            loop = TrainingLoop(config, workload)
            if state:
                loop.trainer.load_state_dict(state)
            loop.trainer.train(step - loop.trainer.steps)
            loop._finalize_network()
            state, embedder = loop.trainer.state_dict(), loop.embedder if step else loop.create_untrained_embedder()
            assert embedder
            test = _workloads.prepare_workload(config, "test").splits
            mean_ap = create_evaluator(embedder.embed_images(test.scored), config, test).compute_scores().mAP
            torch.save((embedder, mean_ap), file)
        embedder, mean_ap = torch.load(file, weights_only=False)
        yield embedder, workload.splits, mean_ap


def report_proxy(manifest: Path, directory: Path, labels: str) -> None:
    """Print the proxy and mAP of each checkpoint, and their rank correlation without the untrained backbone."""
    rows, pairs = split_rows(manifest), []
    if labels == "tracks":
        rows = simulate_tracks(rows, *FAULT_FRACTIONS["split-tracks"])
    runs = [("untrained", {}, (0,)), *((name, values, CHECKPOINT_STEPS) for name, values in SETTINGS.items())]
    for name, values, steps in runs:
        if labels == "tracks":
            values = {key.replace(".k", ".track_k"): value for key, value in values.items()}
        checkpoints = measure_checkpoints(rows, values | {"data.labels": labels}, directory / name, steps)
        for step, (embedder, splits, mean_ap) in zip(steps, checkpoints, strict=True):
            proxy = ProxyEvaluator(embedder.embed_images(splits.scored)).build_evaluation(Rerank()).scores[PROXY]
            pairs.append((proxy, mean_ap))
            print(f"{directory} {name} step {step}: proxy {proxy:.2f}, mAP {mean_ap:.2f}", flush=True)
    correlation = spearmanr(*zip(*pairs[1:], strict=True)).statistic
    print(f"{directory}: Spearman correlation {correlation:.2f} over {len(pairs) - 1} checkpoints")


def report_tracks(manifest: Path, directory: Path) -> None:
    """Print the mAP of training with each kind of labels."""
    rows = split_rows(manifest)
    runs = {name: (simulate_tracks(rows, *fractions), "tracks") for name, fractions in FAULT_FRACTIONS.items()}
    for name, (run_rows, labels) in (runs | {"identities": (rows, "identities")}).items():
        [(_, _, mean_ap)] = measure_checkpoints(
            run_rows, {"data.labels": labels}, directory / name, CHECKPOINT_STEPS[-1:]
        )
        print(f"{directory.name} {name}: mAP {mean_ap:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=("proxy", "tracks"))
    parser.add_argument("out", type=Path)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--labels", choices=("none", "tracks"), default="none", help="of the runs of `proxy`")
    arguments = parser.parse_args()
    for manifest in arguments.manifests:
        directory = arguments.out / manifest.absolute().parent.name
        if arguments.measurement == "proxy":
            report_proxy(manifest, directory / arguments.labels, arguments.labels)
        else:
            report_tracks(manifest, directory)


if __name__ == "__main__":
    main()
