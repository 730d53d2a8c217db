"""Lays out the recorded conversations of tool-calling agents for the report."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from glimpse_gym.backend.kernels.resize import fit_extents
from glimpse_gym.core import World
from glimpse_gym.viz.scanpaths import PATH_COLOUR, TEXT_COLOUR

SCENE_SIZE, LABEL_SIZE = 520, 20  # in pixels


class Transcript(NamedTuple):
    title: str
    scene: Image.Image
    turns: list[tuple[str, str, Image.Image | None]]  # each message's role, text and image


def draw_transcript(world: World, scene: int, turns: list[dict[str, Any]], title: str) -> Transcript:
    """Draw the scene with the numbered box of each zoom, and cut out the image of each of `turns`."""
    source = world.source_picture(scene)
    if not world.frame.is_native:  # the boxes are then in pixels of the frame
        source = source.resize((world.frame.width, world.frame.height))
    image = ImageOps.contain(source, (SCENE_SIZE, SCENE_SIZE))
    draw, font, scale = ImageDraw.Draw(image), ImageFont.load_default(15), image.width / source.width
    for number, box in enumerate([turn["box"] for turn in turns if turn["box"]][1:], 1):
        left, top, right, bottom = (edge * scale for edge in box)
        draw.rectangle((left, top, right, bottom), outline=PATH_COLOUR, width=3)
        # The label is above the box where there is room, so that it does not hide a small one.
        top = top - LABEL_SIZE if top >= LABEL_SIZE else top
        draw.rectangle((left, top, left + LABEL_SIZE, top + LABEL_SIZE), PATH_COLOUR)
        draw.text((left + LABEL_SIZE / 2, top + LABEL_SIZE / 2), str(number), TEXT_COLOUR, font, "mm")
    crops = [turn["box"] and _fit_crop(source.crop(turn["box"]), len(world.sensor.acuity)) for turn in turns]
    return Transcript(
        title, image, [(t["role"], t["text"], crop) for t, crop in zip(turns, crops, strict=True)]
    )


def _fit_crop(crop: Image.Image, size: int) -> Image.Image:
    """Resize `crop` as the sensor did, so that it shows no more than the model saw."""
    return crop.resize(fit_extents(np.array(crop.size), size).tolist())
