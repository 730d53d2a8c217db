"""`digits`: handwriting-like digits, drawn with a simulated pen."""

import numpy as np

from glimpse_gym.data.builtin.seeded import make_generated_dataset

SPLIT_SIZES = {"train": 12_000, "validation": 1_000, "test": 2_000}
IMAGE_SIZE, GLYPH_SIZE = 28, 18
POINTS_PER_SPAN = 8

# The glyph variants of each digit. "xy" is a point on a 10x10 grid with y down; the pen passes smoothly
# through the points of a stroke, turns sharply at "," and is lifted at "|".
GLYPHS = (
    ("50 22 15 28 59 87 94 81 50", "60 31 15 28 49 77 84 71 41", "41 23 16 39 68 85 82 60 30 22"),
    ("50 55 59", "50 54 49", "50 44 49", "33 41 60, 60 65 69", "32 41 50, 50 55 59 | 29 59 89"),
    (
        "12 30 60 72 55 19, 19 59 99",
        "21 50 72 75 48 19 17 46 78 99",
        "10 40 80, 80 45 19, 19 58 98",
        "23 21 50 71 64 37 18, 18 58 97",
    ),
    (
        "11 40 71 63 34, 34 75 87 59 18",
        "10 50 80, 80 62 34, 34 74 87 59 18",
        "21 50 71 63 44, 44 65 77 49 19 07",
    ),
    ("20 13 15, 15 55 95 | 70 75 79", "60 33 06, 06 56 96 | 60 65 69", "20 13 25 55 74 | 80 74 69"),
    (
        "80 50 20, 20 22 24, 24 54 86 68 39 18",
        "31 23 24 54 76 68 39 07 | 31 60 90",
        "90 50 22 34 65 77 49 18",
    ),
    ("70 32 15 28 59 87 75 45 27", "50 23 16 39 68 86 65 47 49", "60 33 27 39 68 76 56 27"),
    ("10 50 90, 90 64 49", "13 11 10, 10 50 80, 80 75 69", "10 50 80, 80 65 49 | 25 55 95", "11 40 71 64 49"),
    (
        "71 50 21 33 66 78 59 28 36 63 71",
        "54 22 50 72 54 | 54 27 49 77 54",
        "70 40 22 44 67 59 29 27 54 91",
    ),
    ("71 40 12 24 54 71, 71 75 69", "81 50 22 34 64 81, 81 85 68 39 18", "71 50 21 13 35 63 71, 71 65 39"),
)


def generate_digits(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    labels = rng.permutation(np.arange(count) % 10)
    variant_samples = rng.random(count)
    images = np.empty((count, 1, IMAGE_SIZE, IMAGE_SIZE), np.uint8)
    for digit, variants in enumerate(GLYPHS):
        for variant_index, glyph in enumerate(variants):
            indices = np.flatnonzero(
                (labels == digit) & ((variant_samples * len(variants)).astype(int) == variant_index)
            )
            images[indices, 0] = _rasterise_paths(*_sample_paths(glyph, len(indices), rng), rng)
    return {"images": images, "labels": labels}


def _parse_glyph(glyph: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a glyph's control points (k, 2) and its spline weights (spans, POINTS_PER_SPAN + 1, k)."""
    strokes = [stroke.split() for stroke in glyph.replace("|", ",").split(",")]
    tokens = sorted({token for stroke in strokes for token in stroke})
    t = np.linspace(0, 1, POINTS_PER_SPAN + 1)[:, None]
    catmull_rom = t ** np.arange(4) @ [[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]] / 2
    spans = []
    for stroke in strokes:
        padded = np.eye(len(tokens))[[tokens.index(token) for token in (stroke[0], *stroke, stroke[-1])]]
        spans += [catmull_rom @ padded[start : start + 4] for start in range(len(stroke) - 1)]
    return np.array([[int(token[0]), int(token[1])] for token in tokens]) / 9 - 0.5, np.array(spans)


def _sample_paths(glyph: str, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` distortions of `glyph`: segment midpoints (count, n, 2) and lengths, in pixels."""
    points, weights = _parse_glyph(glyph)
    points = points + rng.normal(0, 0.035, (count, *points.shape))
    frequencies = rng.normal(0, 3, (count, 2, 2))
    points += 0.07 * np.sin(points @ frequencies + rng.uniform(0, 2 * np.pi, (count, 1, 2)))
    transform = np.ones((count, 2, 2))
    transform[:, 0, 0] = rng.uniform(0.55, 1.1, count)  # width
    transform[:, 1, 0] = rng.normal(-0.12, 0.2, count)  # slant
    transform[:, 0, 1] = rng.normal(-0.03, 0.09, count)  # rise of the baseline
    path = weights @ (points @ transform)[:, None]

    extent = np.ptp(path, axis=(1, 2), keepdims=True).max(-1, keepdims=True)
    path *= GLYPH_SIZE * rng.uniform(0.88, 1.04, extent.shape) / extent
    shape = (count, len(weights) * POINTS_PER_SPAN)
    lengths = np.linalg.norm(np.diff(path, axis=2), axis=-1).reshape(shape)
    midpoints = ((path[:, :, 1:] + path[:, :, :-1]) / 2).reshape(*shape, 2)
    centre = (midpoints * lengths[..., None]).sum(1) / lengths.sum(1)[:, None]
    return midpoints - centre[:, None] + rng.normal((IMAGE_SIZE - 1) / 2, 0.4, (count, 1, 2)), lengths


def _rasterise_paths(points: np.ndarray, lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return (count, height, width) uint8. The Gaussian pen is separable, so a path is one matrix product."""
    count, segment_count = lengths.shape
    pen_sigma = rng.uniform(0.7, 1.35, (count, 1))
    pressure = 1 + 0.25 * np.sin(np.arange(segment_count) * 0.15 + rng.uniform(0, 2 * np.pi, (count, 1)))
    ink = lengths * pressure / (pen_sigma * np.sqrt(2 * np.pi))
    distance = (np.arange(IMAGE_SIZE) - points[..., None]) / pen_sigma[..., None, None]
    x_weights, y_weights = np.exp(-0.5 * np.minimum(distance**2, 40, dtype=np.float32)).transpose(2, 0, 1, 3)
    density = (y_weights * ink[..., None].astype(np.float32)).transpose(0, 2, 1) @ x_weights
    return np.rint(255 * np.clip((density - 0.25) / 0.55, 0, 1)).astype(np.uint8)


DIGITS = make_generated_dataset(
    "digits",
    generate_digits,
    SPLIT_SIZES,
    tuple("0123456789"),
    defaults={"glimpse_size": 8, "glimpses": 7},
    summary="28x28 handwriting-like digits, generated",
)
