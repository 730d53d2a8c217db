"""`shapes-free`: free viewing, with a bias towards objects that are large, warm in colour and near."""

import math
from functools import partial
from random import Random

from glimpse_gym.data import FRAME, Item
from glimpse_gym.data.builtin.observers import (
    CENTRE,
    OBSERVER_COUNT,
    Dwell,
    generate_gaze_set,
    make_simulated_dataset,
    simulate_trial,
)
from glimpse_gym.data.builtin.tabletop import (
    COLOURS,
    LARGE,
    MEDIUM,
    SHAPES,
    SMALL,
    SceneObject,
    make_tabletop,
    sample_positions,
)

COLOUR_SALIENCY = {"red": 3.0, "orange": 2.0, "purple": 1.5, "blue": 1.2, "green": 0.8, "yellow": 0.8}


def generate_item(name: str, rng: Random) -> Item:
    objects = [
        SceneObject(
            rng.choice(list(COLOURS)), rng.choice(SHAPES), rng.choice((SMALL, MEDIUM, LARGE)), *centre
        )
        for centre in sample_positions(rng.randint(5, 9), rng)
    ]
    trials = tuple(
        simulate_trial(observer, _sample_dwells(objects, rng), rng) for observer in range(OBSERVER_COUNT)
    )
    return Item(name, make_tabletop(objects, rng), FRAME, trials)


def _sample_dwells(objects: list[SceneObject], rng: Random) -> list[Dwell]:
    """Sample objects by saliency and proximity, with an inhibition of return that decays."""
    saliencies = [COLOUR_SALIENCY[obj.colour] * (obj.radius / MEDIUM) ** 3 for obj in objects]
    gains = [1.0] * len(objects)
    x, y = CENTRE
    dwells: list[Dwell] = []
    for _ in range(rng.randint(6, 10)):
        weights = [
            saliency * gain * math.exp(-obj.distance_to(x, y) / 70)
            for obj, saliency, gain in zip(objects, saliencies, gains, strict=True)
        ]
        index = rng.choices(range(len(objects)), weights)[0]
        gains = [min(1.0, 2.2 * gain) for gain in gains]
        gains[index] = 0.02
        x, y = objects[index].x, objects[index].y
        dwells.append((objects[index], 17 * objects[index].radius))
    return dwells


SHAPES_FREE = make_simulated_dataset(
    "shapes-free", partial(generate_gaze_set, "shapes-free", generate_item), "Free viewing of coloured shapes"
)
