"""Vectorised augmentation of a uint8 batch: padding, random crop, horizontal flip, then the configured components."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from reidsearch.config.schema import Config

_CROP_RANDOM_COUNT = 3
"""Random values per image for the crop's top offset, its left offset and the horizontal flip."""
_COMPONENT_RANDOM_COUNT = 5
"""Random values per image for one augmentation component. The first decides whether the component is applied."""


class BatchAugmentation(nn.Module):
    """Augment each image of a batch independently, as the `input` section of `config` specifies.

    The caller supplies the random values, so the module is deterministic.
    """

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.crop_size = config.input.crop or config.input.size
        self.padding = config.input.pad
        components = [component for component in config.augmentations if component.settings["chance"]]
        self.augmentations = nn.ModuleList(component.create_instance() for component in components)
        probabilities = [config.input.flip, *(component.settings["chance"] for component in components)]
        self.probabilities = nn.Buffer(torch.tensor(probabilities), persistent=False)
        self.random_value_count = _CROP_RANDOM_COUNT + _COMPONENT_RANDOM_COUNT * max(1, len(components))

    def forward(self, images: Tensor, random_values: Tensor) -> Tensor:
        """Return the augmented batch, uint8 [batch, crop height, crop width, 3].

        `images` is uint8 [batch, height, width, 3]. `random_values` is uniform in [0, 1), [values per image, batch, 1].
        """
        images = self._crop_and_flip(images, random_values)
        for index, augmentation in enumerate(self.augmentations):
            values = random_values[_CROP_RANDOM_COUNT + _COMPONENT_RANDOM_COUNT * index :][:_COMPONENT_RANDOM_COUNT]
            is_applied = (values[0] < self.probabilities[1 + index]).to(torch.uint8)
            is_applied = is_applied.expand(-1, 3 * self.crop_size[1]).contiguous()  # [batch, 3 × width]
            difference = (augmentation(images, values[1:]) - images).flatten(2)  # modulo 256
            images = difference.mul_(is_applied[:, None]).view_as(images).add_(images)
        return images

    def _crop_and_flip(self, images: Tensor, random_values: Tensor) -> Tensor:
        if self.padding:
            images = F.pad(images, (0, 0, *[self.padding] * 4))
        batch_size, padded_height, padded_width, _ = images.shape
        height, width = self.crop_size
        y, x = (torch.arange(length, device=images.device) for length in self.crop_size)
        rows = y + (random_values[0] * (padded_height - height + 1)).long()  # [batch, height]
        rows = rows + torch.arange(batch_size, device=images.device)[:, None] * padded_height
        columns = torch.where(random_values[2] < self.probabilities[0], width - 1 - x, x)  # [batch, width]
        columns = columns + (random_values[1] * (padded_width - width + 1)).long()
        scanlines = images.flatten(0, 1).index_select(0, rows.flatten()).view(batch_size, height, padded_width * 3)
        byte_indices = (columns[:, :, None] * 3 + torch.arange(3, device=images.device)).view(batch_size, 1, -1)
        return scanlines.gather(2, byte_indices.expand(-1, height, -1)).view(batch_size, height, width, 3)
