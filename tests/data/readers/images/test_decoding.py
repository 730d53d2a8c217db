import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from glimpse_gym.data.readers.images.decoding import convert_to_8bit, read_image, read_image_header
from glimpse_gym.errors import GlimpseError

PALETTE = np.array(
    [[(250, 10, 10), (10, 250, 10), (10, 10, 250)], [(0, 0, 0), (128, 128, 128), (250, 250, 0)]]
)
PIXELS = PALETTE.repeat(16, 0).repeat(16, 1).astype(np.uint8)
IMAGE = Image.fromarray(PIXELS)
GREY = np.asarray(IMAGE.convert("L"))

# How a camera stores an upright image under each EXIF orientation.
STORED_PIXELS = {
    1: PIXELS,
    2: PIXELS[:, ::-1],
    3: PIXELS[::-1, ::-1],
    4: PIXELS[::-1],
    5: PIXELS.swapaxes(0, 1),
    6: np.rot90(PIXELS),
    7: PIXELS[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PIXELS, -1),
}


def assert_reads_as(path, pixels):
    image = read_image(path)
    assert np.shape(image) == pixels.shape
    assert np.abs(np.asarray(image, int) - pixels).mean() <= (3 if path.suffix == ".jpg" else 0)
    assert read_image_header(path) == (image.size, image.mode)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", STORED_PIXELS)
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {".jpg": {"subsampling": 0}, ".webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(STORED_PIXELS[orientation]).save(tmp_path / f"a{suffix}", exif=exif, **options)
    assert_reads_as(tmp_path / f"a{suffix}", PIXELS)


@pytest.mark.parametrize(
    ("name", "image", "pixels"),
    [
        ("alpha.PNG", IMAGE.convert("RGBA"), PIXELS),
        ("palette.png", IMAGE.quantize(), PIXELS),
        ("palette.gif", IMAGE.quantize(), PIXELS),
        ("cmyk.jpg", IMAGE.convert("CMYK"), PIXELS),
        ("cmyk.tiff", IMAGE.convert("CMYK"), PIXELS),
        ("plain.bmp", IMAGE, PIXELS),
        ("grey.png", IMAGE.convert("L"), GREY),
        ("grey alpha.png", IMAGE.convert("LA"), GREY),
        ("bits.png", Image.fromarray(GREY > 100), (GREY > 100) * 255),
        *((f"deep{s}", Image.fromarray(GREY * np.uint16(257)), GREY) for s in (".png", ".tif", ".pgm")),
        ("big-endian.tif", Image.fromarray((GREY * np.uint16(257)).astype(">u2")), GREY),
        ("float.tif", Image.fromarray(GREY / np.float32(255)), GREY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_mode_is_converted_to_8_bits(tmp_path, name, image, pixels):
    image.save(tmp_path / name)
    assert_reads_as(tmp_path / name, pixels)


def test_transparency_is_composited_on_white(tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 51)).save(tmp_path / "alpha.png")
    Image.new("P", (4, 4)).save(tmp_path / "palette.png", transparency=0)
    assert_reads_as(tmp_path / "alpha.png", np.full((4, 4, 3), 204))
    assert_reads_as(tmp_path / "palette.png", np.full((4, 4, 3), 255))


def test_orientation_after_the_pixels_of_a_png_is_in_the_header(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    chunk = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    Image.fromarray(STORED_PIXELS[6]).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:-12] + chunk + path.read_bytes()[-12:])
    assert_reads_as(path, PIXELS)


@pytest.mark.parametrize("mode", Image.MODES)
def test_grey_image_in_memory_keeps_its_level_in_every_mode(mode):
    if mode.startswith(("I", "F")):
        image = Image.new(mode, (2, 2), 0.4 if mode == "F" else 102 * 257)
    else:
        source_mode = {"La": "LA", "RGBa": "RGBA"}.get(mode, "RGB")
        image = Image.new("L", (2, 2), 102).convert(source_mode).convert(mode, dither=Image.Dither.NONE)
    assert np.asarray(convert_to_8bit(image)) == pytest.approx(0 if mode == "1" else 102, abs=1)


def test_16_bit_image_keeps_its_transparency_and_polarity(tmp_path):
    image = Image.fromarray(np.array([[0, 257 * 50, 257 * 200]], np.uint16))
    image.save(tmp_path / "a.png", transparency=257 * 50)
    image.save(tmp_path / "a.tif", tiffinfo={262: 0})  # zero is white
    assert_reads_as(tmp_path / "a.png", np.array([[0, 255, 200]]))
    assert_reads_as(tmp_path / "a.tif", np.array([[255, 205, 55]]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file_format", ["png", "jpeg", "gif", "bmp", "tiff", "webp", "ppm"])
def test_corrupt_file_is_read_or_named_in_the_error(tmp_path, file_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    IMAGE.save(buffer := io.BytesIO(), file_format, exif=exif)
    path, rng, error_count = tmp_path / f"damaged.{file_format}", np.random.default_rng(0), 0
    for attempt in range(60):
        data = np.frombuffer(buffer.getvalue(), np.uint8).copy()
        data[rng.integers(min(len(data), 200), size=2)] = rng.integers(256, size=2)
        path.write_bytes(data[: rng.integers(len(data))] if attempt % 2 else data)
        try:
            assert read_image(path).mode in ("L", "RGB")
        except GlimpseError as error:
            error_count += path.name in str(error)
    assert error_count >= 25


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [12_300, 60_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, size):
    IMAGE.save(path := tmp_path / "huge.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", size, size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(GlimpseError, match=r"huge\.png has more than 150,000,000 pixels"):
        read_image(path)
