"""Decode image files. A path may name a region of its file, as `regions.py` describes."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, ImageOps

from reidsearch.data.contrast import ContrastMode, is_high_bit_depth, scale_by_bit_depth, stretch_contrast
from reidsearch.data.regions import Region, split_region
from reidsearch.errors import UserError
from reidsearch.utils.console import track_progress
from reidsearch.utils.resources import get_cpu_limit

T = TypeVar("T")

MAX_PIXELS = 120_000_000
_CHUNK_SIZE = 256
_MAX_WORKERS = 32
_MIN_PATHS_FOR_PROCESSES = 8192
_WORKER_IDLE_TIMEOUT_SECONDS = 20
_MAPPED_MODES = ("L", "P", "RGBX", "RGBA", "CMYK", "I;16", "I;16L", "I;16B")
"""Given a path, Pillow memory-maps uncompressed files of these modes, which corrupts a TIFF with a 90° orientation."""

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is the limit


class UnreadableImageError(UserError):
    """The image at `path` cannot be decoded, for `reason`."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return UnreadableImageError, (self.path, self.reason)


class _EmptyRegionError(Exception):
    """A region does not intersect its image."""


class ImageCheck(NamedTuple):
    """The result of checking one image. All fields are None for an ordinary image."""

    error: str | None = None
    """Why the image is unreadable."""
    conversion: str | None = None
    """What decoding does beyond conversion to RGB. The text is hashed into the data fingerprint."""
    uniform_colour: str | None = None
    """The colour of a single-colour image."""


def decode_image(path: str, size: tuple[int, int], contrast: ContrastMode = "stretch") -> np.ndarray:
    """Decode an image to upright RGB, resized bicubically, as uint8 [height, width, 3].

    Parameters
    ----------
    path
        The image file, optionally with a region.
    size
        Height and width in pixels.
    contrast
        How an image of more than 8 bits is converted.

    Raises
    ------
    UnreadableImageError
        If the file is missing or corrupt, exceeds `MAX_PIXELS`, or does not intersect the region.
    """
    with _translate_decoder_errors(path):
        image, _ = _load_rgb(path, max(size), contrast)
        return np.asarray(image.resize(size[::-1], Image.Resampling.BICUBIC))


def read_rgb(path: str) -> Image.Image:
    """Decode the image at `path` to upright RGB at full resolution. Raises UnreadableImageError on failure."""
    with _translate_decoder_errors(path):
        return _load_rgb(path, MAX_PIXELS, "stretch")[0]


def read_image_size(path: str) -> tuple[int, int]:
    """Return the upright height and width in pixels of the image or region at `path`, from the file's header."""
    file, region = split_region(path)
    with _translate_decoder_errors(path), Image.open(file) as image:
        left, top, right, bottom = _compute_corners(region, *_get_upright_size(image))
        return bottom - top, right - left


def _compute_corners(region: Region | None, width: int, height: int) -> tuple[int, int, int, int]:
    """Return left, top, right and bottom of `region` in an upright image of `width` and `height`."""
    left, top, right, bottom = region.compute_corners(width, height) if region else (0, 0, width, height)
    if right <= left or bottom <= top:
        raise _EmptyRegionError(f"the box has no pixel inside the {width}×{height} image")
    return left, top, right, bottom


def _get_upright_size(image: Image.Image) -> tuple[int, int]:
    """Return the width and height after EXIF rotation, which Pillow has already applied to a TIFF's size."""
    return image.size[::-1] if _is_exif_transposed(image) and image.format != "TIFF" else image.size


def read_capture_time(path: str) -> float:
    """Return the EXIF capture time of `path` as Unix seconds, assuming UTC, or NaN if it has none."""
    with _translate_decoder_errors(path), Image.open(split_region(path)[0]) as image:
        text = image.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
    try:
        return datetime.strptime(f"{text} Z", "%Y:%m:%d %H:%M:%S %z").timestamp()
    except ValueError:
        return math.nan


def _is_exif_transposed(image: Image.Image) -> bool:
    """Return whether the EXIF orientation swaps width and height."""
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def check_image(path: str, contrast: ContrastMode = "stretch") -> ImageCheck:
    """Decode `path` at low resolution with `contrast`, and report whether it is unreadable, converted or blank."""
    try:
        with _translate_decoder_errors(path):
            image, conversions = _load_rgb(path, 8, contrast)
    except UnreadableImageError as error:
        return ImageCheck(error.reason)
    colours = image.getcolors(1)
    return ImageCheck(None, " and ".join(conversions) or None, str(colours[0][1]) if colours else None)


@contextmanager
def _translate_decoder_errors(path: str) -> Iterator[None]:
    """Re-raise any error but MemoryError as an UnreadableImageError for `path`."""
    try:
        yield
    except FileNotFoundError:
        raise UnreadableImageError(path, "no such file") from None
    except Image.UnidentifiedImageError:
        raise UnreadableImageError(path, "not a readable image (corrupt, or in an unsupported format)") from None
    except _EmptyRegionError as error:
        raise UnreadableImageError(path, str(error)) from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many exception types
        raise UnreadableImageError(path, f"not a readable image ({error})") from None


def _load_rgb(path: str, target_side: int, contrast: ContrastMode) -> tuple[Image.Image, list[str]]:
    """Return the upright RGB image, and descriptions of the conversions that were applied.

    A JPEG may be decoded at a reduced scale that keeps both sides at least twice `target_side` pixels.
    """
    conversions = []
    path, region = split_region(path)
    with open(path, "rb") as file:  # noqa: PTH123 (a Path for each image is slow)
        source = Image.open(file)
        if source.width * source.height > MAX_PIXELS:
            raise ValueError(f"{source.width}×{source.height} is over the limit of {MAX_PIXELS:,} pixels")
        draft_size, full_size = (2 * target_side, 2 * target_side), None
        if region and source.format in ("JPEG", "MPO"):
            left, top, right, bottom = _compute_corners(region, *(full_size := _get_upright_size(source)))
            scale = min(1, 2 * target_side / min(right - left, bottom - top))
            draft_size = (math.ceil(source.width * scale), math.ceil(source.height * scale))
        source.draft(None, draft_size)  # a large JPEG decodes several times faster at a reduced scale
        is_memory_mapped = (
            source.format == "TIFF" and source.mode in _MAPPED_MODES and source.tile[0].codec_name == "raw"
        )
        if is_memory_mapped and _is_exif_transposed(source):
            conversions.append("turned upright")
        image: Image.Image = source
        if contrast == "stretch" and is_high_bit_depth(source):
            image = stretch_contrast(source, path)
            conversions.append("stretched to 8 bits")
        else:
            source.load()
            ImageOps.exif_transpose(source, in_place=True)
    if region:
        width, height = full_size or image.size
        corners = np.multiply(_compute_corners(region, width, height), [image.width / width, image.height / height] * 2)
        image = image.crop(tuple(corners.round().tolist()))
    if image.mode.startswith("I"):
        image = scale_by_bit_depth(image)
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if np.asarray(image.getchannel("A")).max() < 128:  # mostly transparent at every pixel, so not a mask
            conversions.append("read without their alpha channel, which hides everything")
        else:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return (image if image.mode == "RGB" else image.convert("RGB")), conversions


def map_chunks(
    function: Callable[[list[str]], T],
    paths: pa.ChunkedArray | list[str],
    description: str,
    allow_processes: bool = True,
) -> Iterator[T]:
    """Apply `function` to consecutive chunks of `paths` in parallel, and yield the results in order.

    At most about two results per worker are buffered.

    Parameters
    ----------
    function
        Takes a list of paths.
    paths
        Image paths.
    description
        Label of the progress bar.
    allow_processes
        Whether many paths may be handled by processes. Threads contend for the GIL on small images.
    """
    worker_count = min(_MAX_WORKERS, get_cpu_limit())
    starts = range(0, len(paths), _CHUNK_SIZE)

    def create_executor() -> Executor:
        if not allow_processes or worker_count == 1 or len(paths) < _MIN_PATHS_FOR_PROCESSES:
            return ThreadPoolExecutor(worker_count)
        import loky  # its workers do not re-import the caller's script, and exit if the caller is killed

        return loky.ProcessPoolExecutor(
            worker_count, timeout=_WORKER_IDLE_TIMEOUT_SECONDS, env={"OPENBLAS_NUM_THREADS": "1"}
        )

    def iter_results() -> Iterator[T]:
        with create_executor() as executor:
            pending: deque[Future[T]] = deque()
            for chunk in (paths[start : start + _CHUNK_SIZE] for start in starts):
                pending.append(executor.submit(function, chunk if isinstance(chunk, list) else chunk.to_pylist()))
                if len(pending) > 2 * worker_count:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    return track_progress(iter_results(), description, len(starts))
