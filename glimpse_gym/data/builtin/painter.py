"""Perspective rendering of flat shapes with the painter's algorithm (far to near)."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageDraw

NEAR, FAR = 1.0, 400.0
OVERSAMPLING = 3

Span = tuple[float, float]
Colour = tuple[int, int, int] | np.ndarray


class Painter:
    """Rasterises shape ids, from which each pixel's colour and class are looked up.

    Args:
        size: The image's (width, height).
        vanishing_point: Where the z axis meets the horizon, as fractions of the width and height.
        camera_height: The camera's height above the ground.
        sky: The background's class and colour.
    """

    def __init__(
        self,
        size: tuple[int, int],
        vanishing_point: np.ndarray,
        camera_height: float,
        sky: tuple[int, Colour],
    ) -> None:
        self.camera_height = camera_height
        self._depth = np.inf
        self._size = (size[0] * OVERSAMPLING, size[1] * OVERSAMPLING)
        self._principal_point = (vanishing_point * self._size).tolist()
        self._focal_length = 0.7 * self._size[0]
        self._labels, self._colours = [sky[0]], [sky[1]]
        self._shapes: list[tuple[float, int, list[tuple[float, float]]]] = []

    @contextmanager
    def at_depth(self, depth: float) -> Iterator[None]:
        """Draw the shapes added in this block over those at greater depths and those outside any block."""
        self._depth = depth
        yield
        self._depth = np.inf

    def add_horizontal(self, x_span: Span, y: float, z_span: Span, label: int, colour: Colour) -> None:
        self._add_shape([(x, y, z) for x, z in _list_corners(x_span, z_span)], label, colour)

    def add_front(self, x_span: Span, y_span: Span, z: float, label: int, colour: Colour) -> None:
        self._add_shape([(x, y, z) for x, y in _list_corners(x_span, y_span)], label, colour)

    def add_side(self, x: float, y_span: Span, z_span: Span, label: int, colour: Colour) -> None:
        self._add_shape([(x, y, z) for y, z in _list_corners(y_span, z_span)], label, colour)

    def add_disc(self, x: float, y: float, z: float, radius: float, label: int, colour: Colour) -> None:
        self._add_shape([(x - radius, y + radius, z), (x + radius, y - radius, z)], label, colour)

    def render(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the uint8 image (3, height, width) and the class at each pixel's centre (height, width)."""
        id_buffer = Image.new("I", self._size)
        draw = ImageDraw.Draw(id_buffer)
        for _, shape_id, points in sorted(self._shapes):
            (draw.ellipse if len(points) == 2 else draw.polygon)(points, fill=shape_id)
        shape_ids = np.asarray(id_buffer)
        colours = np.array(self._colours).clip(0, 255).astype(np.uint8).take(shape_ids, axis=0)
        image = np.asarray(Image.fromarray(colours).reduce(OVERSAMPLING)).transpose(2, 0, 1)
        centres = slice(OVERSAMPLING // 2, None, OVERSAMPLING)
        return image, np.array(self._labels, np.uint8)[shape_ids[centres, centres]]

    def _add_shape(self, points: list[tuple[float, float, float]], label: int, colour: Colour) -> None:
        centre_x, centre_y = self._principal_point
        projected = [
            (
                centre_x + self._focal_length * x / z,
                centre_y + self._focal_length * (self.camera_height - y) / z,
            )
            for x, y, z in points
        ]
        self._shapes.append((-self._depth, len(self._labels), projected))
        self._labels.append(label)
        self._colours.append(colour)


def _list_corners(a: Span, b: Span) -> list[Span]:
    return [(a[0], b[0]), (a[1], b[0]), (a[1], b[1]), (a[0], b[1])]
