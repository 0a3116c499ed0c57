"""Render synthetic people from three viewpoints, with a colour cast and a blur that depend on the camera.

The order of the random draws defines the demo data set, so it must not change.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

Colour = tuple[int, ...]
Box = tuple[float, float, float, float]

_IMAGE_SIZE = (64, 128)
_CLOTHING_COLOURS = [
    (200, 40, 45), (35, 70, 170), (40, 140, 70), (235, 205, 60), (240, 240, 235), (30, 30, 35),
    (130, 130, 135), (230, 130, 40), (130, 60, 150), (90, 180, 210), (110, 75, 45), (235, 150, 180),
]  # fmt: skip
_SKIN_COLOURS = [(240, 200, 170), (200, 150, 110), (140, 95, 65), (90, 60, 45)]
_HAIR_COLOURS = [(25, 20, 20), (90, 55, 30), (200, 170, 90), (170, 170, 170)]


@dataclass(frozen=True)
class Person:
    """The appearance of one identity. `build` and `height` are scale factors of the body's width and height."""

    top: Colour
    trim: Colour
    bottom: Colour
    bag: Colour
    shoes: Colour
    skin: Colour
    hair: Colour
    pattern: str
    legwear: str
    accessory: str
    long_hair: bool
    long_sleeves: bool
    build: float
    height: float

    @classmethod
    def create_random(cls, rng: np.random.Generator) -> Self:
        """Sample an appearance from `rng`."""

        def sample_colour(palette: list[tuple[int, int, int]]) -> Colour:
            return tuple(np.clip(rng.choice(palette) + rng.normal(0, 10, 3), 0, 255).astype(int).tolist())

        return cls(
            top=sample_colour(_CLOTHING_COLOURS),
            trim=sample_colour(_CLOTHING_COLOURS),
            bottom=sample_colour(_CLOTHING_COLOURS),
            bag=sample_colour(_CLOTHING_COLOURS),
            shoes=sample_colour(_CLOTHING_COLOURS),
            skin=sample_colour(_SKIN_COLOURS),
            hair=sample_colour(_HAIR_COLOURS),
            pattern=rng.choice(["plain", "stripes", "band", "jacket", "badge"]),
            legwear=rng.choice(["trousers", "shorts", "skirt"]),
            accessory=rng.choice(["nothing", "backpack", "handbag", "suitcase"]),
            long_hair=rng.random() < 0.4,
            long_sleeves=rng.random() < 0.5,
            build=rng.uniform(0.8, 1.3),
            height=rng.uniform(0.85, 1.0),
        )


def render_person(person: Person, pose: str, camera: int, is_infrared: bool, rng: np.random.Generator) -> Image.Image:
    """Render one RGB image of `person`, 64 pixels wide and 128 high.

    Parameters
    ----------
    person
        The identity's appearance.
    pose
        `front`, `side` or `back`.
    camera
        Camera number, which seeds the background colour, the tint and the blur.
    is_infrared
        Whether to render in greyscale.
    rng
        Source of the per-image variation: position, background, occlusion, horizontal flip, brightness and noise.
    """
    camera_rng = np.random.default_rng(1000 + camera)
    background_colour = camera_rng.uniform(70, 190, 3)
    tint = camera_rng.uniform(0.8, 1.15, 3)
    blur = camera_rng.uniform(0.3, 0.9)
    background = np.clip(background_colour + rng.normal(0, 28, (6, 3, 3)), 0, 255).astype(np.uint8)
    image = Image.fromarray(background).resize(_IMAGE_SIZE, Image.Resampling.NEAREST)
    _draw_person(ImageDraw.Draw(image), person, pose, rng)
    if rng.random() < 0.15:
        left, top = rng.uniform(-20, 50), rng.uniform(70, 110)
        ImageDraw.Draw(image).rectangle((left, top, left + 35, 128), tuple(rng.integers(40, 200, 3).tolist()))
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(blur)), np.float32) * tint * rng.uniform(0.8, 1.15)
    if is_infrared:
        pixels = np.repeat(pixels @ np.array([[0.55], [0.3], [0.15]]), 3, axis=2)
    return Image.fromarray(np.clip(pixels + rng.normal(0, 5, (*_IMAGE_SIZE[::-1], 1)), 0, 255).astype(np.uint8))


def _draw_person(canvas: ImageDraw.ImageDraw, person: Person, pose: str, rng: np.random.Generator) -> None:
    """Draw `person` on `canvas`.

    Box coordinates are in torso half-widths from the body's centre, and in body heights from the top of the head.
    """
    body_height = 124 * person.height * rng.uniform(0.93, 1.02)
    center_x, top_y = 32 + rng.uniform(-5, 5), 126 - body_height - rng.uniform(0, 4)
    half_width = 11 * person.build * (0.65 if pose == "side" else 1)

    def draw_box(left: float, top: float, right: float, bottom: float, colour: Colour) -> None:
        corners = (
            center_x + left * half_width,
            top_y + top * body_height,
            center_x + right * half_width,
            top_y + bottom * body_height,
        )
        canvas.rounded_rectangle(corners, 2, colour)

    stride = rng.uniform(0, 0.7 if pose == "side" else 0.15)
    for left in (-0.9 - stride, 0.1 + stride):
        draw_box(left, 0.5, left + 0.8, 0.96, person.skin)
        draw_box(left, 0.5, left + 0.8, 0.95 if person.legwear == "trousers" else 0.68, person.bottom)
        draw_box(left - 0.1, 0.94, left + 0.9, 1, person.shoes)
    if person.legwear == "skirt":
        draw_box(-1.2, 0.52, 1.2, 0.74, person.bottom)
    draw_box(-1, 0.16, 1, 0.53, person.top)
    pattern_boxes: dict[str, list[Box]] = {
        "stripes": [(-1, top, 1, top + 0.035) for top in (0.21, 0.29, 0.37, 0.45)],
        "band": [(-1, 0.28, 1, 0.39)],
        "jacket": [(-0.3, 0.16, 0.3, 0.53)] if pose == "front" else [],
        "badge": [(-0.5, 0.24, 0.5, 0.36)] if pose != "side" else [],
    }
    for pattern_box in pattern_boxes.get(person.pattern, []):
        draw_box(*pattern_box, person.trim)
    for left in (-0.3,) if pose == "side" else (-1.45, 1):
        draw_box(left, 0.18, left + 0.45, 0.53, person.skin)
        draw_box(left, 0.17, left + 0.45, 0.48 if person.long_sleeves else 0.29, person.top)
    head_half_width = 7 / half_width
    draw_box(-head_half_width, 0, head_half_width, 0.25 if person.long_hair and pose != "front" else 0.13, person.hair)
    if pose != "back":
        draw_box(
            0 if pose == "side" else -0.75 * head_half_width,
            0.045,
            head_half_width if pose == "side" else 0.75 * head_half_width,
            0.16,
            person.skin,
        )
    backpack_boxes: dict[str, list[Box]] = {
        "back": [(-0.75, 0.21, 0.75, 0.47)],
        "side": [(-2.2, 0.2, -1, 0.46)],
        "front": [(-0.75, 0.16, -0.55, 0.4), (0.55, 0.16, 0.75, 0.4)],
    }
    accessory_boxes = {
        "backpack": backpack_boxes[pose],
        "handbag": [(0.9, 0.46, 1.9, 0.6)],
        "suitcase": [(1.2, 0.64, 2.4, 0.98)],
    }
    for accessory_box in accessory_boxes.get(person.accessory, []):
        draw_box(*accessory_box, person.bag)
