"""The import graph is acyclic and layered, including imports inside functions."""

import ast
import graphlib
from functools import cache

import pytest
from support import ROOT


@cache
def list_imports():
    """Map each module of the two packages to the project modules that it imports."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for package in (ROOT / "glimpse_gym", ROOT / "agents" / "glimpse_agents")
        for path in package.rglob("*.py")
    }
    graph = {}
    for module, path in files.items():
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
        imported = [(f"{node.module}.{alias.name}", node.module) for node in nodes for alias in node.names]
        graph[module] = {name if name in files else parent for name, parent in imported} & set(files)
    return graph


def test_no_modules_import_each_other():
    assert len(list(graphlib.TopologicalSorter(list_imports()).static_order())) > 100


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("glimpse_gym.backend", ("glimpse_gym.sensors", "glimpse_gym.core")),
        ("glimpse_gym.core", ("glimpse_gym.rewards", "glimpse_gym.envs")),
        ("glimpse_gym.rewards", ("glimpse_gym.envs", "glimpse_gym.evaluation")),
        ("glimpse_gym", ("glimpse_agents",)),
    ],
)
def test_package_imports_no_higher_layer(package, forbidden):
    imported = {
        name for module, names in list_imports().items() if module.startswith(package) for name in names
    }
    assert imported
    assert not [name for name in imported if name.startswith(forbidden)]
