"""AiR-D: gaze while answering GQA questions, from the raw release or as prepared by Chen et al. (2021)."""

import json
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from glimpse_gym.data import (
    CUSTOM_SPLITS,
    SPLITS,
    Dataset,
    GazeSet,
    Item,
    ScoringProtocol,
    Trial,
    build_scanpath,
    load_or_build,
    parse_numbers,
    require_files,
)
from glimpse_gym.data.datasets.sources import build_gaze_set, locate_dataset
from glimpse_gym.data.readers import (
    get_fields,
    label_records,
    list_files,
    parse_size_fields,
    read_image_size,
    read_json,
    read_mat,
    require_object,
)
from glimpse_gym.errors import GlimpseError
from glimpse_gym.progress import console, track_progress

ANSWERS_FILE = "consolidated_answers.json"
QUESTIONS_FILE = "val_balanced_questions.json"
SCENE_GRAPHS_FILE = "val_sceneGraphs.json"
INSTRUCTIONS = (
    "Expected either fixations/AiR_fixations_{train,validation,test}.json from "
    "https://github.com/chenxy99/Scanpaths, or air-fixations/ from https://github.com/szzexpoi/AiR with "
    f"GQA's {QUESTIONS_FILE} and, for boxes, {SCENE_GRAPHS_FILE}. Put the images in stimuli/, and the "
    "machine attention maps in attention_reasoning/."
)


@dataclass
class Question:
    """A question of either release, with JSON-serialisable fields. The cache relies on their order."""

    id: str
    split: str
    image: str
    text: str
    answer: str
    size: list[int] | None = None
    boxes: list[list[float]] = field(default_factory=list)
    is_task_object: list[bool] = field(default_factory=list)
    trials: list[tuple[str, list[list[float]], bool | None]] = field(default_factory=list)
    trial_errors: list[str] = field(default_factory=list)

    def add_trial(self, subject: str, response: object, scanpath: np.ndarray) -> None:
        is_correct = str(response) == self.answer and self.answer != "faild"  # the release's spelling
        is_unknown = str(response).lower() in ("nan", "none")
        self.trials.append((subject, scanpath.tolist(), None if is_unknown else is_correct))


def read_split(split: str, root: Path | None) -> GazeSet:
    """Read one item per question. The published split is by question, so an image can be in two splits."""
    directory = locate_dataset(
        "AiR",
        root,
        lambda path: _find_prepared_files(path) or _find_path([path], ANSWERS_FILE, max_depth=1),
        INSTRUCTIONS,
    )
    search_directories = [directory, directory.parent / "GQA"]
    all_questions = _load_questions(search_directories, split)
    questions = [question for question in all_questions if split in ("all", question.split)]
    for message in (message for question in questions for message in question.trial_errors):
        console.print(f"Skipped a trial: {message}", soft_wrap=True)

    image_directory = (
        _find_path(search_directories, "stimuli")
        or _find_path(search_directories, "images")
        or directory / "stimuli"
    )
    require_files(
        [image_directory / question.image for question in questions if question.size is None], "images"
    )
    guidance_directory = _find_path([directory], "attention_reasoning")
    items = []
    for question in sorted(questions, key=lambda question: question.id):
        width, height = question.size or read_image_size(image_directory / question.image)
        items.append(
            Item(
                question.image,
                image_directory / question.image,
                (width, height),
                tuple(
                    Trial(subject, np.array(points), correct) for subject, points, correct in question.trials
                ),
                question.text,
                question.answer,
                boxes=np.array(question.boxes).reshape(-1, 4),
                needed=np.array(question.is_task_object, bool),
                guidance=guidance_directory / f"{question.id}.npy" if guidance_directory else None,
            )
        )
    return build_gaze_set(items, tuple(sorted({question.answer for question in all_questions})))


def _load_questions(search_directories: list[Path], split: str) -> list[Question]:
    """Return the questions of all splits. They are cached, since the sources take hundreds of megabytes."""
    directory, gqa_directory = search_directories
    if prepared_files := _find_prepared_files(directory):
        if missing := [name for name in SPLITS if name not in prepared_files and split in (name, "all")]:
            raise GlimpseError(f"AiR in {directory} has no AiR_fixations_{missing[0]}.json. {INSTRUCTIONS}")
        sources = list(prepared_files.values())
        parse_release = partial(_parse_prepared_release, prepared_files)
    else:
        answers_file, gqa_file, graphs_file = (
            _find_path(search_directories, name) for name in (ANSWERS_FILE, QUESTIONS_FILE, SCENE_GRAPHS_FILE)
        )
        if not (answers_file and gqa_file):
            raise GlimpseError(
                f"The raw release of AiR needs GQA's {QUESTIONS_FILE} in {directory} or {gqa_directory}."
            )
        trial_files = list_files(answers_file.parent / "fix", [".mat"])
        sources = list(filter(None, [answers_file, gqa_file, graphs_file, *trial_files]))
        parse_release = partial(_parse_raw_release, answers_file, gqa_file, graphs_file, trial_files)
    arrays = load_or_build(
        "air",
        lambda _: {"json": np.frombuffer(json.dumps(parse_release(), default=vars).encode(), np.uint8)},
        sources=sources,
    )
    return [Question(*record.values()) for record in json.loads(arrays["json"].tobytes())]


def _find_prepared_files(directory: Path) -> dict[str, Path]:
    return {
        split: file
        for split in SPLITS
        if (file := _find_path([directory], f"AiR_fixations_{split}.json", max_depth=1))
    }


def _find_path(directories: list[Path], name: str, max_depth: int = 2) -> Path | None:
    patterns = ["*/" * depth + name for depth in range(max_depth + 1)]
    return next(
        (
            path
            for directory in directories
            for pattern in patterns
            for path in sorted(directory.glob(pattern))
        ),
        None,
    )


def _parse_prepared_release(files: dict[str, Path]) -> list[Question]:
    questions: dict[tuple[str, str], Question] = {}
    for split, file in files.items():
        for context, record in label_records(read_json(file, list), file):
            question_id, image, subject = map(
                str, get_fields(record, context, "question_id", "image_id", "subject")
            )
            context += f" (question {question_id}, subject {subject})"
            if (split, question_id) not in questions:
                questions[split, question_id] = _parse_question(
                    question_id, split, image, record, record, context
                )
            x, y, starts, ends = get_fields(record, context, "X", "Y", "T_start", "T_end")
            try:
                questions[split, question_id].add_trial(
                    subject, record.get("subject_answer"), _build_scanpath(x, y, starts, ends, context)
                )
            except GlimpseError as error:
                questions[split, question_id].trial_errors.append(str(error))
    # The few invalid trials of the raw release may have been carried over. More indicate corrupt files.
    errors = [message for question in questions.values() for message in question.trial_errors]
    if 1000 * len(errors) > sum(len(question.trials) for question in questions.values()):
        raise GlimpseError(errors[0])
    return list(questions.values())


def _parse_raw_release(
    answers_file: Path, gqa_file: Path, graphs_file: Path | None, trial_files: list[Path]
) -> list[Question]:
    answers, gqa = read_json(answers_file, dict), read_json(gqa_file, dict)
    graphs = read_json(graphs_file, dict) if graphs_file else {}
    question_ids = list(require_object(answers.get("accuracy"), f"{answers_file}: accuracy"))
    np.random.RandomState(0).shuffle(question_ids)  # reproduces the published split

    questions = {}
    for rank, question_id in enumerate(question_ids):
        if question_id not in gqa:
            raise GlimpseError(f"{gqa_file} has no question {question_id}, which {answers_file.name} lists.")
        context = f"{gqa_file}, question {question_id}"
        image_id = str(get_fields(gqa[question_id], context, "imageId")[0])
        split = SPLITS[sum(rank >= int(boundary * len(question_ids)) for boundary in (0.8, 0.9))]
        questions[question_id] = _parse_question(
            question_id, split, f"{image_id}.jpg", gqa[question_id], graphs.get(image_id), context
        )
    for file in track_progress(
        [file for file in trial_files if file.parent.name in questions], "Reading AiR"
    ):
        question = questions[file.parent.name]
        xy, times = read_mat(file, "xy", "t")
        responses = require_object(answers.get(file.stem, {}), f"{answers_file}: {file.stem}")
        try:
            (x, y), (starts, ends) = _split_columns(xy, file), _split_columns(times, file)
            question.add_trial(
                file.stem, responses.get(question.id), _build_scanpath(x, y, starts, ends, str(file))
            )
        except GlimpseError as error:  # the release has a few invalid trials, which users cannot repair
            question.trial_errors.append(str(error))
    return list(questions.values())


def _parse_question(
    question_id: str, split: str, image: str, record: Any, graph: Any, context: str
) -> Question:
    """Parse a GQA record and its scene graph. Task objects are those that the question or answer mentions."""
    text, answer = map(str, get_fields(record, context, "question", "answer"))
    question = Question(question_id, split, image, text, answer)
    if graph is None:
        return question
    question.size = list(parse_size_fields(graph, context, "width", "height"))
    mentioned_ids = {
        object_id
        for annotation in require_object(record.get("annotations", {}), f"{context}: annotations").values()
        for object_ids in require_object(annotation, context).values()
        for object_id in str(object_ids).split(",")
    }
    for object_id, node in require_object(graph.get("objects", {}), f"{context}: objects").items():
        object_context = f"{context}: object {object_id}"
        x, y, width, height = parse_numbers(
            get_fields(node, object_context, "x", "y", "w", "h"), 4, object_context
        ).tolist()
        question.boxes.append([x, y, x + width, y + height])
        question.is_task_object.append(object_id in mentioned_ids)
    return question


def _split_columns(values: np.ndarray, file: Path) -> np.ndarray:
    if values.size and (values.ndim != 2 or values.shape[1] != 2):
        raise GlimpseError(f"{file}: expected an array of shape (fixations, 2), got {values.shape}.")
    return values.reshape(-1, 2).T


def _build_scanpath(x: Any, y: Any, starts: Any, ends: Any, context: str) -> np.ndarray:
    try:
        starts, ends = np.array([starts, ends], np.float64)  # unsigned times would underflow
    except TypeError, ValueError, OverflowError:
        raise GlimpseError(f"{context}: the start and end times must be numbers, and equally many.") from None
    return build_scanpath(x, y, ends - starts, context)


AIR = Dataset(
    "air",
    read_split,
    CUSTOM_SPLITS,
    defaults={"glimpses": 16, "guidance": "auto"},
    summary="1,422 questions about photographs, each answered by 10 people",
    credit="S. Chen, M. Jiang, J. Yang and Q. Zhao, ECCV 2020; GQA: D. Hudson and C. Manning, CVPR 2019",
    terms="AiR's repository is MIT and asks for a citation; GQA and its images have their own terms",
    paper=ScoringProtocol(best_per_item=True, needs_multimatch=True),
)
