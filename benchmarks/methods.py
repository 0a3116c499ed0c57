"""Compare each method at CPU size with its baseline and the untrained backbone, on Market-1501's full protocol.

python -m benchmarks.methods MARKET --poses FILE [--jobs 2] [--only TEXT]
"""

import argparse
import csv
from pathlib import Path

from PIL import Image

from benchmarks.harness import BenchmarkRunner
from reidsearch.cache.entries import get_or_build_entry
from reidsearch.config.keys import FlatConfig
from reidsearch.config.schema import DataConfig
from reidsearch.data.validation import load_dataset

_INFRARED_CAMERAS = ("3", "6")
_AS_PUBLISHED = {"train.imprint": False}
_VIT_BASELINE = {"model.tokens": None, "model.pooling": "token", "loss.terms": "softmax+weighted_triplet"}


def get_simulated_infrared(market: Path) -> Path:
    """Return Market-1501 with two cameras in greyscale, whose queries are ranked against the other cameras."""

    def write_dataset(directory: Path) -> None:
        directory.mkdir()
        rows = [("path", "identity", "camera", "split", "modality")]
        for index, row in enumerate(load_dataset(DataConfig(path=str(market))).table.to_pylist()):
            infrared, path = row["camera"] in _INFRARED_CAMERAS, row["path"]
            if row["split"] == ("gallery" if infrared else "query"):
                continue
            if infrared:
                Image.open(path).convert("L").save(directory / (path := f"{index}.jpg"), quality=95)
            rows.append((path, row["identity"], row["camera"], row["split"], "infrared" if infrared else "visible"))
        with (directory / "manifest.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)

    return get_or_build_entry("market-simulated-infrared", write_dataset)


def list_runs(market: Path, poses: Path) -> list[tuple[str, str, FlatConfig]]:
    untrained = {"train.steps": 0, "loss.terms": "softmax"}
    vit: list[tuple[str, FlatConfig]] = [
        ("ViT-Tiny, untrained", _VIT_BASELINE | untrained),
        ("ViT-Tiny, identity + weighted triplet", _VIT_BASELINE | _AS_PUBLISHED),
        ("ViT-Tiny, TVTR", _AS_PUBLISHED),
    ]
    infrared = {"data.path": str(get_simulated_infrared(market))}
    return [
        ("MobileNet, untrained", "ratio-cpu", untrained),
        ("normalised softmax", "ratio-cpu", {"loss.terms": "normsoftmax"}),
        ("ratio loss", "ratio-cpu", {}),
        ("Bag of Tricks losses", "bot-cpu", {}),
        ("classic siamese", "jlsn-cpu", {"loss.terms": "softmax+verification", "loss.verification.layer": "square"}),
        ("JL-SN", "jlsn-cpu", {}),
        ("plain triplet", "pose-cpu", {"loss.terms": "triplet"}),
        ("pose-aware triplet", "pose-cpu", {"data.poses": str(poses)}),
        *[(label, "tvtr-cpu", overrides) for label, overrides in vit],
        *[(f"{label}, simulated infrared", "tvtr-cpu", overrides | infrared) for label, overrides in vit],
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("market", type=Path)
    parser.add_argument("--poses", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="run the rows whose name has this text")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--out", type=Path, default=Path("runs/methods.jsonl"))
    options = parser.parse_args()
    runner = BenchmarkRunner(
        options.out,
        options.market,
        jobs=options.jobs,
        overrides={"runtime.threads": 1, "runtime.precision": options.precision, "data.calibration": 0},
    )
    rows = list_runs(options.market.resolve(), options.poses.resolve())
    runner.map_jobs(BenchmarkRunner.train_and_record, [row for row in rows if options.only in row[0]])
