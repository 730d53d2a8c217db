"""The cached form of a generated split of questions: a few arrays, which load much faster than objects."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from glimpse_gym.data import FRAME, Item, Trial
from glimpse_gym.data.builtin.observers import SUBJECTS, quantise_fixations, render_attention
from glimpse_gym.data.builtin.seeded import generate_split
from glimpse_gym.data.builtin.tabletop import SceneObject, Tabletop


class Question(NamedTuple):
    text: str
    answer: str
    needed: Sequence[SceneObject]
    # Arrays, because the garbage collector would repeatedly scan lists with one tuple per fixation.
    trials: np.ndarray  # (observers, 3): observer index, correct, fixation count
    fixations: np.ndarray  # (fixations, 3), concatenated over the trials
    blobs: Sequence[tuple[float, float, float]] = ()  # of the guidance map, if there is one
    category: str = ""


def load_items(
    name: str, split: str, image_count: int, sample_image: Callable[[int], tuple[Tabletop, list[Question]]]
) -> tuple[Item, ...]:
    """Return the items of a split, with every image's first question before any image's second.

    `sample_image(index)` returns an image and its questions, of which all images have the same number. It is
    called only if the split is not cached.
    """

    def generate_arrays(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return _pack_questions(*zip(*map(sample_image, range(count)), strict=True))

    return tuple(_unpack_items(generate_split(name, split, image_count, generate_arrays), split))


def _pack_questions(
    images: Sequence[Tabletop], questions_by_image: Sequence[list[Question]]
) -> dict[str, np.ndarray]:
    questions = list(itertools.chain.from_iterable(zip(*questions_by_image, strict=True)))
    needed_indices = [
        list(map(image.objects.index, question.needed))
        for image, question in zip(itertools.cycle(images), questions)
    ]
    return {
        "backgrounds": np.array([image.background for image in images]),
        "objects": _pad_rows([image.objects for image in images], ("",) * len(SceneObject._fields)),
        "texts": np.array(
            [(question.text, question.answer, question.category) for question in questions], "S"
        ),
        "needed": _pad_rows(needed_indices, -1),
        "blobs": _pad_rows([question.blobs for question in questions], (0, 0, 0)),
        "observers": np.array([len(question.trials) for question in questions]),
        "trials": np.concatenate([question.trials for question in questions]),
        "fixations": quantise_fixations(np.concatenate([question.fixations for question in questions])),
    }


def _pad_rows(rows: Sequence[Sequence[object]], fill_value: object) -> np.ndarray:
    length = max(map(len, rows))
    return np.array([[*row, *[fill_value] * (length - len(row))] for row in rows])


def _unpack_items(arrays: dict[str, np.ndarray], split: str) -> Iterator[Item]:
    images = [
        Tabletop(
            background,
            tuple(
                SceneObject(colour, shape, int(radius), int(x), int(y), mark)
                for colour, shape, radius, x, y, mark in rows
                if colour
            ),
        )
        for background, rows in zip(arrays["backgrounds"].tolist(), arrays["objects"].tolist(), strict=True)
    ]
    boxes = [np.array([obj.box for obj in image.objects], float) for image in images]
    attributes = [[obj.attributes for obj in image.objects] for image in images]
    trials = _unpack_trials(arrays)
    records = zip(
        arrays["texts"].astype(str).tolist(),
        arrays["observers"].tolist(),
        arrays["needed"].tolist(),
        _render_guidance(arrays["blobs"]),
        strict=True,
    )
    for index, ((task, answer, category), trial_count, padded_needed, guidance) in enumerate(records):
        image_index = index % len(images)
        needed = [object_index for object_index in padded_needed if object_index >= 0]
        order = needed + [other for other in range(len(boxes[image_index])) if other not in needed]
        yield Item(
            f"{split}-{image_index:03}",
            images[image_index],
            FRAME,
            tuple(itertools.islice(trials, trial_count)),
            task=task,
            answer=answer,
            boxes=boxes[image_index][order],
            needed=np.arange(len(order)) < len(needed),
            guidance=guidance,
            attributes=tuple(attributes[image_index][object_index] for object_index in order),
            category=category,
        )


def _render_guidance(blobs: np.ndarray) -> Iterable[np.ndarray | None]:
    if not blobs.size:
        return [None] * len(blobs)
    return np.concatenate([render_attention(chunk) for chunk in np.array_split(blobs, 50)])


def _unpack_trials(arrays: dict[str, np.ndarray]) -> Iterator[Trial]:
    fixations = np.array(arrays["fixations"])
    observer_indices, outcomes, lengths = arrays["trials"].T
    return map(
        Trial,
        map(SUBJECTS.__getitem__, observer_indices.tolist()),
        (fixations[start:end] for start, end in itertools.pairwise([0, *lengths.cumsum().tolist()])),
        outcomes.astype(bool).tolist(),
        strict=True,
    )
