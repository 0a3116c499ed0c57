"""DINOv2-S in reidsearch, against a plain timm loop with torchvision's transforms. It needs idle cores.

    python -m benchmarks.plain_timm DATA [--seconds 120] [--seeds 1] [--set KEY=VALUE...]

The plain loop fine-tunes for `--seconds` of training, and its validation mAP is the goal. `dinov2-cpu` then trains at
the same input size, and is scored after every twelfth of that time. Its time includes imprinting and one whitening.
Neither time includes scoring. Both sides then embed the validation images from their files.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import transforms

from benchmarks.harness import BenchmarkRunner, measure_seconds
from reidsearch.config.recipes import load_config, parse_assignments
from reidsearch.config.schema import Config
from reidsearch.data.dataset import TRAINING_SPLITS
from reidsearch.data.images import decode_image
from reidsearch.evaluation.embeddings import Embeddings
from reidsearch.training.embedder import Embedder
from reidsearch.training.run_output import create_evaluator
from reidsearch.training.trainer import Trainer
from reidsearch.training.whitening import fit_whitening
from reidsearch.training.workload import Workload, WorkloadFactory

_BATCH_SIZE, _BACKBONE_LR, _HEAD_LR = 32, 5e-5, 1e-3
_CHECK_COUNT = 12
_NORMALIZE = [
    transforms.ToTensor(),
    transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
]


def load_batch(paths: list[str], transform: transforms.Compose) -> Tensor:
    return torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])


def train_plain(config: Config, paths: list[str], labels: Tensor, seconds: float) -> nn.Module:
    """Train with a BN neck, cross-entropy and AdamW, under a warm-up and a cosine decay that follow the clock."""
    size = config.input.size
    augmentations = [transforms.RandomHorizontalFlip(), transforms.RandomCrop(size, config.input.pad)]
    transform = transforms.Compose([transforms.Resize(size), *augmentations, *_NORMALIZE])
    backbone = timm.create_model(config.model.backbone, pretrained=True, num_classes=0, img_size=size)
    neck, classifier = nn.BatchNorm1d(backbone.num_features), nn.Linear(backbone.num_features, int(labels.max()) + 1)
    groups = [{"params": backbone.parameters()}, {"params": [*neck.parameters(), *classifier.parameters()]}]
    optimizer, deadline = torch.optim.AdamW(groups), time.monotonic() + seconds
    while (progress := 1 - (deadline - time.monotonic()) / seconds) < 1:
        for group, rate in zip(optimizer.param_groups, (_BACKBONE_LR, _HEAD_LR), strict=True):
            group["lr"] = rate * min(10 * progress, (1 + math.cos(math.pi * progress)) / 2)
        rows = torch.randint(len(paths), (_BATCH_SIZE,))
        logits = classifier(neck(backbone(load_batch([paths[row] for row in rows], transform))))
        optimizer.zero_grad()
        F.cross_entropy(logits, labels[rows]).backward()
        optimizer.step()
    return nn.Sequential(backbone, neck).eval()


@torch.no_grad()
def embed_plain(model: nn.Module, config: Config, paths: list[str]) -> Tensor:
    transform = transforms.Compose([transforms.Resize(config.input.size), *_NORMALIZE])
    starts = range(0, len(paths), _BATCH_SIZE)
    return F.normalize(torch.cat([model(load_batch(paths[start:][:_BATCH_SIZE], transform)) for start in starts]))


def embed_ours(embedder: Embedder, config: Config, paths: list[str]) -> Tensor:
    images = np.stack([decode_image(path, config.input.size, config.data.contrast) for path in paths])
    return embedder.embed_batches(torch.from_numpy(images).split(embedder.batch_size))["embedding"]


def compute_map(vectors: Tensor, config: Config, workload: Workload) -> float:
    labels = (torch.tensor(getattr(workload.splits.scored, name)) for name in ("identity", "camera", "content"))
    return create_evaluator(Embeddings(vectors, *labels), config, workload.splits).compute_scores().mAP


def compare_sides(config: Config, workloads: WorkloadFactory, seconds: float) -> dict[str, float]:
    workload = workloads.prepare_workload(config, "validation")
    all_paths = workloads.get_dataset(config.data).select_rows(*TRAINING_SPLITS)["path"]
    train_paths, paths = (
        all_paths.take(part.rows).to_pylist() for part in (workload.splits.train, workload.splits.scored)
    )
    torch.manual_seed(config.train.seed)
    model = train_plain(config, train_paths, torch.tensor(workload.splits.train.identity), seconds)
    start_time = time.monotonic()
    goal = compute_map(embed_plain(model, config, paths), config, workload)
    plain_embedding_seconds = time.monotonic() - start_time
    trainer, training_seconds = Trainer(config, workload), 0.0
    assert trainer.average
    for check in range(1, _CHECK_COUNT + 1):
        while training_seconds < seconds * check / _CHECK_COUNT:
            training_seconds += measure_seconds(lambda: trainer.train(1))
        network, start_time = trainer.average.build_network(), time.monotonic()
        fit_whitening(network, config, trainer.images)
        our_seconds, start_time = training_seconds + time.monotonic() - start_time, time.monotonic()
        if (score := compute_map(embed_ours(Embedder(network, config), config, paths), config, workload)) >= goal:
            break
    return {
        "goal": goal,
        "our_mAP": score,
        "our_seconds": our_seconds,
        "training_ratio": seconds / our_seconds,
        "plain_images_per_second": len(paths) / plain_embedding_seconds,
        "embedding_ratio": plain_embedding_seconds / (time.monotonic() - start_time),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--set", nargs="+", default=[])
    options, workloads = parser.parse_args(), WorkloadFactory()
    values = {"train.schedule": "averaged", "train.lr": 4.5e-4, "train.warmup_steps": 10, "train.steps": 60}
    for seed in range(options.seeds):
        config = load_config("dinov2-cpu", values | parse_assignments(options.set) | {"train.seed": seed}, options.data)
        BenchmarkRunner(Path("runs/plain_timm.jsonl")).record_result(
            options.data.name, seed=seed, **compare_sides(config, workloads, options.seconds)
        )
