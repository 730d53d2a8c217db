"""Interiors: search for a target patch in greyscale indoor scenes."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from glimpse_gym.data import (
    CUSTOM_SPLITS,
    Dataset,
    GazeSet,
    Item,
    Trial,
    build_scanpath,
    parse_numbers,
    select_split_names,
)
from glimpse_gym.data.datasets.sources import build_gaze_set, locate_dataset
from glimpse_gym.data.readers import read_mat, read_struct_records, read_text_field

FIELDS = ("subj", "image_name", "target_name", "x", "y", "dur", "target_rect", "image_size", "target_found")


def read_split(split: str, root: Path | None) -> GazeSet:
    """Read one item per image and target.

    A trial is correct if gaze reached the target within the saccade limit.
    """
    directory = locate_dataset(
        "Interiors",
        root,
        lambda path: (path / "info_all_subj.mat").is_file(),
        "Expected info_all_subj.mat, images/ and templates/, from MatlabCode/data_new/new_matrix and "
        "MatlabCode/data_images of https://github.com/NeuroLIAA/sibs.",
    )
    source = directory / "info_all_subj.mat"
    records = defaultdict(list)
    for record in read_struct_records(read_mat(source, "info_per_subj_final")[0], source, *FIELDS):
        records[read_text_field(record["image_name"]), read_text_field(record["target_name"])].append(record)
    selected_names = select_split_names(split, (name for name, _ in records))

    items = []
    for name, target in sorted((name, target) for name, target in records if name in selected_names):
        trials = []
        for record in records[name, target]:
            context = f"{source}: {name}, subject {read_text_field(record['subj'])}"
            scanpath = build_scanpath(record["x"], record["y"], record["dur"], context)
            is_correct = bool(parse_numbers(record["target_found"], 1, f"{context}: target_found")[0])
            trials.append(Trial(read_text_field(record["subj"]), scanpath, is_correct))
        height, width = map(int, parse_numbers(record["image_size"], 2, f"{context}: image_size"))
        items.append(
            Item(
                name,
                directory / "images" / name,
                (width, height),
                tuple(trials),
                target,
                target=directory / "templates" / target,
                boxes=parse_numbers(record["target_rect"], 4, f"{context}: target_rect")[None],
                needed=np.ones(1, bool),
            )
        )
    return build_gaze_set(items)


INTERIORS = Dataset(
    "interiors",
    read_split,
    CUSTOM_SPLITS,
    defaults={"glimpses": 16},
    summary="134 greyscale rooms, each searched for a target patch by up to 57 people",
    credit="G. Bujia, M. Sclar, S. Vita, G. Solovey and J. E. Kamienkowski, Front. Syst. Neurosci. 16, 2022",
    terms="MIT; the photographs' own rights are not stated",
)
