"""Throughput of batch loading, training and embedding, on real images."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from benchmarks.baselines import textbook
from reidsearch.config.recipes import load_config
from reidsearch.config.schema import Config
from reidsearch.training.embedder import Embedder
from reidsearch.training.trainer import Trainer
from reidsearch.training.workload import WorkloadFactory

_LOADED_BATCHES, _TRAINING_STEPS, _EMBEDDED_BATCHES = 100, 10, 25
_TRANSFORMS = ["random_flip", "random_crop", "random_erase"]


def _make_config(data: Path, height: int, backbone: str = "resnet18.tv_in1k") -> Config:
    image = {"input.size": [height, height // 2], "input.pad": 8, "input.erase": 0.5}
    runtime = {"runtime.threads": 1, "runtime.precision": "fp32"}
    return load_config("ratio-cpu", image | runtime | {"model.backbone": backbone}, data)


def _create_trainer(config: Config) -> Trainer:
    return Trainer(config, WorkloadFactory().prepare_workload(config, "validation"), torch.device("cpu"))


def _measure_throughput(process_batches: Callable[[int], object], batch_count: int) -> dict[str, Any]:
    """Time `process_batches` on `batch_count` batches of 64 images, after a warm-up."""
    process_batches(2)
    start = time.perf_counter()
    process_batches(batch_count)
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "images_per_second": 64 * batch_count / seconds}


def measure_batches_ours(data: Path, height: int) -> dict[str, Any]:
    trainer = _create_trainer(_make_config(data, height))

    def process_batches(batch_count: int) -> None:
        for batch in trainer.loader.iter_batches(
            map(trainer.sampler.sample_batch, range(batch_count, 2 * batch_count))
        ):
            trainer.network.backbone.normalize_images(
                trainer.learner.augment(batch.images, torch.rand(trainer.learner.augment.random_value_count, 64, 1))
            )

    return _measure_throughput(process_batches, _LOADED_BATCHES)


def _create_engine(*settings: Any) -> Any:
    config = _make_config(*settings)
    return textbook.make_engine(config, textbook.list_split_images(config), _TRANSFORMS)


def measure_batches_theirs(data: Path, height: int) -> dict[str, Any]:
    batches = textbook.cycle_batches(_create_engine(data, height))
    return _measure_throughput(
        lambda batch_count: [None for _ in itertools.islice(batches, batch_count)], _LOADED_BATCHES
    )


def measure_training_ours(data: Path, backbone: str) -> dict[str, Any]:
    return _measure_throughput(_create_trainer(_make_config(data, 128, backbone)).train, _TRAINING_STEPS)


def measure_training_theirs(data: Path, backbone: str) -> dict[str, Any]:
    batches = textbook.cycle_batches(engine := _create_engine(data, 128, backbone))
    engine.set_model_mode("train")
    return _measure_throughput(
        lambda batch_count: list(map(engine.forward_backward, itertools.islice(batches, batch_count))), _TRAINING_STEPS
    )


def measure_embedding_ours(data: Path, backbone: str) -> dict[str, Any]:
    trainer = _create_trainer(config := _make_config(data, 128, backbone))
    embedder, pixels = Embedder(trainer.network, config), trainer.loader.mapped_pixels
    return _measure_throughput(
        lambda batch_count: embedder.embed_batches(pixels[: 64 * batch_count].split(embedder.batch_size)),
        _EMBEDDED_BATCHES,
    )


@torch.no_grad()
def measure_embedding_theirs(data: Path, backbone: str) -> dict[str, Any]:
    engine = _create_engine(data, 128, backbone)
    engine.set_model_mode("eval")
    loader = iter(engine.test_loader["listed"]["gallery"])

    def process_batches(batch_count: int) -> None:
        for batch in itertools.islice(loader, 64 * batch_count // textbook.TEST_BATCH):
            engine.extract_features(batch["img"])

    return _measure_throughput(process_batches, _EMBEDDED_BATCHES)
