"""`shapes-detail` and `shapes-detail-hard`: questions about marks that only a fovea can read."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np

from glimpse_gym.data import FRAME, GazeSet
from glimpse_gym.data.builtin.marks import ARROWS, DIGITS
from glimpse_gym.data.builtin.observers import (
    CENTRE,
    Dwell,
    make_simulated_dataset,
    sample_outcomes,
    simulate_fixations,
)
from glimpse_gym.data.builtin.question_arrays import Question, load_items
from glimpse_gym.data.builtin.tabletop import (
    COLOURS,
    SHAPES,
    SceneObject,
    Tabletop,
    make_tabletop,
    sample_positions,
)

SPLIT_SIZES = {"train": (720, 10), "validation": (250, 4), "test": (250, 4)}  # (images, questions per image)
GLIMPSES = 8
OBSERVER_INDICES, FAILURE_COUNTS = (0, 3, 6, 9), (0, 1, 1, 2)
LANDING_STD = 2  # in pixels, because an observer must centre a mark to read it

# `shapes-detail`
OBJECT_COUNT, RADIUS = 12, 14
APPEARANCES = tuple(itertools.product(COLOURS, ("circle", "square", "triangle", "cross")))
CATEGORY_WEIGHTS = {"read": 6, "larger": 1, "same": 1}

# `shapes-detail-hard`, whose objects fill a grid. A ring would look like a circle under a mark.
COLUMN_COUNT, ROW_COUNT = 7, 5
HARD_APPEARANCES = tuple(
    (colour, shape) for colour in COLOURS for shape in SHAPES if colour != "orange" and shape != "ring"
)
MAX_JITTER = 6  # pixels from an object to the centre of its cell, along each axis
HARD_RADII = range(9, 13)  # varied, so that a shape's area does not identify it in the periphery
CHAIN_NAMES = {4: "three arrows", 5: "four arrows", 6: "five arrows"}  # by number of objects


class Task(NamedTuple):
    text: str
    answer: str
    category: str
    needed: Sequence[SceneObject]  # in the order in which they must be read
    named_count: int  # the first needed objects, which `text` names. An arrow points to each of the others.


SampleScene = Callable[[int, Random], tuple[list[SceneObject], list[Task]]]


def sample_digit_scene(task_count: int, rng: Random) -> tuple[list[SceneObject], list[Task]]:
    """Scatter objects with independent digits, and ask for one digit or to compare two."""
    objects = [
        SceneObject(*appearance, RADIUS, x // 2 * 2, y // 2 * 2, rng.choice(DIGITS))
        for appearance, (x, y) in zip(
            rng.sample(APPEARANCES, OBJECT_COUNT), sample_positions(OBJECT_COUNT, rng), strict=True
        )
    ]
    # With more objects than digits, there are always equal and unequal pairs.
    pairs = list(itertools.permutations(objects, 2))
    equal_pairs, unequal_pairs = (
        [(a, b) for a, b in pairs if (a.mark == b.mark) is x] for x in (True, False)
    )
    unread, tasks = rng.sample(objects, len(objects)), dict[str, Task]()
    while len(tasks) < task_count:
        (category,) = rng.choices(list(CATEGORY_WEIGHTS), list(CATEGORY_WEIGHTS.values()))
        if category == "read":
            obj = unread.pop()
            task = Task(f"What digit is on the {obj.name}?", obj.mark, category, [obj], 1)
        else:
            a, b = rng.choice(equal_pairs if category == "same" and rng.random() < 0.5 else unequal_pairs)
            text, is_true = {
                "larger": (f"Does the {a.name} have a larger digit than the {b.name}?", a.mark > b.mark),
                "same": (f"Do the {a.name} and the {b.name} have the same digit?", a.mark == b.mark),
            }[category]
            task = Task(text, "yes" if is_true else "no", category, [a, b], 2)
        tasks[task.text] = task
    return objects, list(tasks.values())


def sample_arrow_scene(task_count: int, rng: Random) -> tuple[list[SceneObject], list[Task]]:
    """Fill a jittered grid with chains of arrows that end at digits, and ask where a chain ends."""
    cells = list(itertools.product(range(COLUMN_COUNT), range(ROW_COUNT)))
    appearances = dict(zip(cells, rng.sample(HARD_APPEARANCES, len(cells)), strict=True))

    def make_object(cell: tuple[int, int], mark: str) -> SceneObject:
        x, y = (
            round((index + 0.5) * size / count / 2) * 2 + rng.randrange(-MAX_JITTER, MAX_JITTER + 1, 2)
            for index, size, count in zip(cell, FRAME, (COLUMN_COUNT, ROW_COUNT), strict=True)
        )
        return SceneObject(*appearances[cell], rng.choice(HARD_RADII), x, y, mark)

    # The objects from each cell to its digit. Chains never merge, or any arrow would lead to a likely answer.
    chains: dict[tuple[int, int], list[SceneObject]] = {}
    for cell in rng.sample(cells, len(cells)):
        chain: list[SceneObject] = []
        choices = [] if cell in chains else [(cell, rng.choice(DIGITS))]
        while choices and len(chain) < max(CHAIN_NAMES):
            (column, row), mark = rng.choice(choices)
            chains[column, row] = chain = [make_object((column, row), mark), *chain]
            sources = {(column - x_step, row - y_step): arrow for arrow, (x_step, y_step) in ARROWS.items()}
            choices = [(key, sources[key]) for key in sources if key in appearances and key not in chains]
    tasks = [
        Task(f"What digit is {name} away from the {chain[0].name}?", chain[-1].mark, name, chain, 1)
        for chain in chains.values()
        if (name := CHAIN_NAMES.get(len(chain)))
    ]
    if len(tasks) < task_count:
        return sample_arrow_scene(task_count, rng)
    return [chain[0] for chain in chains.values()], rng.sample(tasks, task_count)


def _sample_dwells(objects: list[SceneObject], task: Task, correct: bool, rng: Random) -> list[Dwell]:
    """Search for each named object among those of its colour, follow the arrows, and then check.

    An incorrect observer reads a distractor instead of the last needed object.
    """
    last = task.needed[-1]
    distractors = [obj for obj in objects if obj not in task.needed]
    lure = min(distractors, key=lambda obj: (obj.colour != last.colour, obj.distance_to(last.x, last.y)))
    route = list(task.needed) if correct else [*task.needed[:-1], lure]
    x, y = CENTRE
    dwells: list[Dwell] = []
    for index, target in enumerate(route):
        candidates = [obj for obj in distractors if obj.colour == target.colour and obj != target]
        for obj in candidates if index < task.named_count else ():
            if obj.distance_to(x, y) < target.distance_to(x, y) and rng.random() < 0.7:
                dwells.append((obj, 170))
                x, y = obj.x, obj.y
        dwells.append((target, 380))
        x, y = target.x, target.y
    # Policies that choose only positions stop when observers do, so none stops before the default limit.
    weights = [math.exp(-obj.distance_to(x, y) / 40) for obj in distractors]
    for index in range(max(GLIMPSES + rng.randint(0, 2) - len(dwells), 0)):
        obj = route[index // 2 % len(route)] if index % 2 else rng.choices(distractors, weights)[0]
        dwells.append((obj, 260 if index % 2 else 170))
    return dwells


def _sample_image(
    name: str, sample_scene: SampleScene, split: str, index: int
) -> tuple[Tabletop, list[Question]]:
    rng = Random(f"{name} {split}-{index:03}")
    objects, tasks = sample_scene(SPLIT_SIZES[split][1], rng)
    questions = []
    for task in tasks:
        outcomes = sample_outcomes(FAILURE_COUNTS, rng, len(OBSERVER_INDICES))
        scanpaths = [
            simulate_fixations(observer, _sample_dwells(objects, task, correct, rng), rng, LANDING_STD)
            for observer, correct in zip(OBSERVER_INDICES, outcomes, strict=True)
        ]
        trials = np.array([OBSERVER_INDICES, outcomes, list(map(len, scanpaths))]).T
        fixations = np.array(list(itertools.chain.from_iterable(scanpaths)))
        questions.append(Question(task.text, task.answer, task.needed, trials, fixations, (), task.category))
    return make_tabletop(objects, rng), questions


@cache
def read_split(
    name: str, sample_scene: SampleScene, answers: tuple[str, ...], split: str, root: Path | None
) -> GazeSet:
    sample_image = partial(_sample_image, name, sample_scene, split)
    return GazeSet(load_items(name, split, SPLIT_SIZES[split][0], sample_image), answers)


SHAPES_DETAIL = make_simulated_dataset(
    "shapes-detail",
    partial(read_split, "shapes-detail", sample_digit_scene, (*DIGITS, "yes", "no")),
    "9,200 questions about digits that only the fovea can read, on 12 shapes",
    GLIMPSES,
    evidence_scale=1.0,
)
SHAPES_DETAIL_HARD = make_simulated_dataset(
    "shapes-detail-hard",
    partial(read_split, "shapes-detail-hard", sample_arrow_scene, DIGITS),
    "9,200 questions that follow three to five arrows to a digit, among 35 shapes",
    GLIMPSES,
    evidence_scale=1.0,
)
