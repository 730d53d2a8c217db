import pytest
from report_support import make_record

from glimpse_gym import Comparison
from glimpse_gym.evaluation.latex import escape_latex


def test_summary_is_one_labelled_table_of_percentages():
    policies = {
        "coverage": {"accuracy": [0.1, 0.5, 0.9]},
        "mine": {"accuracy": [0.1, 0.6, 0.9], "return": -0.25},
    }
    comparison = Comparison(make_record(policies, half_width=0.004))
    lines = comparison.to_latex().splitlines()
    assert lines.count(r"\begin{table}") == 1
    assert r"\label{tab:my-digits}" in lines
    assert r"\multicolumn{1}{c}{} & \multicolumn{2}{c}{accuracy \%} & \multicolumn{1}{c}{} \\" in lines
    assert r"mine & 60.0\rlap{$^*$} & 90.0 & $-$0.250 \\" in lines
    assert r"\label{tab:main}" in comparison.to_latex("main")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[x]*", "{[}x{]}{*}"),
        ("--a", "-{}-a"),
        ("\N{GREEK SMALL LETTER LAMDA}-VAE", r"$\lambda$-VAE"),
        ("cafe\N{COMBINING ACUTE ACCENT}", "café"),
        ("日", r"\ifdefined\Umathchar 日\else{[}U+65E5{]}\fi{}"),
        ("a\n\nb", r"a\textbackslash{}n\textbackslash{}nb"),
    ],
)
def test_text_is_typeset_literally(text, expected):
    assert escape_latex(text) == expected
