"""Batches of cached images on a device: resident in its memory if they fit, and otherwise streamed with prefetching."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reidsearch.data.distortion import distort_images
from reidsearch.data.image_cache import open_pixels
from reidsearch.data.prepared_splits import ImageSubset

MAX_RESIDENT_FRACTION = 0.25
"""The largest fraction of a GPU's free memory, and of this process's limit on it, that one cache entry may occupy."""
_MAX_RESIDENT_ENTRIES = 2
_PREFETCH_BATCHES = 4

_resident_pixels: OrderedDict[tuple[str, torch.device], Tensor] = OrderedDict()
"""An LRU cache of the entries that have been copied to a GPU."""


class Batch(NamedTuple):
    """Images, uint8 [batch, height, width, 3], and their label codes, each int64 [batch]. A missing label is −1."""

    images: Tensor
    identity: Tensor
    modality: Tensor
    pose: Tensor
    camera: Tensor


class BatchLoader:
    """Load batches of `images` onto `device`. With `stream`, the pixels are never made resident on the device."""

    def __init__(self, images: ImageSubset, device: torch.device, stream: bool = False) -> None:
        self.device = device
        self.entry_rows = torch.from_numpy(images.rows.copy())
        labels = np.stack([images.rows, images.identity, images.modality, images.pose, images.camera])
        self.labels = torch.from_numpy(labels).to(device)  # [5, images]
        self.is_distorted = None if images.is_distorted is None else torch.tensor(images.is_distorted, device=device)
        self.mapped_pixels = torch.from_numpy(open_pixels(images.entry))
        self.pixels = None if stream else _load_resident_pixels(images.entry, self.mapped_pixels, device)

    def iter_batches(self, batch_indices: Iterable[np.ndarray]) -> Iterator[Batch]:
        """Yield a batch for each array in `batch_indices`, which indexes the subset's images.

        The indices of all batches are copied to the device in one transfer.
        """
        index_tensors = [torch.from_numpy(indices) for indices in batch_indices]
        if not index_tensors:
            return
        batch_sizes = [len(indices) for indices in index_tensors]
        label_batches = self.labels[:, torch.cat(index_tensors).to(self.device)].split(batch_sizes, dim=1)
        pixels = self.pixels
        if pixels is None:
            image_batches = self._stream_images(index_tensors)
        else:
            image_batches = (pixels.index_select(0, labels[0]) for labels in label_batches)
        for images, labels, indices in zip(image_batches, label_batches, index_tensors, strict=True):
            if self.is_distorted is not None:
                images = distort_images(images, self.is_distorted[indices])
            yield Batch(images, *labels[1:])

    def _stream_images(self, index_tensors: list[Tensor]) -> Iterator[Tensor]:
        """Yield each batch's images on the device, reading ahead from the memory map in background threads."""

        def read_images(indices: Tensor) -> Tensor:
            images = self.mapped_pixels.index_select(0, self.entry_rows[indices])
            return images.pin_memory() if self.device.type == "cuda" else images

        with ThreadPoolExecutor(2) as pool:
            pending: deque[Future[Tensor]] = deque(
                pool.submit(read_images, indices) for indices in index_tensors[:_PREFETCH_BATCHES]
            )
            for next_batch in range(_PREFETCH_BATCHES, _PREFETCH_BATCHES + len(index_tensors)):
                if next_batch < len(index_tensors):
                    pending.append(pool.submit(read_images, index_tensors[next_batch]))
                yield pending.popleft().result().to(self.device, non_blocking=True)


def _load_resident_pixels(entry: str, mapped_pixels: Tensor, device: torch.device) -> Tensor | None:
    """Return the pixels of cache `entry` on `device`, or None if they do not fit.

    On the CPU this is the memory map itself. On a GPU it is a copy, which later trials reuse.
    """
    if device.type == "cpu":
        return mapped_pixels
    if (entry, device) not in _resident_pixels:
        while len(_resident_pixels) >= _MAX_RESIDENT_ENTRIES:
            _resident_pixels.popitem(last=False)
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        limit_bytes = total_bytes * torch.cuda.get_per_process_memory_fraction(device)
        if mapped_pixels.nbytes > MAX_RESIDENT_FRACTION * min(free_bytes, limit_bytes):
            return None
        _resident_pixels[entry, device] = mapped_pixels.to(device)
    _resident_pixels.move_to_end((entry, device))
    return _resident_pixels[entry, device]
