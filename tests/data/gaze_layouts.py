"""Writers of small files in the layouts of the published gaze data sets."""

import json

import numpy as np
from PIL import Image
from reference_metrics import make_random_walk
from scipy.io import savemat

from glimpse_agents.cli import main


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".json":
        path.write_text(json.dumps(content))
    elif path.suffix == ".mat":
        savemat(path, content)
    elif path.suffix in (".jpg", ".png"):
        Image.new("RGB", content, "grey").save(path)
    else:
        path.write_text(content, newline="\r\n")


def run_score(capsys, dataset, root, *options):
    main(["score", "--json", "--dataset", dataset, "--root", str(root), *options])
    return json.loads(capsys.readouterr().out)


def make_struct_array(records):
    return np.array([tuple(record.values()) for record in records], [(name, object) for name in records[0]])


def write_osie(root, names):
    subjects = make_struct_array(
        [
            {"fix_x": [10.5, 20], "fix_y": [30, 40], "fix_duration": [100, 200]},
            {"fix_x": [], "fix_y": [], "fix_duration": []},
            {"fix_x": 5, "fix_y": 6, "fix_duration": 70},
        ]
    )
    cells = np.empty(len(names), object)
    for index, name in enumerate(names):
        cells[index] = {"img": name, "subjects": subjects}
        (root / "stimuli").mkdir(parents=True, exist_ok=True)
        Image.new("L", (64, 48), 20 * index).save(root / "stimuli" / name)
    write_file(root / "eye" / "fixations.mat", {"fixations": cells})


def make_coco_records(scale=1.0):
    return [
        {
            **{"name": "000000000042.jpg", "subject": subject, "task": task, "correct": subject % 2},
            "bbox": [210 * scale, 105 * scale, 420 * scale, 210 * scale],
            "X": [840 * scale, 420 * scale, 1260 * scale],
            "Y": [525 * scale, 210 * scale, 840 * scale],
            "T": [200, 150, 300],
        }
        for task in ("stop sign", "car")
        for subject in (1, 2)
    ]


def write_coco(root, records, suffix="_split1", split="validation"):
    write_file(root / "fixations" / f"coco_search18_fixations_TP_{split}{suffix}.json", records)
    return root


OBJECTS = {"11": {"x": 10, "y": 20, "w": 30, "h": 40}, "12": {"x": 0, "y": 0, "w": 5, "h": 5}}


GQA = {
    f"00{n}": {
        "question": f"Is {n} odd?",
        "answer": "yes" if n % 2 else "no",
        "imageId": f"{n // 2}",
        "annotations": {"question": {"2:4": "11"}, "answer": {}},
    }
    for n in range(10)
}


def write_air(root, gqa=GQA, graphs=True):
    """Write the same trials in both layouts. Subject BB's trials are empty, and DD's are incorrect."""
    rng, records_by_split = np.random.default_rng(0), {"train": [], "validation": [], "test": []}
    answers = {
        "accuracy": dict.fromkeys(gqa, 0.5),
        **{subject: {} for subject in ("AA", "BB", "CC", "DD")},
        "EE": dict.fromkeys(gqa, np.nan),
    }
    order = np.random.RandomState(0).permutation(list(gqa)).tolist()
    graph = {"width": 500, "height": 375, "objects": OBJECTS}
    for key, record in gqa.items():
        split = {8: "validation", 9: "test"}.get(order.index(key), "train")
        for subject, response in (
            ("AA", record["answer"]),
            ("BB", "no"),
            ("CC", record["answer"]),
            ("DD", "faild"),
        ):
            path = make_random_walk(rng, 0 if subject == "BB" else 4, (300, 300))
            times = np.stack([path[:, 2].cumsum() - path[:, 2], path[:, 2].cumsum()], 1).astype(np.uint16)
            content = (
                {"xy": path[:, :2], "t": times} if len(path) else dict.fromkeys(("xy", "t"), np.zeros((0, 0)))
            )
            write_file(root / "raw/air-fixations/fix" / key / f"{subject}.mat", content)
            answers[subject][key] = response
            columns = dict(
                zip(("X", "Y", "T_start", "T_end"), [*path.T[:2].tolist(), *times.T.tolist()], strict=True)
            )
            names = {"question_id": key, "image_id": f"{record['imageId']}.jpg", "subject": subject}
            records_by_split[split].append(record | graph | columns | names | {"subject_answer": response})
    write_file(root / "raw/air-fixations/consolidated_answers.json", answers)
    write_file(root / "raw/questions/val_balanced_questions.json", gqa)
    if graphs:
        write_file(root / "raw/val_sceneGraphs.json", {record["imageId"]: graph for record in gqa.values()})
    for split, records in records_by_split.items():
        write_file(root / f"prepared/fixations/AiR_fixations_{split}.json", records)
    return root / "raw", root / "prepared"


def write_taskvis(root):
    write_file(root / "images.txt", "imageID\tfilename\n1\tchart.png\n")
    write_file(root / "images/chart.png", (100, 60))
    write_file(root / "tasks.txt", 'imageID\ttask\tquestion\n1\tA\t"How" many?\n1\tB\tWhich?\n')
    write_file(root / "tasktypes.txt", "user\t1\nP01\tA\nP02\tA\nP03\tA\n")
    write_file(root / "answers.txt", "user\t1\nP01\t0\nP02\t1\nP03\t1\n")
    write_file(
        root / "labels/chart", "1, a_ value, 5, 6\n1, a_ value, 20, 2\n1, a_ value, 9, 30\n2, b_vaue, 1, 1\n"
    )
    write_file(
        root / "fixations/rec_p01_fix_1.tsv",
        "header\n12\t1\t35\t32\n145\t2\t\t\n511\t4\t22\t40\nDuration\t900\n",
    )
    write_file(root / "fixations/rec_p02_fix_1.tsv", "header\nDuration\t900\n")
    return root


def write_interiors(root):
    common_fields = {
        "image_name": "room.jpg",
        "target_name": "mug.jpg",
        "target_rect": [1, 2, 73, 74],
        "image_size": [768, 1024],
    }
    trials = [
        (1, np.uint16([5, 1024]), np.uint16([6, 768]), np.uint16([700, 200]), 1),
        (2, 7, 8, 90, 0),
        (3, [], [], [], 0),
    ]
    records = [
        common_fields | dict(zip(("subj", "x", "y", "dur", "target_found"), trial, strict=True))
        for trial in trials
    ]
    write_file(root / "info_all_subj.mat", {"info_per_subj_final": make_struct_array(records)})
    return root
