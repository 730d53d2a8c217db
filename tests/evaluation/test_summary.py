import pytest
from report_support import make_record, make_sweep_record

from glimpse_gym.evaluation.caption import format_caption
from glimpse_gym.evaluation.summary import build_summary_table, find_task_metric

CURVE = [0.1, 0.5, 0.9]
POLICIES = {
    "coverage": {"error": [0.5, 0.4, 0.3], "accuracy": CURVE},
    "mine": {"error": [0.5, 0.42, 0.28], "accuracy": [0.1, 0.5249, 0.905]},
    "worse": {"error": [0.5, 0.6, 0.7], "accuracy": [0.1, 0.2, 0.3]},
}


def read_cells(table):
    rows = [row for group in table.groups for row in group]
    return {label: dict(zip(table.header[1:], cells, strict=True)) for label, *cells in rows}


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ({"error": CURVE, "scanmatch": 0.3, "evidence_seen": CURVE, "accuracy": CURVE}, "accuracy % @2"),
        ({"evidence_seen": CURVE, "scanmatch": 0.3, "target_found": CURVE}, "found % @2"),
        ({"error": CURVE, "accuracy": CURVE, "miou": CURVE}, "miou % @2"),
        ({"error": CURVE, "scanmatch": 0.3}, "SM"),
        ({"custom": CURVE, "error": CURVE}, "error @2"),
        ({"pixel_share": CURVE}, "return"),
    ],
)
def test_first_column_is_the_task_metric(metrics, expected):
    assert build_summary_table(make_record({"mine": metrics})).header[1] == expected


def test_star_follows_the_paired_interval_and_the_direction_of_the_metric():
    cells = read_cells(build_summary_table(make_record(POLICIES)))
    # 52 and 50 have overlapping intervals, but their paired difference is 2.5 ± 1.
    assert list(cells["mine"].values()) == ["52*", "90", ".42", ".28*", ".50"]
    assert not any("*" in cell for name in ("coverage", "worse") for cell in cells[name].values())
    assert cells["±"]["accuracy % @3"] == "3"


def test_renamed_baseline_is_still_the_reference():
    record = make_record({"Sweep": POLICIES["coverage"], "mine": POLICIES["mine"]}, baseline="Sweep")
    record["provenance"]["Sweep"]["builtin"] = "coverage"
    assert read_cells(build_summary_table(record))["mine"]["accuracy % @2"] == "52*"
    assert "* is better than Sweep" in format_caption(record)


def test_no_star_without_the_baseline_or_an_interval():
    record = make_record(POLICIES, baseline="worse")
    assert "*" not in str(build_summary_table(record)) + format_caption(record)
    record = make_record(POLICIES)
    record["differences"]["coverage"]["mine"]["accuracy"]["interval"] = [[None, None]] * 3
    assert read_cells(build_summary_table(record))["mine"]["accuracy % @2"] == "52"


def test_privileged_policy_is_separate_and_caption_names_inputs_and_answer_rule():
    record = make_record({"oracle": POLICIES["mine"], **POLICIES}, answer_rule="anls")
    record["provenance"]["oracle"] |= {"privileged": True, "extra_inputs": ["the boxes", "the question"]}
    labels = [[row[0] for row in group] for group in build_summary_table(record).groups]
    assert labels == [list(POLICIES), ["oracle (privileged)"], ["±"]]
    caption = format_caption(record)
    assert "oracle was given the boxes and the question." in caption
    assert "Answers are scored by ANLS" in caption


def test_sweep_has_one_column_per_value_with_its_final_metric():
    cells = read_cells(build_summary_table(make_sweep_record()))
    assert cells["coverage"] == {"glimpses 4": "80", "glimpses 2": "40"}
    assert cells["mine"] == {"glimpses 4": "85*", "glimpses 2": "40"}


def test_sweep_caption_says_whether_one_perceiver_scored_every_value():
    assert "One perceiver scored every value of glimpses." in format_caption(make_sweep_record())
    caption = format_caption(make_sweep_record("scales", evaluators=(0, 1), reason="It reads one sensor."))
    assert "every value of scales (It reads one sensor). Each of these had its own: 4; 2." in caption


def test_evidence_that_no_policy_sees_yields_to_scanmatch():
    policies = {name: {"evidence_seen": [0.0, 0.0], "scanmatch": 0.2} for name in ("random", "mine")}
    assert find_task_metric({"policies": policies}) == "scanmatch"
    policies["mine"]["evidence_seen"] = [0.0, 0.1]
    assert find_task_metric({"policies": policies}) == "evidence_seen"
