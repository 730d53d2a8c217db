"""`shapes-vqa`: questions that require finding and comparing two or three objects."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from random import Random

import numpy as np

from glimpse_gym.data import GazeSet
from glimpse_gym.data.builtin.observers import (
    CENTRE,
    IMAGE_COUNTS,
    OBSERVER_COUNT,
    Dwell,
    make_simulated_dataset,
    sample_blobs,
    sample_outcomes,
    simulate_fixations,
)
from glimpse_gym.data.builtin.question_arrays import Question, load_items
from glimpse_gym.data.builtin.tabletop import (
    COLOURS,
    LARGE,
    SHAPES,
    SMALL,
    SceneObject,
    Tabletop,
    make_tabletop,
    sample_positions,
)

SPLIT_SIZES = {"train": (720, 28), "validation": (125, 8), "test": (150, 8)}  # (images, questions per image)
ANSWERS = ("yes", "no", *COLOURS, *SHAPES)
QUESTION_TYPES = ("left", "above", "larger", "same colour", "colour of larger", "nearer")
MIN_SEPARATION = 30  # pixels by which the compared coordinates or distances must differ
MAX_OBJECTS = 8
# For each observer count, the numbers of failures to sample from. Most training questions have only three
# observers, which makes generation faster.
FAILURE_COUNTS = {10: (0, 2, 3, 3, 4, 4, 4, 5, 5, 6), 3: (0, 1, 1, 2)}


def _sample_image(rng: Random) -> tuple[Tabletop, Question]:
    """Sample a question type, and then an image on which a question of that type is unambiguous."""
    question_type = rng.choice(QUESTION_TYPES)
    same_colour = question_type == "same colour" and rng.random() < 0.5
    text_and_answer = None
    while text_and_answer is None:
        objects = _sample_objects(same_colour, rng)
        text_and_answer = _format_question(question_type, *objects[:3])
    needed = objects[: 3 if question_type == "nearer" else 2]
    objects[-1] = objects[-1]._replace(colour=_sort_by_eccentricity(needed)[-1].colour)
    trials, fixations, weights = _simulate_trials(needed, objects[len(needed) :], OBSERVER_COUNT, rng)
    return make_tabletop(objects, rng), Question(
        *text_and_answer, needed, trials, fixations, sample_blobs(weights, rng)
    )


def _sample_questions(
    objects: Sequence[SceneObject], first_text: str, observer_count: int, rng: Random
) -> Iterator[Question]:
    """Yield distinct questions other than `first_text`, balanced over the types and over yes and no."""
    texts = {first_text}
    while True:
        question_type = rng.choice(QUESTION_TYPES)
        same_colour = rng.random() < 0.5 and question_type == "same colour"
        for _ in range(100):  # the image may have no unused question of this type
            a, b, c = rng.sample(objects, 3)
            if "larger" in question_type and a.radius == b.radius:
                continue
            if "colour" in question_type and (a.colour == b.colour) != same_colour:
                continue
            text_and_answer = _format_question(question_type, a, b, c)
            if text_and_answer and text_and_answer[0] not in texts:
                texts.add(text_and_answer[0])
                needed = [a, b, c] if question_type == "nearer" else [a, b]
                lure_colour = _sort_by_eccentricity(needed)[-1].colour
                distractors = sorted(
                    (obj for obj in objects if obj not in needed), key=lambda obj: obj.colour == lure_colour
                )
                trials, fixations, weights = _simulate_trials(needed, distractors, observer_count, rng)
                yield Question(*text_and_answer, needed, trials, fixations, sample_blobs(weights, rng))
                break


def _sort_by_eccentricity(objects: list[SceneObject]) -> list[SceneObject]:
    return sorted(objects, key=lambda obj: obj.distance_to(*CENTRE))


def _simulate_trials(
    needed: list[SceneObject], distractors: list[SceneObject], observer_count: int, rng: Random
) -> tuple[np.ndarray, np.ndarray, dict[SceneObject, float]]:
    """Return `Question.trials`, `Question.fixations`, and the objects' weights in the machine attention.

    Incorrect observers mistake the lure, which is the last of `distractors`, for the needed object that is
    farthest from the centre.
    """
    route = _sort_by_eccentricity(needed)
    lure = distractors[-1]
    lure_neighbour = min(distractors[:-1], key=lambda obj: obj.distance_to(lure.x, lure.y))
    outcomes = sample_outcomes(FAILURE_COUNTS[observer_count], rng, observer_count)
    observer_indices = range(0, OBSERVER_COUNT, (OBSERVER_COUNT - 1) // (observer_count - 1))
    scanpaths = [
        simulate_fixations(observer, _sample_dwells(route, distractors, lure_neighbour, correct, rng), rng)
        for observer, correct in zip(observer_indices, outcomes, strict=True)
    ]
    trials = np.array(list(zip(observer_indices, outcomes, map(len, scanpaths), strict=True)))
    # A needed object's weight is independent of its role in the question, so the map cannot leak the answer.
    weights = {obj: 1.0 if rng.random() < 0.9 else 0.2 for obj in needed} | {lure: 0.5, lure_neighbour: 0.2}
    return trials, np.array([fixation for scanpath in scanpaths for fixation in scanpath]), weights


def _sample_objects(same_colour: bool, rng: Random) -> list[SceneObject]:
    """Sample six to eight objects of distinct shapes. The first two differ in size."""
    count = rng.randint(6, MAX_OBJECTS)
    colours = rng.sample(list(COLOURS), 2) + rng.choices(list(COLOURS), k=count - 2)
    if same_colour:
        colours[1] = colours[0]
    radii = rng.sample((SMALL, LARGE), 2) + rng.choices((SMALL, LARGE), k=count - 2)
    fields = zip(colours, rng.sample(SHAPES, count), radii, sample_positions(count, rng), strict=True)
    return [SceneObject(colour, shape, radius, *centre) for colour, shape, radius, centre in fields]


def _format_question(
    question_type: str, a: SceneObject, b: SceneObject, c: SceneObject
) -> tuple[str, str] | None:
    """Return a question and its answer, or None if a spatial comparison is below `MIN_SEPARATION`."""
    a_distance, b_distance = a.distance_to(c.x, c.y), b.distance_to(c.x, c.y)
    differences = {"left": a.x - b.x, "above": a.y - b.y, "nearer": a_distance - b_distance}
    if question_type in differences and abs(differences[question_type]) < MIN_SEPARATION:
        return None
    if question_type == "nearer":
        nearer = a if a_distance < b_distance else b
        return f"Which is nearer to the {c.name}, the {a.name} or the {b.name}?", nearer.shape
    if question_type == "colour of larger":
        larger = a if a.radius > b.radius else b
        return f"What colour is the larger of the {a.shape} and the {b.shape}?", larger.colour
    text, is_true = {
        "left": (f"Is the {a.name} to the left of the {b.name}?", a.x < b.x),
        "above": (f"Is the {a.name} higher than the {b.name}?", a.y < b.y),
        "larger": (f"Is the {a.name} larger than the {b.name}?", a.radius > b.radius),
        "same colour": (f"Are the {a.shape} and the {b.shape} the same colour?", a.colour == b.colour),
    }[question_type]
    return text, "yes" if is_true else "no"


def _sample_dwells(
    route: list[SceneObject],
    distractors: list[SceneObject],
    lure_neighbour: SceneObject,
    correct: bool,
    rng: Random,
) -> list[Dwell]:
    """Visit each object of `route`, and then alternate between them to compare them."""
    visited = route if correct else [*route[:-1], distractors[-1]]
    if rng.random() < 0.15:
        visited = visited[::-1]
    dwells: list[Dwell] = []
    for obj in visited:
        if rng.random() < 0.2:
            dwells.append((rng.choice(distractors), 160))
        dwells.append((obj, 330))
    if not correct and rng.random() < 0.7:
        dwells.append((lure_neighbour, 220))
    if not correct and rng.random() < 0.15:
        dwells.append((route[-1], 140))
    return dwells + [(visited[index % len(visited)], 260) for index in range(rng.randint(2, 4))]


def _sample_image_with_questions(split: str, index: int) -> tuple[Tabletop, list[Question]]:
    rng = Random(f"shapes-vqa {split}-{index:03}")
    image, first = _sample_image(rng)
    others = _sample_questions(image.objects, first.text, 3 if split == "train" else OBSERVER_COUNT, rng)
    return image, [first, *itertools.islice(others, SPLIT_SIZES[split][1] - 1)]


@cache
def read_split(split: str, root: Path | None) -> GazeSet:
    sample_image = partial(_sample_image_with_questions, split)
    return GazeSet(load_items("shapes-vqa", split, SPLIT_SIZES[split][0], sample_image), ANSWERS)


@cache
def _read_small_split(split: str, root: Path | None) -> GazeSet:
    return GazeSet(read_split(split, root).items[: IMAGE_COUNTS[split]], ANSWERS)


SHAPES_VQA_SMALL = make_simulated_dataset(
    "shapes-vqa-small", _read_small_split, "The first question about each of 800 images of shapes-vqa"
)
SHAPES_VQA = make_simulated_dataset(
    "shapes-vqa", read_split, "22,360 questions that compare coloured shapes in 995 images"
)
