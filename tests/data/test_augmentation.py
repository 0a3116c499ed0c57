"""Batch augmentation: crop, horizontal flip and random erasing."""

import pytest
import torch
from torch.nn import functional as F

from reidsearch.config.keys import build_config
from reidsearch.data.augmentation import BatchAugmentation

BACKGROUND = 250


def test_crop_and_flip_are_independent_for_each_image():
    torch.manual_seed(0)
    images = torch.randint(256, (64, 12, 8, 3), dtype=torch.uint8)
    random_values = torch.rand(8, 64, 1)
    config = build_config({"input.size": [12, 8], "input.crop": [10, 8], "input.pad": 2})
    result = BatchAugmentation(config)(images, random_values)
    padded = F.pad(images, (0, 0, 2, 2, 2, 2))
    transforms = set()
    for row in range(64):
        top, left = int(random_values[0, row] * 7), int(random_values[1, row] * 5)
        is_flipped = bool(random_values[2, row] < 0.5)
        crop = padded[row, top : top + 10, left : left + 8]
        assert torch.equal(result[row], crop.flip(1) if is_flipped else crop)
        transforms.add((top, left, is_flipped))
    assert len(transforms) > 30


@pytest.fixture(scope="module")
def erased_images():
    """400 uniform images after random erasing with probability 0.5."""
    torch.manual_seed(0)
    augmentation = BatchAugmentation(build_config({"input.size": [64, 32], "input.flip": 0, "input.erase": 0.5}))
    return augmentation(torch.full((400, 64, 32, 3), BACKGROUND, dtype=torch.uint8), torch.rand(8, 400, 1))


def test_erasing_is_applied_with_its_probability(erased_images):
    assert 160 < (erased_images[..., 0] != BACKGROUND).any((1, 2)).sum() < 240


def test_erased_region_is_one_rectangle_of_bounded_area(erased_images):
    is_erased = erased_images[..., 0] != BACKGROUND
    assert torch.equal(is_erased, is_erased.any(2, keepdim=True) & is_erased.any(1, keepdim=True))
    assert is_erased.float().mean((1, 2)).max() < 0.45


def test_erased_region_has_the_imagenet_mean_colour(erased_images):
    assert (erased_images[erased_images[..., 0] != BACKGROUND] == torch.tensor([124, 116, 104])).all()
