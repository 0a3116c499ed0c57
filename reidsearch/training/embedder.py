"""Embedding images with a trained network."""

import time
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.config.schema import Config
from reidsearch.data.dataset import CATEGORIES
from reidsearch.data.loader import BatchLoader
from reidsearch.data.prepared_splits import ImageSubset
from reidsearch.evaluation.embeddings import Embeddings, create_embeddings
from reidsearch.models.conv_bn_fusion import fuse_conv_bn
from reidsearch.models.network import Network
from reidsearch.training import devices, process_group

_BATCH_PIXELS = {"cpu": 2**20, "cuda": 2**23}
_LATENCY_REPEATS = 50


class Embedder(nn.Module):
    """Map uint8 RGB images, [batch, height, width, 3], to L2-normalised embeddings, [batch, dim].

    Parameters
    ----------
    network
        The network to copy. The copy is in evaluation mode, on the same device, with BatchNorm fused where possible.
    config
        The source of the input size, the precision, and `test.mirror`, which averages over a horizontal flip.
    pooled
        Whether to return the backbone's pooled features in place of the head's output.
    """

    def __init__(self, network: Network, config: Config, pooled: bool = False) -> None:
        super().__init__()
        self.device = next(network.parameters()).device
        self.size, self.mirror, self.pooled = config.input.size, config.test.mirror, pooled
        self.compute_dtype = devices.get_compute_dtype(config.runtime, self.device)
        self.batch_size = min(512, max(1, _BATCH_PIXELS[self.device.type] // (self.size[0] * self.size[1])))
        generator = torch.Generator().manual_seed(0)
        self.example = torch.randint(256, (1, *self.size, 3), dtype=torch.uint8, generator=generator).to(self.device)
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):
            self.network = fuse_conv_bn(network, self.example)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the values of `compute_outputs` as a tuple, for ONNX export."""
        return tuple(self.compute_outputs(images).values())

    def compute_outputs(self, images: Tensor) -> dict[str, Tensor]:
        """Return "embedding" for one batch of `images`, followed by any extra outputs of a method's network."""
        views = [images, images.flip(2)] if self.mirror else [images]
        with devices.create_autocast(self.compute_dtype, images.device):
            view_outputs = [self.network(view) for view in views]
        return self.network.collect_outputs(view_outputs, "pooled" if self.pooled else "embedding")

    @torch.no_grad()
    def embed_batches(self, batches: Iterable[Tensor]) -> dict[str, Tensor]:
        """Return the outputs of `compute_outputs`, concatenated over `batches`, which may be on any device."""
        return _concatenate_outputs([self._embed_batch(batch.to(self.device)) for batch in batches])

    def _embed_batch(self, images: Tensor) -> dict[str, Tensor]:
        image_count = len(images)
        if self.device.type == "cuda" and image_count < self.batch_size:  # cuDNN would autotune a new shape
            images = F.pad(images, (0, 0) * 3 + (0, self.batch_size - image_count))
        return {name: output[:image_count] for name, output in self.compute_outputs(images).items()}

    def embed_images(self, images: ImageSubset) -> Embeddings:
        """Return the embeddings of cached `images` with their labels. A predicted label only fills a missing one."""
        batch_rows = np.split(np.arange(len(images)), range(self.batch_size, len(images), self.batch_size))
        if process_group.has_followers() and len(batch_rows) > 1:
            process_group.run_on_followers(Embedder._embed_shard, self, images, batch_rows)
            outputs = _concatenate_outputs([shard for shard in self._embed_shard(images, batch_rows) if shard])
        else:
            outputs = self._embed_rows(images, batch_rows)
        for name in ("identity", "camera", "content", *(outputs.keys() & CATEGORIES.keys())):
            labels = torch.tensor(getattr(images, name), device=self.device)
            outputs[name] = torch.where(labels >= 0, labels, outputs.get(name, labels))
        return create_embeddings(vectors=outputs.pop("embedding"), **outputs)

    def _embed_rows(self, images: ImageSubset, batch_rows: list[np.ndarray]) -> dict[str, Tensor]:
        return self.embed_batches(batch.images for batch in BatchLoader(images, self.device).iter_batches(batch_rows))

    def _embed_shard(self, images: ImageSubset, batch_rows: list[np.ndarray]) -> list[dict[str, Tensor] | None]:
        """Embed this rank's share of `batch_rows`. On rank 0, return the outputs of every rank that had a batch."""
        self.device = process_group.get_rank_device()
        shard_rows = batch_rows[slice(*process_group.get_rank_range(len(batch_rows)))]
        return process_group.gather_values(self._embed_rows(images, shard_rows) if shard_rows else None)

    @torch.no_grad()
    def measure_latency(self) -> float:
        """Return the minimum milliseconds to embed one image. Slower repeats only measure other load on the machine."""
        durations = []
        for _ in range(_LATENCY_REPEATS):
            start_time = time.perf_counter()
            self(self.example)[0].cpu()
            durations.append(time.perf_counter() - start_time)
        return 1000 * min(durations)


def _concatenate_outputs(batch_outputs: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([outputs[name] for outputs in batch_outputs]) for name in batch_outputs[0]}
