"""The manual matches the code."""

import pkgutil
import re
import runpy
import shlex
from functools import partial

import pytest
from support import IDS, ROOT

import glimpse_agents
import glimpse_gym
from glimpse_agents.cli import main

DOCS = ROOT / "docs"


@pytest.mark.parametrize("env_id", IDS)
def test_environment_page_is_up_to_date(env_id):
    generator = runpy.run_path(str(DOCS / "generate.py"))
    page = (DOCS / "environments" / f"{generator['get_file_stem'](env_id)}.md").read_text("utf-8")
    assert page == generator["format_page"](env_id), "run python docs/generate.py"


@pytest.mark.parametrize(
    "page", ["environments.md", "custom-components.md", "custom-trainer.md", "multi-agent.md"]
)
def test_code_blocks_run(page, monkeypatch):
    # A sample of the scenes runs the same code as the whole split.
    monkeypatch.setattr(glimpse_gym, "evaluate", partial(glimpse_gym.evaluate, scenes=20))
    monkeypatch.setattr(glimpse_agents, "compare", partial(glimpse_agents.compare, scenes=20, repeats=2))
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    namespace = {}
    for block in blocks:
        exec(block, namespace)


def test_paper_page_goes_from_an_agent_to_figures_and_a_table(tmp_path, monkeypatch):
    page = (DOCS / "paper.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    agent_code, plot_code = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "agent.py").write_text(agent_code)
    commands = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).replace("\\\n", "").splitlines()
    assert 0 < len(commands) <= 5
    for program, *arguments in map(shlex.split, commands):
        assert program == "glimpse-gym"
        main(arguments)
    exec(plot_code, {})
    paths = set(re.findall(r"runs/[\w/]+\.\w+", page))
    assert {path.rpartition(".")[2] for path in paths} >= {"pdf", "tex", "gif"}
    assert [path for path in paths if not (tmp_path / path).is_file()] == []
    table = (tmp_path / "runs/search/results.tex").read_text("utf-8")
    assert re.search(r"^Colourful & .*\\rlap", table, re.MULTILINE), "the agent beats coverage"
    assert rf"\label{{{re.findall(r'ref{(.*?)}', page)[0]}}}" in table


def test_dotted_names_resolve():
    text = "\n".join(path.read_text("utf-8") for path in DOCS.glob("*.md"))
    names = set(re.findall(r"\bglimpse_(?:gym|agents)(?:\.\w+)+", text))
    assert names
    for name in sorted(names):
        pkgutil.resolve_name(name)
