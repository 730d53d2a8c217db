"""The conventions in which a language model gives a box, and the messages for one that cannot be used."""

import reprlib
from enum import StrEnum

import numpy as np
from pydantic import FiniteFloat, TypeAdapter, ValidationError

MAX_OVERHANG = 0.25
"""A box that overhangs the image by up to this fraction is clipped. More suggests another convention."""

_BOX_ADAPTER = TypeAdapter(tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat])


class InvalidCallError(ValueError):
    """A tool call that cannot be executed. Its message is addressed to the model."""


class Coordinates(StrEnum):
    """The unit of a box: pixels of the image that the model was sent, or 0 to 1, or 0 to 1000."""

    PIXELS = "pixels"
    UNIT = "unit"
    THOUSAND = "thousand"

    def get_extents(self, image_size: tuple[int, int]) -> tuple[int, int]:
        """Return the coordinates of the bottom right corner of an image that was sent at `image_size`."""
        return {self.PIXELS: image_size, self.UNIT: (1, 1), self.THOUSAND: (1000, 1000)}[self]

    def describe(self, image_size: tuple[int, int]) -> str:
        width, height = self.get_extents(image_size)
        unit = " in pixels" if self is Coordinates.PIXELS else ""
        return (
            f"bbox_2d is [left, top, right, bottom]{unit}, where the image's top left is (0, 0) and its "
            f"bottom right is ({width}, {height})."
        )

    def parse_box(self, value: object, image_size: tuple[int, int]) -> np.ndarray:
        """Return four numbers, or their JSON text, as (2, 2) corners from 0 to 1.

        Raises:
            InvalidCallError: The box is malformed, empty or outside the image.
        """
        validate = _BOX_ADAPTER.validate_json if isinstance(value, str) else _BOX_ADAPTER.validate_python
        try:
            corners: np.ndarray = np.reshape(validate(value), (2, 2))  # type: ignore[arg-type]
        except ValidationError:
            problem = "is not a list of four numbers"
        else:
            fractions = corners / self.get_extents(image_size)
            clipped = fractions.clip(0, 1)
            checks = {
                "is empty, since right must exceed left and bottom must exceed top": corners[1] <= corners[0],
                "is outside the image": (abs(fractions - clipped) > MAX_OVERHANG)
                | (clipped[1] <= clipped[0]),
                "looks like fractions of the image": self is not Coordinates.UNIT and corners.max() <= 1,
            }
            problem = next((problem for problem, is_invalid in checks.items() if np.any(is_invalid)), "")
            if not problem:
                return clipped
        raise InvalidCallError(f"The box {reprlib.repr(value)} {problem}. {self.describe(image_size)}")
