"""`shapes-search`: search for a named object among distractors that share its colour or its shape."""

import math
from functools import partial
from random import Random

import numpy as np

from glimpse_gym.data import FRAME, Item
from glimpse_gym.data.builtin.observers import (
    CENTRE,
    Dwell,
    generate_gaze_set,
    make_simulated_dataset,
    render_attention,
    sample_blobs,
    sample_outcomes,
    simulate_trial,
)
from glimpse_gym.data.builtin.tabletop import (
    COLOURS,
    MEDIUM,
    SHAPES,
    SMALL,
    SceneObject,
    make_tabletop,
    sample_positions,
)


def generate_item(name: str, rng: Random) -> Item:
    colour, *other_colours = rng.sample(list(COLOURS), len(COLOURS))
    shape, *other_shapes = rng.sample(SHAPES, len(SHAPES))
    appearances = [
        (colour, shape),
        *((colour, other) for other in other_shapes[:3]),
        *((rng.choice(other_colours), rng.choice((shape, *other_shapes))) for _ in range(rng.randint(6, 8))),
    ]
    objects = [
        SceneObject(*appearance, rng.choice((SMALL, MEDIUM)), *centre)
        for appearance, centre in zip(appearances, sample_positions(len(appearances), rng), strict=True)
    ]
    target = objects[0]
    similarities = {obj: _compute_similarity(obj, target) for obj in objects}
    trials = tuple(
        simulate_trial(observer, _sample_dwells(similarities, target, correct, rng), rng, correct)
        for observer, correct in enumerate(sample_outcomes((0, 1, 2, 2, 3, 3), rng))
    )
    attention_weights = {obj: 0.55 * similarity for obj, similarity in similarities.items()}
    attention_weights[target] = 1.0 if rng.random() < 0.85 else 0.4
    return Item(
        name,
        make_tabletop(objects, rng),
        FRAME,
        trials,
        target.name,
        boxes=np.array([obj.box for obj in objects], float),
        needed=np.arange(len(objects)) == 0,
        attributes=tuple(obj.attributes for obj in objects),
        guidance=render_attention(sample_blobs(attention_weights, rng)),
    )


def _compute_similarity(obj: SceneObject, target: SceneObject) -> float:
    # In peripheral vision, colour guides search strongly and shape only weakly.
    if obj.colour == target.colour:
        return 1.0
    return 0.1 if obj.shape == target.shape else 0.02


def _sample_dwells(
    similarities: dict[SceneObject, float], target: SceneObject, correct: bool, rng: Random
) -> list[Dwell]:
    """Visit similar, nearby objects until `target`. An incorrect observer skips it and stops early."""
    unvisited = similarities | {target: 1.5 if correct else 0.0}
    x, y = CENTRE
    dwells: list[Dwell] = []
    for _ in range(len(unvisited) if correct else rng.randint(3, 5)):
        weights = [
            similarity * math.exp(-obj.distance_to(x, y) / 50) for obj, similarity in unvisited.items()
        ]
        obj = rng.choices(list(unvisited), weights)[0]
        if obj == target:
            return [*dwells, (target, 240), (target, 420)]
        dwells.append((obj, 190))
        x, y = obj.x, obj.y
        del unvisited[obj]
    return dwells


SHAPES_SEARCH = make_simulated_dataset(
    "shapes-search", partial(generate_gaze_set, "shapes-search", generate_item), "Search for a named shape"
)
