"""The aggregation of scanpath metrics over a gaze set, against published and reference values."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference_metrics as reference
from evaluation_support import make_gaze_set
from reference_metrics import FRAME, make_random_walk, skip_without_data

from glimpse_agents.cli import main
from glimpse_gym.data.dataset import Dataset
from glimpse_gym.data.datasets.air import AIR
from glimpse_gym.errors import GlimpseError
from glimpse_gym.evaluation import gaze
from glimpse_gym.evaluation.tables import PAPER_COLUMNS
from glimpse_gym.metrics import scanmatch


def run_score_command(capsys, *arguments):
    main(["score", "--json", "--dataset", *arguments])
    return json.loads(capsys.readouterr().out)["human"]


@skip_without_data("OSIE")
def test_osie_human_row_matches_the_paper(capsys):
    row = run_score_command(capsys, "osie")
    published = [0.3902, 0.3858, 0.9414, 0.6946, 0.9306, 0.8506, 0.6211, 7.4860, 5.0010, 0.8438, 0.9064]
    assert [round(row[name], 4) for name in PAPER_COLUMNS] == published
    assert row["pairs"] == 14_700


@skip_without_data("COCO-Search18")
def test_coco_search18_human_row_matches_the_reference(capsys):
    row = run_score_command(capsys, "coco-search18")
    expected = [0.4945, 0.4578, 0.9407, 0.7343, 0.9304, 0.9063, 0.6811, 2.4814, 1.2188, 0.9119, 0.9525]
    assert [round(row[name], 4) for name in PAPER_COLUMNS] == expected
    assert (row["pairs"], row["pairs_without_multimatch"]) == (29_304, 9_408)


@skip_without_data("COCO-Search18-rescaled")
def test_paper_protocol_reproduces_table_5(capsys):
    root = Path(os.environ["GLIMPSE_GYM_DATA"], "COCO-Search18-rescaled")
    row = run_score_command(capsys, "coco-search18", "--root", str(root), "--protocol", "paper")
    published = [0.5259, 0.4898, 0.9442, 0.7547, 0.9338, 0.9127, 0.6853, 2.1811, 0.3589, 0.9203, 0.9742]
    assert [round(row[name], 4) for name in PAPER_COLUMNS] == published


@skip_without_data("OSIE")
@skip_without_data("OSIE-predictions")
def test_published_predictions_require_their_frame_size(capsys):
    file = Path(os.environ["GLIMPSE_GYM_DATA"], "OSIE-predictions", "isp-senet.json")
    command = ["score", "--json", "--dataset", "osie", "--predictions", str(file)]
    main([*command, "--frame", "512x384"])
    result = json.loads(capsys.readouterr().out)
    assert [round(result["predicted"][name], 4) for name in list(PAPER_COLUMNS)[:2]] == [0.3715, 0.3650]
    assert result["settings"]["dataset"] == "osie"
    with pytest.raises(SystemExit):
        main(command)
    assert "512x384 frame" in capsys.readouterr().err


def test_air_protocol_excludes_short_pairs_and_takes_the_best_pair_per_item():
    rng = np.random.default_rng(0)
    group, sample = [make_random_walk(rng, n) for n in (4, 6, 5, 2)], make_random_walk(rng, 5)
    data, pairs = make_gaze_set(group), list(itertools.permutations(group[:3], 2))
    row = gaze.human_row(data, protocol=AIR.paper).means()
    assert row["scanmatch"] == pytest.approx(np.mean([reference.scanmatch(*pair) for pair in pairs]))
    assert row["stde_best"] == pytest.approx(max(reference.stde(*pair) for pair in pairs))
    model = gaze.score(data, [[sample, sample[:2]]], protocol=AIR.paper).means()
    assert model["sed_best"] == min(reference.sed(human, sample) for human in group[:3])


def test_data_sets_and_predictions_in_seconds_are_rejected():
    path = make_random_walk(np.random.default_rng(0), 6)
    seconds, brief = path / [1, 1, 1000], [[5, 5, 1]]
    with pytest.raises(GlimpseError, match="test split of mine: the durations look like seconds"):
        Dataset("mine", lambda *_: make_gaze_set([path, seconds])).load("test")
    with pytest.raises(GlimpseError, match="look like seconds"):
        gaze.score(make_gaze_set([path]), [[path, seconds, path]])
    assert len(Dataset("mine", lambda *_: make_gaze_set([brief, path, brief])).load("test")) == 1


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        pytest.param("interiors", [0.272, 0.207], marks=skip_without_data("Interiors")),
        pytest.param("taskvis", [0.264, 0.273], marks=skip_without_data("TaskVis")),
    ],
)
def test_other_data_sets_match_their_reference_scanmatch(capsys, name, expected):
    row = run_score_command(capsys, name, "--split", "all")
    assert [round(row[metric], 3) for metric in list(PAPER_COLUMNS)[:2]] == expected


def test_no_observer_is_scored_against_itself():
    row = gaze.human_row(make_gaze_set([[[5, 5, 200]] * 4, [[315, 235, 200]] * 4])).means()
    assert (row["scanmatch"], row["scanmatch_duration"], row["sed_best"]) == (0, 0, 4)


def test_pairs_are_pooled_and_best_uses_the_published_axis():
    rng = np.random.default_rng(0)
    groups = [[make_random_walk(rng, rng.integers(3, 9)) for _ in range(count)] for count in (5, 1, 2)]
    groups[0][0] = groups[0][0][:2]
    data, samples = (
        make_gaze_set(*groups),
        [[make_random_walk(rng, 4), make_random_walk(rng, 7)] for _ in groups],
    )
    humans, model = gaze.human_row(data), gaze.score(data, samples).means()

    pairs = [pair for group in groups for pair in itertools.permutations(group, 2)]
    assert humans.means()["scanmatch"] == pytest.approx(
        np.mean([reference.scanmatch(*pair) for pair in pairs])
    )
    assert humans["scanmatch"].counts[:, 0].tolist() == [20, 0, 2]
    assert humans["multimatch_vector"].counts[:, 0].tolist() == [12, 0, 2]
    best = [max(reference.stde(h, p) for p in g if p is not h) for g in groups[::2] for h in g]
    assert humans.means()["stde_best"] == pytest.approx(np.mean(best))

    items = list(zip(groups, samples, strict=True))
    assert model["sed"] == pytest.approx(
        np.mean([reference.sed(h, p) for g, s in items for h in g for p in s])
    )
    assert model["stde_best"] == pytest.approx(
        np.mean([max(reference.stde(h, p) for h in g) for g, s in items for p in s])
    )
    assert model["self_similarity"] == pytest.approx(
        np.mean([reference.scanmatch(*pair) for pair in samples])
    )
    assert model["length"] == 5.5


def test_outcome_selects_its_observers_and_their_items():
    near, far = [[5, 5, 200]] * 3, [[315, 235, 200]] * 3
    data = make_gaze_set([near, far], [near])
    tallies = gaze.score(data, [[far], [near * 5]], "incorrect")
    assert gaze.list_outcomes(data) == ("any", "correct", "incorrect")
    assert (
        tallies.means()["scanmatch"],
        tallies.means()["length"],
        tallies["sed"].counts[:, 0].tolist(),
    ) == (
        1,
        3,
        [1, 0],
    )


def test_empty_prediction_counts_with_the_worst_scores():
    path = make_random_walk(np.random.default_rng(0), 6)
    means = gaze.score(make_gaze_set([path]), [[path, np.zeros((0, 3))]]).means()
    assert [means[name] for name in ("scanmatch", "multimatch_vector", "stde", "sed")] == [0.5, 0.5, 0.5, 3]


def test_predictions_may_use_another_frame_size():
    path = make_random_walk(np.random.default_rng(0), 6)
    assert (
        gaze.score(make_gaze_set([path * [2, 4, 1]], size=(640, 960)), [[path]], size=FRAME).means()["stde"]
        == 1
    )


def make_random_groups(rng, counts):
    return [[make_random_walk(rng, rng.integers(2, 9)) for _ in range(count)] for count in counts]


def test_mmd_and_spreads_pool_over_the_split():
    rng = np.random.default_rng(0)
    humans, predicted = make_random_groups(rng, (3, 6, 2)), make_random_groups(rng, (4, 2, 5))
    means = gaze.score(make_gaze_set(*humans), predicted).means()

    def compute_mean_scanmatch(pairs_per_item):
        return np.mean([scanmatch(a, b, FRAME) for pairs in pairs_per_item for a, b in pairs])

    among_humans, among_predicted = (
        compute_mean_scanmatch(itertools.permutations(group, 2) for group in groups)
        for groups in (humans, predicted)
    )
    between = compute_mean_scanmatch(map(itertools.product, humans, predicted, strict=True))
    assert means["scanmatch_mmd"] == pytest.approx(among_humans + among_predicted - 2 * between)
    for name, get_values in (("length", lambda path: [len(path)]), ("duration", lambda path: path[:, 2])):
        predicted_std, human_std = (
            np.concatenate([get_values(path) for group in groups for path in group]).std()
            for groups in (predicted, humans)
        )
        assert means[f"{name}_spread"] == pytest.approx(predicted_std / human_std)


def test_mmd_is_zero_for_observers_and_large_for_a_collapsed_model():
    humans = make_random_groups(np.random.default_rng(1), (6, 6))
    data = make_gaze_set(*humans)
    row = gaze.human_row(data).means()
    assert (row["scanmatch_mmd"], row["length_spread"], row["duration_spread"]) == pytest.approx((0, 1, 1))
    assert gaze.score(data, [group[:1] * 5 for group in humans]).means()["scanmatch_mmd"] > 0.3


def test_one_sample_without_durations_leaves_mmd_and_duration_spread_undefined():
    humans = make_random_groups(np.random.default_rng(2), (4, 4))
    means = gaze.score(make_gaze_set(*humans), [[group[0] * (1, 1, 0)] for group in humans]).means()
    assert np.isnan([means["scanmatch_mmd"], means["duration_spread"]]).all()
    assert np.isfinite([means["length_spread"], means["nss"], means["auc"], means["cc"]]).all()


def test_score_command_never_imports_torch():
    code = "from glimpse_agents.cli import main; main(['score', '--dataset', 'shapes-free'])"
    code += "; import sys; sys.exit('torch' in sys.modules)"
    process = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True)
    assert "simulated" in process.stdout
