"""The two examples that train several scanpath runs."""

import json
import runpy
import sys

import pytest
from PIL import Image
from support import ROOT

from glimpse_gym.data.builtin import shapes_vqa


@pytest.fixture
def run_example(small_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(shapes_vqa, "SHAPES_VQA_SMALL", small_dataset)

    def run_example(name, *arguments):
        settings = [
            "steps=2",
            "scst_steps=1",
            "batch_size=2",
            "scst_batch_size=2",
            "channels=4",
            "hidden=2",
            "context=8",
        ]
        monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path), *arguments, "--set", *settings])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")

    return run_example


def get_weight_mtimes(output_directory):
    return {path: path.stat().st_mtime_ns for path in output_directory.glob("*/weights.safetensors")}


def test_ablation_trains_each_configuration_once(run_example, tmp_path):
    run_example("ablation.py", "--seeds", "1")
    report = (tmp_path / "ablation.md").read_text("utf-8")
    mtimes = get_weight_mtimes(tmp_path)
    assert "simulated observers" in report and "CDL added to TG+SCST" in report
    configs = [json.loads(path.read_text())["settings"] for path in tmp_path.glob("*-0/config.json")]
    assert len({(config["guidance"], config["scst"], config["cdl"]) for config in configs}) == 6
    run_example("ablation.py", "--seeds", "1")
    assert get_weight_mtimes(tmp_path) == mtimes
    assert (tmp_path / "ablation.md").read_text("utf-8") == report


def test_scst_tradeoff_writes_a_table_and_a_plot(run_example, tmp_path):
    run_example(
        "scst_tradeoff.py", "--dataset", "shapes-vqa-small", "--weights", "inf", "--temperatures", "0.5"
    )
    assert "SCST weight inf" in (tmp_path / "tradeoff.md").read_text("utf-8")
    assert Image.open(tmp_path / "tradeoff.png").width > 500
