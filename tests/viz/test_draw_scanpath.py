import numpy as np
from PIL import Image

from glimpse_gym.viz.scanpaths import FIRST_COLOUR, LAST_COLOUR, draw_scanpath


def test_markers_are_drawn_at_the_fixations():
    canvas = draw_scanpath(
        Image.new("L", (600, 200)), np.array([[50, 150, 900], [300, 40, 100], [550, 60, 900]])
    )
    for point, colour in (((62, 158), FIRST_COLOUR), ((562, 68), LAST_COLOUR)):
        np.testing.assert_allclose(canvas.getpixel(point), colour, atol=45)
    assert canvas.getpixel((550, 150)) == (0, 0, 0)
    assert draw_scanpath(Image.new("L", (3, 2)), np.zeros((0, 3))).size == (3, 2)
