"""DAQUAR: human-written questions about indoor photographs, with no gaze."""

import re
from pathlib import Path

from glimpse_gym.data import Dataset, GazeSet, Item, normalise_answer, select_split_names
from glimpse_gym.data.datasets.sources import locate_dataset
from glimpse_gym.data.readers import read_text
from glimpse_gym.errors import GlimpseError

IMAGE_SIZE = (560, 425)
PAIRS_FILE = "all_qa_pairs.txt"


def read_split(split: str, root: Path | None) -> GazeSet:
    """Read a split as the two image lists define it. `validation` is a tenth of the training images."""
    directory = locate_dataset(
        "DAQUAR",
        root,
        lambda path: (path / PAIRS_FILE).is_file(),
        f"Expected {PAIRS_FILE}, train_images_list.txt, test_images_list.txt and images/, from the directory "
        "dataset of https://github.com/tezansahu/VQA-With-Multimodal-Transformers.",
    )
    train, test = (
        set(read_text(directory / f"{name}_images_list.txt").split()) for name in ("train", "test")
    )
    validation = select_split_names("validation", train - test)
    selected_stems = {"train": train - test - validation, "validation": validation, "test": test}[split]
    files = {path.stem: path for path in sorted((directory / "images").glob("image*.*"))}
    lines = (
        (number, line)
        for number, line in enumerate(read_text(directory / PAIRS_FILE).splitlines(), 1)
        if line.strip()
    )
    items, answers = [], set()
    for number, question in lines:
        _, answer = next(lines, (0, ""))
        if not (match := re.search(r"\bimage\d+", question)) or not answer or re.search(r"\bimage\d", answer):
            raise GlimpseError(
                f"{directory / PAIRS_FILE}, line {number}: expected a question that names an image and then "
                f"its answer, got {question[:80]!r} and {answer[:80]!r}."
            )
        answers.add(answer := normalise_answer(answer))
        if match[0] in selected_stems:
            # Neither the image number nor the usual phrase "in the image12" is part of the question.
            text = re.sub(r"(?: in (?:the|this) image|(?<=image))\d+", "", question)
            image = files.get(match[0], directory / "images" / f"{match[0]}.png")
            items.append(Item(image.name, image, IMAGE_SIZE, (), re.sub(r"\s*\?\s*$", "?", text), answer))
    items.sort(key=lambda item: item.name)  # so that the questions about one image share a batch
    return GazeSet(tuple(items), tuple(sorted(answers)))


DAQUAR = Dataset(
    "daquar",
    read_split,
    defaults={"glimpses": 4},
    summary="12,468 questions about 1,449 indoor photographs, with no gaze",
    credit="M. Malinowski and M. Fritz, NIPS 2014. "
    "Photographs: N. Silberman, D. Hoiem, P. Kohli and R. Fergus, ECCV 2012",
    terms="For research, with credit",
)
