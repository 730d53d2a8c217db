"""An object's hash follows its source and state, and nothing else."""

import runpy

import pytest
import torch

from glimpse_agents.training.identity import compute_object_hash
from glimpse_gym.migrations import is_hash, is_unverifiable

SOURCE = '''
import abc, enum, functools, os.path
from dataclasses import dataclass, field
from typing import NamedTuple

OFFSET = 10
step = "shadowed by a parameter"

class Mode(enum.Enum):
    FAST = 11

class Point(NamedTuple):
    x: int = 12

@dataclass(slots=True)
class Options:
    gain: float = 13
    sizes: list = field(default_factory=lambda: [14])

@functools.cache
def get_bonus(count=15):
    from math import floor
    return floor(count) + OFFSET

first, second = lambda: 16, lambda: 17

class Base(abc.ABC):
    @staticmethod
    def get_scale():
        return 18

class Component(Base):
    """A docstring."""

    def __init__(self):
        self.weight = 19

    @property
    def bias(self) -> int:
        return 20

    def __call__(self, step: int):
        """Another docstring."""
        values = [Mode.FAST, Point(), Options(), get_bonus(), second(), os.path.join(f"{step!r:>21}")]
        return step, values

component = Component()
'''


def load_component(path, source=SOURCE):
    path.write_text(source)
    return runpy.run_path(str(path))["component"]


def test_hash_is_pinned(tmp_path):
    """Stored runs contain these hashes, so no Python version or refactoring may change them."""
    assert compute_object_hash(load_component(tmp_path / "component.py")) == "72b5ddb76c620326edce"


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        *((str(number), "99", False) for number in range(10, 22) if number != 16),
        ("second(),", "first(),", False),
        ("16", "99", True),
        ("shadowed", "unused", True),
        ("docstring", "description", True),
        ("step: int", "step: float", True),
        ("return step, values", "# a comment\n        return (\n step,\n values,\n)", True),
        ("import abc", "\n\nUNUSED = 1\nimport abc", True),
    ],
)
def test_hash_changes_only_with_referenced_code(tmp_path, old, new, is_same):
    original = compute_object_hash(load_component(tmp_path / "original.py"))
    edited = compute_object_hash(load_component(tmp_path / "edited.py", SOURCE.replace(old, new)))
    assert is_hash(edited)
    assert (edited == original) == is_same


WRAPPER_SOURCE = """
class Wrapper:
    def __init__(self, function, gain):
        functools.update_wrapper(self, function)
        self.gain = gain
    def __call__(self):
        return self.gain + {}
component = Wrapper(abs, {})
"""
TEMPLATES = {
    "partial": "component = functools.partial(round, ndigits={})",
    "partialmethod": "class component:\n  method = functools.partialmethod(round, {})",
    "wrapper's code": WRAPPER_SOURCE.format("{}", 0),
    "wrapper's state": WRAPPER_SOURCE.format(0, "{}"),
    "sunder attribute": "class component:\n  _lambda_ = {}",
    "dunder attribute": "class component:\n  __gain__ = {}",
    "dunder property": "class component:\n  @property\n  def __gain__(self): return {}",
    "metaclass": "class Meta(type):\n  gain = {}\nclass component(metaclass=Meta): pass",
    "match pattern": "def component(value):\n  match value:\n    case {}: return 1",
    "global in a comprehension": "k = {}\ndef component(a): return [k for k in a], [k for _ in a]",
    "global in a class body": "k = {}\ndef component():\n  class Inner:\n    k = k",
}


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_hash_follows_indirect_code_and_state(tmp_path, template):
    hashes = [
        compute_object_hash(
            load_component(tmp_path / f"{index}.py", "import functools\n" + template.format(value))
        )
        for index, value in enumerate((False, False, None))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    "statement", ["import middle", "from package import constants", "from .. import constants"]
)
def test_hash_follows_indirect_and_package_imports_in_a_function_body(tmp_path, statement):
    directory = tmp_path / "package" / "rewards"
    directory.mkdir(parents=True)
    for package in (directory, directory.parent):
        (package / "__init__.py").touch()
    (directory / "middle.py").write_text("import package.constants")
    component = load_component(directory / "component.py", f"def component():\n  {statement}")
    hashes = []
    for gain in (1, 1, 2):
        (directory.parent / "constants.py").write_text(f"GAIN = {gain}")
        hashes.append(compute_object_hash(component))
    assert hashes[0] == hashes[1] != hashes[2]


def test_hash_follows_closures_parameters_and_weights():
    def make_reward(weight):
        return lambda state, observation: weight * state.step

    network = torch.nn.Linear(2, 2)
    original = compute_object_hash(make_reward(network))
    assert original == compute_object_hash(make_reward(network))
    assert compute_object_hash(make_reward(1)) != compute_object_hash(make_reward(2))
    network.bias.data += 1
    assert original != compute_object_hash(make_reward(network))


def test_hash_follows_pydantic_defaults(tmp_path):
    source = "import pydantic\nclass Options(pydantic.BaseModel):\n    gain: int = {}\ncomponent = Options"
    hashes = [
        compute_object_hash(load_component(tmp_path / f"{index}.py", source.format(gain)))
        for index, gain in enumerate((1, 1, 2))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_code_without_source_equals_no_hash():
    namespace = {}
    exec(SOURCE, namespace)
    hashes = {compute_object_hash(namespace["component"]) for _ in range(2)}
    assert len(hashes) == 2 and all(map(is_unverifiable, hashes))


def test_file_edited_after_import_is_not_taken_for_the_running_code(tmp_path):
    component = load_component(tmp_path / "component.py")
    (tmp_path / "component.py").write_text(SOURCE.replace("return 20", "return -20"))
    assert is_unverifiable(compute_object_hash(component))
