"""Checks of mixed precision, compilation and GPU scoring against fp32 eager mode and the CPU."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from benchmarks import generated
from benchmarks.harness import BenchmarkRunner, measure_seconds
from reidsearch.config.keys import FlatConfig
from reidsearch.data.loader import BatchLoader
from reidsearch.evaluation.rerank import Reranker
from reidsearch.evaluation.scores import score_ranking
from reidsearch.training.devices import get_default_device
from reidsearch.training.trainer import Trainer
from reidsearch.training.workload import WorkloadFactory

RECIPES = ("tvtr", "pose", "ratio", "bot", "jlsn", "dinov2-gpu")
FIRST_STEP_TOLERANCE, CURVE_TOLERANCE = 0.03, 0.1
"""Relative to the first fp32 eager loss: the error of the first step, and the mean error along the curve."""

# Compiled dropout draws other random numbers, so it is off. The batch is small so that many runs share a GPU.
_COMPARABLE = {"model.dropout": 0, "model.drop_path": 0, "loss.softmax.dropout": 0, "loss.focal.dropout": 0}
_SHORT = {"train.steps": 61, "train.identities": 8, "train.images": 4, "train.warmup": 0.2, "runtime.threads": 1}


def compute_loss_curve(runner: BenchmarkRunner, recipe: str, overrides: FlatConfig) -> list[float]:
    """Return the first step's loss, then the means of six 10-step windows, on 16 demo identities."""
    overrides = (
        _COMPARABLE | _SHORT | overrides | ({"model.pretrained": False} if recipe in ("tvtr", "dinov2-gpu") else {})
    )
    config = replace(runner, data=None).make_config(recipe, overrides | {"data.validation": 0.92})
    trainer = Trainer(config, WorkloadFactory().prepare_workload(config, "validation"))
    means = []
    for steps in (1, *[10] * 6):
        trainer.train(steps)
        means.append(trainer.pop_loss_means()["loss.total"])
    return means


def check_precision_modes(runner: BenchmarkRunner) -> None:
    """Check each recipe in every precision, and compiled in bf16. A CNN and a ViT are also compiled in fp16."""
    runs = [(True, recipe, "bf16") for recipe in RECIPES] + [(True, recipe, "fp16") for recipe in ("bot", "dinov2-gpu")]
    runs += itertools.product([False], RECIPES, ("fp32", "bf16", "fp16"))
    if runner.rehearse:
        runs = [(False, recipe, "fp32") for recipe in RECIPES] + [(False, "bot", "bf16")]
    overrides = [
        (recipe, {"runtime.compile": compiled, "runtime.precision": precision}) for compiled, recipe, precision in runs
    ]
    curves = dict(zip(runs, runner.map_jobs(compute_loss_curve, overrides), strict=True))
    for (compiled, recipe, precision), curve in curves.items():
        if curve and (reference := curves[False, recipe, "fp32"]):
            gaps = np.abs(np.subtract(curve, reference)) / reference[0]
            passed = bool(curve[-1] < curve[0] and gaps[0] < FIRST_STEP_TOLERANCE and gaps.mean() < CURVE_TOLERANCE)
            metrics = {"first": curve[0], "last": curve[-1], "first_gap": gaps[0], "curve_gap": gaps.mean()}
            runner.record_result(
                "right", recipe=recipe, precision=precision, compiled=compiled, **metrics, passed=passed
            )


def check_compiled_reuse(runner: BenchmarkRunner) -> None:
    """Check that a trial repeats, with no recompilation, after a very different trial used the compiled model."""
    first = {"loss.terms": "circle+ohem+ratio+triplet+focal", "runtime.compile": not runner.rehearse}
    other = {"loss.ratio.weight": 0.2, "loss.ratio.epsilon": 0.1, "loss.ohem.keep": 0.5, "loss.triplet.margin": 1.0}
    other |= {"loss.circle.gamma": 64, "loss.circle.margin": 0.2, "loss.focal.gamma": 0.5, "train.lr": 1e-4}
    curves: list[list[float]] = []
    durations, graph_counts = [], []
    for overrides in (first, first | other, first):
        durations.append(
            measure_seconds(lambda overrides=overrides: curves.append(compute_loss_curve(runner, "bot", overrides)))
        )
        graph_counts.append(torch._dynamo.utils.counters["stats"]["unique_graphs"])
    gaps = np.abs(np.subtract(curves[2], curves[0])) / curves[0][0]
    passed = bool(
        graph_counts[0] == graph_counts[2] and gaps[0] < 1e-4 and gaps.mean() < 0.02 and curves[1][0] != curves[0][0]
    )
    runner.record_result(
        "reuse",
        compiled_graphs=graph_counts,
        seconds=durations,
        first_gap=gaps[0],
        curve_gap=gaps.mean(),
        passed=passed,
    )


def check_scores(runner: BenchmarkRunner) -> None:
    """Check that GPU scores equal the CPU's, and that streamed batches equal resident ones."""

    def compute_metrics(device: torch.device) -> np.ndarray:
        query, gallery = (
            type(part)(**{name: tensor.to(device) for name, tensor in part.to_tensors().items()})
            for part in generated.generate_embeddings(*((40, 200, 20) if runner.rehearse else generated.MARKET))
        )
        results = [score_ranking(query, gallery, protocol) for protocol in ("cross-camera", "all", "sysu")]
        results.append(
            score_ranking(query, gallery, "cross-camera", False, Reranker(query, gallery).build_similarity(20, 6, 0.3))
        )
        return np.array([list(result.to_metrics().values()) for result in results])

    gap = np.abs(compute_metrics(get_default_device()) - compute_metrics(torch.device("cpu"))).max()
    runner.record_result("scores against the CPU's", largest_gap=gap, passed=bool(gap < 0.05))

    config = runner.make_config("ratio-cpu", {"model.pretrained": False})
    images, rows = WorkloadFactory().prepare_workload(config, "test").splits.train, np.arange(640).reshape(10, 64)
    resident, streamed = (
        BatchLoader(images, get_default_device(), stream).iter_batches(rows) for stream in (False, True)
    )
    is_equal = all(torch.equal(one.images, other.images) for one, other in zip(resident, streamed, strict=True))
    runner.record_result("streamed batches equal resident ones", passed=is_equal)
