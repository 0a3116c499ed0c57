"""Generated photos and near-identical frames of them. Every pixel follows from the arguments."""

import numpy as np
from PIL import Image


def draw_photo(identity, photo):
    """Return a 64×32 image that shares a weak pattern with the other photos of `identity`."""
    pattern = np.random.default_rng([0, identity]).normal(size=(8, 4, 3))
    variation = np.random.default_rng([1, identity, photo]).normal(size=(8, 4, 3))
    coarse = (128 + 15 * pattern + 35 * variation).clip(0, 255).astype(np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((32, 64), Image.Resampling.BICUBIC))


def save_frame(path, pixels, frame=0):
    """Save `pixels`, shifted by up to one pixel and with noise that depends on `frame`."""
    shifted = np.roll(pixels, (frame % 2, frame // 2 % 2), (0, 1))
    noisy = shifted + np.random.default_rng([2, frame]).normal(0, 2, pixels.shape)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path)
    return path


def write_photos(directory, identity_count=20, photo_count=6, frame_count=1, name="{photo}x{frame}.png"):
    """Write a directory for each identity, with `frame_count` frames of each photo."""
    for identity, photo, frame in np.ndindex(identity_count, photo_count, frame_count):
        path = directory / f"id{identity:02}" / name.format(photo=photo, frame=frame)
        save_frame(path, draw_photo(identity, photo), frame)
    return directory
