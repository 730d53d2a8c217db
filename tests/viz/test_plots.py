import matplotlib
import numpy as np
import pytest
from evaluation_support import MARKUP_NAMES, HtmlPage
from report_support import make_record, make_sweep_record

from glimpse_gym import Comparison, GlimpseError
from glimpse_gym.viz.figures import COLUMN_WIDTH, encode_figure, get_line_style
from glimpse_gym.viz.plots import plot_metric

CURVE = [0.1, 0.5, 0.9]


def test_curve_is_in_percent_and_a_policy_keeps_its_style_when_another_lacks_the_metric():
    policies = {"a": {"accuracy": CURVE}, "b": {"other": CURVE}, "c": {"accuracy": CURVE}}
    (axes,) = plot_metric(Comparison(make_record(policies)), "accuracy").axes
    assert [line.get_color() for line in axes.lines] == [get_line_style(index)["color"] for index in (0, 2)]
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[1, 10], [2, 50], [3, 90]])
    np.testing.assert_allclose(axes.collections[0].get_paths()[0].get_extents().intervaly, [7, 93])
    assert axes.get_ylabel() == "accuracy %"


def test_thirty_two_styles_differ_without_colour():
    styles = [get_line_style(index) for index in range(32)]
    assert len({(style["marker"], style["linestyle"]) for style in styles}) == 32


def test_legend_of_many_policies_fits_the_column_below_the_axis():
    names = [*MARKUP_NAMES, *(f"runs/{'W' * 60}/{index}" for index in range(7))]
    for count in (5, 12):
        record = make_record({name: {"error": CURVE} for name in names[:count]})
        figure = plot_metric(Comparison(record), "error")
        texts = HtmlPage(encode_figure(figure, "svg").decode()).texts
        assert set(MARKUP_NAMES) <= set(texts)
        assert len({text.get_text() for text in figure.legends[0].texts}) == count
        legend = figure.legends[0].get_window_extent()
        assert legend.x0 >= 0 and legend.x1 <= COLUMN_WIDTH * figure.dpi and legend.y0 >= 0
        assert legend.y1 <= figure.axes[0].get_tightbbox().y0


def test_files_depend_on_neither_the_time_nor_the_callers_style_which_is_restored(monkeypatch):
    def encode_files():
        figure = plot_metric(Comparison(make_record({"a": {}, "b": {}})), "return")
        return encode_figure(figure, "pdf"), encode_figure(figure, "svg")

    pdf, svg = encode_files()
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    with matplotlib.rc_context({"font.size": 30, "savefig.bbox": "tight", "text.usetex": True}):
        parameters = dict(dict.items(matplotlib.rcParams))
        assert encode_files() == (pdf, svg)
        assert dict(dict.items(matplotlib.rcParams)) == parameters
    assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf


def test_sweep_is_plotted_in_order_against_the_value_and_the_pixel_share():
    by_value, by_share = plot_metric(Comparison(make_sweep_record()), "accuracy").axes
    np.testing.assert_allclose(by_value.lines[1].get_xydata(), [[2, 40], [4, 85]])
    np.testing.assert_allclose(by_share.lines[1].get_xydata(), [[20, 40], [40, 85]])


def test_unordered_sweep_values_are_labelled_and_not_connected():
    axes, _ = plot_metric(Comparison(make_sweep_record("sensor", ("zoom", "crop"))), "accuracy").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["zoom", "crop"]
    assert {line.get_linestyle() for line in axes.lines} == {"None"}


def test_unknown_metric_is_rejected_with_a_suggestion():
    with pytest.raises(GlimpseError, match="Did you mean 'accuracy'"):
        plot_metric(Comparison(make_record({"a": {"accuracy": CURVE}})), "acuracy")
