"""Conversion of images of mixed sizes and modes to one shape."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

MAX_UNSCALED_SIZE = 640  # images of one size keep it if their longer edge has at most this many pixels
MAX_SCALED_SIZE = 256  # otherwise the longer edge is scaled to at most this many pixels


@dataclass(frozen=True)
class ImageFormat:
    size: tuple[int, int]  # (width, height)
    mode: str
    crop: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return Image.getmodebands(self.mode), self.size[1], self.size[0]

    def convert_image(self, image: Image.Image) -> np.ndarray:
        """Return (channels, height, width) uint8 at the same aspect ratio, cropped or padded with black."""
        if self.crop:
            image = ImageOps.fit(image, self.size, Image.Resampling.BICUBIC)
        scale = min(self.size[0] / image.width, self.size[1] / image.height)
        width, height = _scale_size(image.size, scale)
        canvas = Image.new(self.mode, self.size)
        top_left = ((self.size[0] - width) // 2, (self.size[1] - height) // 2)
        canvas.paste(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3), top_left)
        return np.atleast_3d(np.asarray(canvas)).transpose(2, 0, 1)


def choose_image_format(
    headers: Sequence[tuple[tuple[int, int], str]], crop: bool, size: tuple[int, int] | None = None
) -> ImageFormat:
    """Choose a format for images with these (size, mode) headers. It is greyscale only if all of them are.

    Without `size`, the format has the median aspect ratio.
    """
    sizes, modes = zip(*headers, strict=True)
    median_size = sorted(sizes, key=lambda size: (size[0] / size[1], size))[len(sizes) // 2]
    if len(set(sizes)) > 1 or max(median_size) > MAX_UNSCALED_SIZE:
        longer_edge = min(np.median(list(map(max, sizes))), MAX_SCALED_SIZE)
        median_size = _scale_size(median_size, longer_edge / max(median_size))
    return ImageFormat(size or median_size, "RGB" if "RGB" in modes else "L", crop)


def _scale_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
