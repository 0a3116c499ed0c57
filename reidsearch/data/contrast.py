"""Convert images of more than 8 bits per channel to 8 bits."""

import sys
from typing import Literal

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin

ContrastMode = Literal["stretch", "bit_depth"]

CONTRAST_RULES = {
    "stretch": "each image's 1st and 99th percentiles become 0 and 255, or its extremes if those are equal; NaN is 0",
    "bit_depth": "integers are divided by 257; floats are clipped to 0 to 255",
}
_SWAPPED_BYTE_ORDER = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if sys.byteorder == "little" else ";16L"}


def is_high_bit_depth(image: ImageFile.ImageFile) -> bool:
    """Return whether `image` has more than 8 bits per channel.

    Call it before the image is loaded, since Pillow loads 16-bit colour as 8-bit.
    """
    if image.mode.startswith(("I", "F")):
        return True
    if image.format == "PPM":
        return image.tile[0].codec_name != "raw" and image.mode == "RGB" and _get_decoder_arguments(image)[-1] > 255
    return image.format in ("PNG", "TIFF") and _get_decoder_arguments(image)[0][-4:] in _SWAPPED_BYTE_ORDER


def stretch_contrast(image: ImageFile.ImageFile, path: str) -> Image.Image:
    """Return the unloaded `image` upright and in 8 bits, by the `stretch` rule of `CONTRAST_RULES`.

    All colour channels share one range, which preserves their balance. `path` is the image's file, which is decoded a
    second time for the low bytes of 16-bit colour.
    """
    values = _read_full_depth_pixels(image, path)
    if values.ndim == 3 and values.shape[2] == 4:
        return Image.fromarray(np.dstack([_stretch_to_uint8(values[..., :3]), (values[..., 3] >> 8).astype(np.uint8)]))
    return Image.fromarray(_stretch_to_uint8(values))


def scale_by_bit_depth(image: Image.Image) -> Image.Image:
    """Return an integer `image` in 8 bits, with the range 0 to 65,535 mapped linearly to 0 to 255."""
    return Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))


def _stretch_to_uint8(values: np.ndarray) -> np.ndarray:
    finite = values[np.isfinite(values)]
    if not finite.size:
        return np.zeros(values.shape, np.uint8)
    # Rounding the quantiles inwards excludes a hot pixel even in a small image.
    low, high = float(np.quantile(finite, 0.01, method="higher")), float(np.quantile(finite, 0.99, method="lower"))
    if low >= high:
        low, high = float(finite.min()), float(finite.max())
    if low == high:
        return np.zeros(values.shape, np.uint8)
    levels = (values.astype(np.float64).clip(low, high) - low) * (255 / (high - low))
    return np.nan_to_num(levels).round().astype(np.uint8)


def _read_full_depth_pixels(image: ImageFile.ImageFile, path: str) -> np.ndarray:
    """Return the upright pixels at their stored bit depth, as [height, width] or [height, width, channels]."""
    if image.mode.startswith(("I", "F")):
        is_unsigned = isinstance(image, TiffImagePlugin.TiffImageFile) and _get_decoder_arguments(image)[0] in (
            "I;32N",
            "I;32",
        )
        values = _load_upright_pixels(image)
        return values.view(np.uint32) if is_unsigned else values
    raw_mode = _get_decoder_arguments(image)[0]
    if image.format == "PPM" or raw_mode[:-4] not in ("RGB", "RGBA", "RGBX"):
        raise ValueError("a 16-bit image must be greyscale, or an RGB or RGBA PNG or TIFF; convert it")
    # Pillow keeps each value's high byte. With the byte order swapped, it keeps the low byte.
    swapped_mode = raw_mode[:-4] + _SWAPPED_BYTE_ORDER[raw_mode[-4:]]
    with open(path, "rb") as file:  # noqa: PTH123
        low_byte_image = Image.open(file)
        low_byte_image.tile = [
            tile._replace(args=(swapped_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped_mode)
            for tile in low_byte_image.tile
        ]
        return _load_upright_pixels(image).astype(np.uint16) << 8 | _load_upright_pixels(low_byte_image)


def _get_decoder_arguments(image: ImageFile.ImageFile) -> tuple:
    """Return the arguments of Pillow's decoder. The first is the raw mode: the file's pixel layout."""
    arguments = image.tile[0].args
    return arguments if isinstance(arguments, tuple) else (arguments,)


def _load_upright_pixels(image: Image.Image) -> np.ndarray:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)
