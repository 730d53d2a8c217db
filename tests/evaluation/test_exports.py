"""Results survive saving and loading, and every export format escapes users' text."""

import csv
import io
import json

import numpy as np
import pytest
from evaluation_support import MARKUP_NAMES, SMALL_IMAGES, HtmlPage
from markdown import markdown
from report_support import make_sweep_record
from support import MeanImage

from glimpse_agents import compare
from glimpse_gym import Comparison, GlimpseError


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports") / "résultats ici"
    directory.mkdir()
    policies = dict.fromkeys([*MARKUP_NAMES, "\x1b[2Jwipe"], "random") | {"coverage": "coverage"}
    compare(policies, perceiver=MeanImage, dataset=SMALL_IMAGES, glimpses=3).save(directory)
    return directory


def test_terminal_output_escapes_names(output_directory):
    text = str(Comparison.load(output_directory))
    assert all(name in text for name in MARKUP_NAMES)
    assert "\x1b" not in text


def test_terminal_shows_the_summary_and_notebook_shows_all_tables(output_directory):
    comparison = Comparison.load(output_directory)
    assert str(comparison).count("policy") == 1
    page = HtmlPage(comparison._repr_html_())
    assert set(MARKUP_NAMES) <= set(page.texts) and "script" not in page.tags
    assert page.texts.count("policy") == 1 + len(comparison.tables())


def test_markdown_latex_and_csv_escape_names(output_directory):
    html = markdown((output_directory / "results.md").read_text("utf-8"), extensions=["tables"])
    assert set(MARKUP_NAMES) <= set(HtmlPage(html).texts)
    latex = (output_directory / "results.tex").read_text("utf-8")
    assert r"\$\textbackslash{}nope\{\$ 5\% a\_b \& \#1 \textasciitilde{}\textasciicircum{} &" in latex
    rows = csv.DictReader(io.StringIO((output_directory / "results.csv").read_text("utf-8")))
    assert {"'=1+1", *MARKUP_NAMES[:3]} <= {row["policy"] for row in rows}


def test_frame_has_every_value_with_its_interval(output_directory):
    comparison = Comparison.load(output_directory / "results.json")
    frame = comparison.to_frame().set_index(["policy", "metric"]).sort_index()
    errors = frame.loc[("=1+1", "error")]
    assert errors["value"].tolist() == comparison["=1+1"]["error"]
    assert errors[["low", "high"]].to_numpy().tolist() == comparison["=1+1"].intervals["error"]
    assert len(frame) == 7 * (2 * 3 + 2)


def test_markdown_starts_with_the_summary_and_frame_has_every_swept_value():
    comparison = Comparison(make_sweep_record())
    assert comparison.to_markdown().splitlines()[5] == r"| mine | 85\* | 40 |"
    final = comparison.to_frame().query("metric == 'accuracy' and glimpse == glimpses and policy == 'mine'")
    np.testing.assert_allclose(final[["glimpses", "value"]], [[4, 0.85], [2, 0.4]])


def test_newer_results_format_is_rejected(tmp_path):
    (tmp_path / "results.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(GlimpseError, match=r"format 3.*Upgrade"):
        Comparison.load(tmp_path)
