"""The images of the built-in gaze data sets: coloured shapes on a table."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from glimpse_gym.data import FRAME
from glimpse_gym.data.builtin import marks

COLOURS = {
    "red": (226, 61, 56),
    "orange": (245, 142, 38),
    "yellow": (244, 208, 46),
    "green": (58, 170, 84),
    "blue": (50, 116, 226),
    "purple": (150, 82, 204),
}
SHAPES = ("circle", "square", "triangle", "diamond", "star", "cross", "heart", "ring")
SMALL, MEDIUM, LARGE = 12, 16, 20
BACKGROUND_COLOURS = ((232, 226, 214), (216, 225, 232), (220, 229, 216), (231, 221, 224), (224, 224, 226))
# Part of `repr(Tabletop)`, so that editing the rendering code invalidates cached frames.
VERSION = zlib.crc32(Path(__file__).read_bytes() + Path(marks.__file__).read_bytes())

_OVERSAMPLING = 4
_MARGIN = 7


class SceneObject(NamedTuple):
    colour: str
    shape: str
    radius: int
    x: int
    y: int
    mark: str = ""  # a digit or an arrow at the centre, which must then have even coordinates

    @property
    def name(self) -> str:
        return f"{self.colour} {self.shape}"

    @property
    def box(self) -> tuple[int, int, int, int]:
        return self.x - self.radius, self.y - self.radius, self.x + self.radius, self.y + self.radius

    @property
    def attributes(self) -> tuple[str, ...]:
        return self.colour, self.shape, self.mark or str(self.radius)  # no question asks for both

    def distance_to(self, x: float, y: float) -> float:
        return math.hypot(self.x - x, self.y - y)


@dataclass(frozen=True)
class Tabletop:
    """An `ImageSource` that renders `objects` on the background with index `background`."""

    background: int
    objects: tuple[SceneObject, ...]
    version: int = VERSION

    def __call__(self) -> Image.Image:
        image = _render_background(self.background).copy()
        for obj in self.objects:
            sprites = [_render_sprite(obj.colour, obj.shape, obj.radius)]
            for sprite in [*sprites, marks.render_mark(obj.mark)] if obj.mark else sprites:
                image.paste(sprite, (obj.x - sprite.width // 2, obj.y - sprite.height // 2), sprite)
        return image


def sample_positions(count: int, rng: Random) -> list[tuple[int, int]]:
    """Return `count` (at most 12) centres at which the largest objects neither overlap nor touch the edge."""
    margin = LARGE + 4
    positions: list[tuple[int, int]] = []
    while len(positions) < count:
        x, y = (margin + int(rng.random() * (size - 2 * margin)) for size in FRAME)
        if all(max(abs(x - u), abs(y - v)) >= 2 * LARGE + 2 for u, v in positions):
            positions.append((x, y))
        elif rng.random() < 0.005:  # restart, because no free position may be left
            positions.clear()
    return positions


def make_tabletop(objects: Sequence[SceneObject], rng: Random) -> Tabletop:
    return Tabletop(rng.randrange(len(BACKGROUND_COLOURS)), tuple(objects))


@cache
def _render_background(index: int) -> Image.Image:
    """Render a woven cloth that is lit from the upper left."""
    y, x = np.mgrid[: FRAME[1], : FRAME[0]]
    light = 1.05 - 0.16 * ((x - 130) ** 2 + (y - 90) ** 2) / 240**2
    rng = np.random.default_rng(index)
    weave = rng.normal(0, 1, (FRAME[1], 1)) + rng.normal(0, 1, FRAME[0])
    cloth = light[..., None] * BACKGROUND_COLOURS[index] + weave[..., None]
    return Image.fromarray(cloth.clip(0, 255).astype(np.uint8))


@cache
def _render_sprite(colour: str, shape: str, radius: int) -> Image.Image:
    """Render a shaded, outlined object over its shadow, in RGBA."""
    mask = _render_mask(shape, radius)
    interior = np.asarray(mask.filter(ImageFilter.BoxBlur(1)), float)[..., None] / 255
    ramp = np.linspace(1, -1, mask.width)
    highlight = 32 * (ramp[:, None] + ramp)[..., None]
    pixels = (COLOURS[colour] + highlight) * (0.35 + 0.65 * interior)
    foreground = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
    foreground.putalpha(mask)
    shadow = Image.new("RGB", mask.size, (30, 26, 34))
    shadow.putalpha(
        ImageChops.offset(mask, 2, 2).filter(ImageFilter.GaussianBlur(1.8)).point(lambda alpha: alpha // 3)
    )
    return Image.alpha_composite(shadow.convert("RGBA"), foreground)


@cache
def _render_mask(shape: str, radius: int) -> Image.Image:
    centre, scale = (radius + _MARGIN) * _OVERSAMPLING, radius * _OVERSAMPLING
    mask = Image.new("L", (2 * centre, 2 * centre))
    draw = ImageDraw.Draw(mask)
    draw.polygon([(centre + scale * z.real, centre + scale * z.imag) for z in _get_outline(shape)], 255)
    if shape == "ring":
        draw.circle((centre, centre), 0.52 * scale, 0)
    return mask.reduce(_OVERSAMPLING)


def _get_outline(shape: str) -> np.ndarray:
    """Return the corners as complex numbers in the square from -1 - i to 1 + i, with i pointing down."""
    t = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    circle = -1j * np.exp(1j * t)
    heart_y = 13 * np.cos(t) - 5 * np.cos(2 * t) - 2 * np.cos(3 * t) - np.cos(4 * t)
    return {
        "circle": circle,
        "ring": circle,
        "square": 0.88 * np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j]),
        "triangle": np.array([-1j, 1 + 0.85j, -1 + 0.85j]),
        "diamond": np.array([-1j, 0.8, 1j, -0.8]),
        "star": 1.05 * circle[::6] * np.tile([1, 0.48], 5) + 0.08j,
        "cross": np.outer([1, 1j, -1, -1j], [1 - 0.35j, 1 + 0.35j, 0.35 + 0.35j]).ravel(),
        "heart": np.sin(t) ** 3 - 1j * (heart_y + 2.5) / 15.5,
    }[shape]
