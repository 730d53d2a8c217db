import io

import pytest
from PIL import ExifTags, Image

from glimpse_gym.data.readers import read_image, read_image_header
from glimpse_gym.data.readers.images.jpeg import read_jpeg_header


def encode_exif(orientation, endian):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({ExifTags.Base.Make: "camera", ExifTags.Base.Orientation: orientation})
    return exif.tobytes()


@pytest.mark.parametrize(
    ("mode", "options", "is_ordinary"),
    [
        ("RGB", {}, True),
        ("L", {"progressive": True, "comment": "text"}, True),
        ("RGB", {"exif": encode_exif(6, "<")}, True),
        ("RGB", {"exif": encode_exif(8, ">")}, True),
        ("RGB", {"exif": encode_exif(3, ">"), "xmp": b'<a tiff:Orientation="6"/>'}, True),
        ("RGB", {"xmp": b'<a tiff:Orientation="6"/>'}, False),
        ("CMYK", {}, False),
    ],
)
def test_header_equals_the_decoded_image(tmp_path, mode, options, is_ordinary):
    Image.new(mode, (30, 20)).save(path := tmp_path / "a.jpg", **options)
    image = read_image(path)
    assert read_image_header(path) == (image.size, image.mode)
    assert (read_jpeg_header(io.BytesIO(path.read_bytes())) is not None) == is_ordinary


def test_truncated_header_is_left_to_pillow():
    Image.new("RGB", (30, 20)).save(buffer := io.BytesIO(), "JPEG", exif=encode_exif(6, "<"))
    data = buffer.getvalue()
    assert {read_jpeg_header(io.BytesIO(data[:end])) for end in range(data.index(b"\xff\xda"))} == {None}
