"""Random against imprinted class weights, for each identity loss, each head and two plugins, on validation.

python -m benchmarks.imprinting MARKET [--seeds 2]
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.harness import BenchmarkRunner
from reidsearch.config.keys import FlatConfig
from reidsearch.losses.base import LossInputs


class NearestWeight(nn.Module):
    """A plugin identity loss on Euclidean distances, which therefore depends on the norm of the class weights."""

    role = "identity"

    def forward(self, inputs: LossInputs) -> Tensor:
        distances = torch.cdist(F.normalize(inputs.embedding), inputs.class_weights).square()
        return F.cross_entropy(-8 * distances, inputs.labels, reduction="none")


class Center(nn.Module):
    """A plugin loss with per-class parameters."""

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.zeros(classes, dim))

    def forward(self, inputs: LossInputs) -> Tensor:
        return (inputs.embedding - self.centres[inputs.labels]).square().mean()


def list_variants() -> list[tuple[str, FlatConfig]]:
    variants = [
        (f"{loss}, bn", {"loss.terms": loss}) for loss in ("softmax", "normsoftmax", "lmcl", "arcface", "circle")
    ]
    for head in ("fc", "fc_bn", "bn_fc_bn"):
        variants += [
            (f"{loss}, {head}", {"loss.terms": loss, "model.head": head}) for loss in ("softmax", "normsoftmax")
        ]
    plugins = {"plugins.nearest": f"{__file__}:NearestWeight", "plugins.center": f"{__file__}:Center"}
    return variants + [(f"{terms}, bn", plugins | {"loss.terms": terms}) for terms in ("nearest", "normsoftmax+center")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("market", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    runner = BenchmarkRunner(
        Path("runs/imprinting.jsonl"), options.market, jobs=options.jobs, overrides={"runtime.threads": 1}
    )
    runs = [
        (
            f"{label}, imprint {imprint}",
            "quickstart",
            overrides | {"train.imprint": imprint, "train.seed": seed},
            "validation",
        )
        for seed in range(options.seeds)
        for label, overrides in list_variants()
        for imprint in (False, True)
    ]
    runner.map_jobs(BenchmarkRunner.train_and_record, runs)
