"""The digits and arrows of the `shapes-detail` data sets, which only a fovea can read.

They are vanishing optotypes: each dark stroke has a light fringe that cancels it, so that every aligned block
of 2x2 pixels has the same mean. At half the resolution or less, all marks are the same grey disc.
"""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

DIGITS = tuple("0123456789")
ARROWS = {"right": (1, 0), "up": (0, -1), "left": (-1, 0), "down": (0, 1)}  # anticlockwise, as (x, y) steps
DISC_SIZE, GLYPH_SIZE = 12, 8
DISC_LEVEL = 150
# By the number of stroke pixels in a block, the levels of its stroke and of its other pixels.
STROKE_LEVELS, FRINGE_LEVELS = np.array([0, 48, 48, 116]), np.array([DISC_LEVEL, 184, 252, 252])

_FONT = """
..###... ....#... ..###... .####... ....#... .#####.. ...##... .#####.. ..###... ..###... ........
.#...#.. ...##... .#...#.. .....#.. ...#.... .#...... ..#..... .....#.. .#...#.. .#...#.. ....#...
.#...#.. ..#.#... .....#.. .....#.. ..#..... .#...... .#...... ....#... .#...#.. .#...#.. .....#..
.#...#.. ....#... ....#... ..###... .#..#... .####... .####... ....#... ..###... .#...#.. ......#.
.#...#.. ....#... ...#.... .....#.. .#..#... .....#.. .#...#.. ...#.... .#...#.. ..####.. ########
.#...#.. ....#... ..#..... .....#.. .######. .....#.. .#...#.. ...#.... .#...#.. .....#.. ......#.
.#...#.. ....#... .#...... .....#.. ....#... .....#.. .#...#.. ..#..... .#...#.. ....#... .....#..
..###... ....#... .#####.. .####... ....#... .####... ..###... ..#..... ..###... ..##.... ....#...
"""
*_DIGIT_GLYPHS, _RIGHT_ARROW = (
    np.array([list(row) for row in _FONT.split()]).reshape(GLYPH_SIZE, -1, GLYPH_SIZE).swapaxes(0, 1) == "#"
)
GLYPHS = dict(zip(DIGITS, _DIGIT_GLYPHS, strict=True)) | {
    name: np.rot90(_RIGHT_ARROW, turns) for turns, name in enumerate(ARROWS)
}


@cache
def render_mark(mark: str) -> Image.Image:
    """Render a digit or an arrow on its disc, in RGBA. It must be pasted at even coordinates."""
    is_stroke = np.pad(GLYPHS[mark], (DISC_SIZE - GLYPH_SIZE) // 2)
    counts = is_stroke.reshape(DISC_SIZE // 2, 2, -1, 2).sum((1, 3)).repeat(2, 0).repeat(2, 1)
    levels = np.where(is_stroke, STROKE_LEVELS[counts], FRINGE_LEVELS[counts])
    image, mask = Image.fromarray(levels.astype(np.uint8)).convert("RGB"), Image.new("L", levels.shape)
    ImageDraw.Draw(mask).ellipse((0, 0, DISC_SIZE - 1, DISC_SIZE - 1), 255)
    image.putalpha(mask)
    return image
