"""A user's file imports its own sibling modules, and leaves no trace in the import system."""

import sys

import pytest
from support import make_small_dataset

from glimpse_agents import compare, load_agent, train
from glimpse_agents.experiments.user_modules import load_scoped_reference
from glimpse_gym import evaluate

IMAGE = "GlimpseImage-v0"
ARGUMENTS = {"dataset": make_small_dataset(IMAGE, 4), "glimpses": 2}
POSITIONS = (220, 0)
TRAINER_SOURCE = """
from dataclasses import make_dataclass
import torch
import eager_sibling

class Trainer:
    def settings(self, preset, world):
        return make_dataclass("Settings", [])()

    def train(self, world, settings, run):
        import training_sibling
        run.finish({"position": torch.tensor(training_sibling.POSITION + eager_sibling.POSITION)})

    def load(self, run, device):
        def act(observation):
            import lazy_sibling
            return int(run.weights()["position"]) + lazy_sibling.POSITION * 2
        return act
"""


@pytest.fixture
def references(tmp_path):
    """Two trainers whose sibling modules have the same names. Their agents fixate `POSITIONS`."""
    for position in POSITIONS:
        directory = tmp_path / str(position)
        directory.mkdir()
        (directory / "trainer.py").write_text(TRAINER_SOURCE)
        for name in ("eager", "training", "lazy"):
            (directory / f"{name}_sibling.py").write_text(f"POSITION = {position // 4}")
    return [f"{tmp_path / str(position) / 'trainer.py'}:Trainer" for position in POSITIONS]


@pytest.fixture(scope="module")
def expected_returns():
    return [
        evaluate(lambda _, position=position: position, IMAGE, **ARGUMENTS)["return"]
        for position in POSITIONS
    ]


def test_compare_isolates_siblings_and_restores_the_import_system(references, expected_returns, tmp_path):
    search_path = sys.path.copy()
    comparison = compare(references, perceiver=None, **ARGUMENTS)
    assert [result["return"] for result in comparison.values()] == expected_returns
    assert sys.path == search_path
    assert not [name for name, module in sys.modules.copy().items() if str(tmp_path) in repr(module)]


def test_loaded_agent_can_import_its_siblings(references, expected_returns, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for index, reference in enumerate(references):
        run = train(reference, IMAGE, tmp_path / f"run-{index}", **ARGUMENTS)
        assert evaluate(load_agent(run.folder), IMAGE, **ARGUMENTS)["return"] == expected_returns[index]


def test_failing_file_restores_sys_path_and_a_shadowed_module(tmp_path, monkeypatch):
    (tmp_path / "shadowed.py").write_text("")
    (tmp_path / "failing.py").write_text("import sys, shadowed\nsys.path.append('extra')\n1 / 0")
    module = type(sys)("shadowed")
    module.__file__ = str(tmp_path / "other" / "shadowed.py")
    monkeypatch.setitem(sys.modules, "shadowed", module)
    search_path = sys.path.copy()
    with pytest.raises(ZeroDivisionError):
        load_scoped_reference(f"{tmp_path / 'failing.py'}:anything")
    assert sys.path == search_path and sys.modules["shadowed"] is module
