"""Decoding of high-bit-depth, rotated, transparent and blank images."""

import os
import struct
import threading
import time
import zlib

import numpy as np
import pytest
from PIL import Image

from reidsearch.config.schema import DataConfig
from reidsearch.data.image_cache import open_pixels
from reidsearch.data.images import decode_image, map_chunks
from reidsearch.data.prepared_splits import compute_fingerprint, prepare_splits
from reidsearch.data.validation import inspect_dataset
from tests.helpers import write_noise_image

SIZE = (32, 16)
RAMP = np.linspace(0, 1, 512).reshape(SIZE)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("float.tif", RAMP.astype(np.float32)),
        ("celsius.tif", (RAMP * 30 - 10).astype(np.float32)),
        ("twelve.png", (RAMP * 4095).astype(np.uint16)),
        ("thermal.tif", (RAMP * 600 + 29000).astype(np.uint16)),
        ("wide.tif", (RAMP * 2e9 - 1e9).astype(np.int32)),
    ],
)
def test_contrast_stretch_ignores_hot_pixels_and_nan(tmp_path, name, values):
    values = values.copy()
    values[16, 0] = np.iinfo(values.dtype).max if values.dtype.kind != "f" else np.inf
    values[0, 0] = values[0, 0] if values.dtype.kind != "f" else np.nan
    Image.fromarray(values).save(tmp_path / name)
    pixels = decode_image(str(tmp_path / name), SIZE)[..., 0]
    assert np.abs(pixels - 255 * RAMP)[:, 1:].max() < 5
    assert pixels[0, 0] == 0
    assert pixels[16, 0] == 255


def test_twelve_bit_colour_keeps_its_levels(tmp_path):
    def pack_chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    colours = np.dstack([RAMP, 1 - RAMP, RAMP])
    lines = b"".join(b"\0" + line.tobytes() for line in (colours * 4095).astype(">u2"))
    header = pack_chunk(b"IHDR", struct.pack(">2I5B", 16, 32, 16, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + pack_chunk(b"IDAT", zlib.compress(lines)) + pack_chunk(b"IEND", b"")
    )
    assert np.abs(decode_image(str(tmp_path / "a.png"), SIZE) - 255 * colours).max() < 5
    assert decode_image(str(tmp_path / "a.png"), SIZE, "bit_depth").max() == 15


@pytest.mark.parametrize("mode", ["L", "RGBA", "RGB", "I;16"])
def test_rotated_tiff_is_decoded_upright(tmp_path, mode):
    upright, exif = Image.fromarray((RAMP * 255).astype(np.uint8)), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).convert(mode).save(tmp_path / "a.tif", exif=exif)
    assert np.abs(decode_image(str(tmp_path / "a.tif"), SIZE)[..., 0] - 255 * RAMP).max() < 5


def write_dataset(root):
    for number in range(12):
        write_noise_image(root / str(number // 2) / f"{number}.png", SIZE[::-1])
    return DataConfig(path=str(root))


def test_zero_alpha_is_ignored_and_changes_fingerprint(tmp_path):
    data, file = write_dataset(tmp_path), tmp_path / "0" / "0.png"
    colours = decode_image(str(file), SIZE)
    Image.fromarray(np.dstack([colours, np.zeros(SIZE, np.uint8)])).save(file)
    assert (decode_image(str(file), SIZE) == colours).all()
    dataset = inspect_dataset(data)
    fingerprint = compute_fingerprint(dataset, "test")
    dataset.conversions.clear()
    assert compute_fingerprint(dataset, "test") != fingerprint


def test_blank_images_are_reported_with_and_without_cache(tmp_path):
    data = write_dataset(tmp_path)
    Image.new("RGB", (8, 16), "white").save(tmp_path / "0" / "0.png")
    for _ in range(2):
        assert f"blank, all one colour: {tmp_path}/0/0.png" in inspect_dataset(data).describe_data()


def test_contrast_modes_have_separate_cache_entries(tmp_path):
    for number in range(12):
        (tmp_path / str(number // 2)).mkdir(exist_ok=True)
        Image.fromarray(np.roll(RAMP, number).astype(np.float32) * 0.9).save(tmp_path / f"{number // 2}/{number}.tif")
    data, bit_depth_data = (DataConfig(path=str(tmp_path), contrast=rule) for rule in ("stretch", "bit_depth"))
    brightest = [
        open_pixels(prepare_splits(inspect_dataset(config), config, SIZE, "test").train.entry).max()
        for config in (data, bit_depth_data)
    ]
    assert brightest == [255, 0]
    assert "every image is blank" in inspect_dataset(bit_depth_data).problems[0]


def test_map_chunks_starts_one_worker_per_allowed_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0}, raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 128)

    def get_thread_id(paths):
        time.sleep(0.01)
        return threading.get_ident()

    assert len(set(map_chunks(get_thread_id, [""] * 2000, "Testing"))) == 1
