"""An image whose encoded bytes are stored in a table, and not in a file of its own."""

import io
from dataclasses import dataclass, field

from PIL import ExifTags, Image

from glimpse_gym.data.readers.images.decoding import (
    convert_to_8bit,
    explain_decoding_errors,
    require_pixel_limit,
)

EMBEDDED_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP", "TIFF")


@dataclass(frozen=True)
class EmbeddedImage:
    """An `ImageSource` for the encoded bytes of an image, which `digest` identifies."""

    digest: str
    data: bytes = field(repr=False, compare=False)
    context: str = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"the image in {self.context}"

    def __call__(self) -> Image.Image:
        image = Image.open(io.BytesIO(self.data), formats=EMBEDDED_FORMATS)
        require_pixel_limit(image.size)
        return image

    def read_size(self) -> tuple[int, int]:
        """Return the (width, height) after EXIF rotation. A JPEG is decoded only if it is rotated."""
        with explain_decoding_errors(self):
            image = self()
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            return image.size if is_upright else convert_to_8bit(image).size
