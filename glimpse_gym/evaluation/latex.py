"""Formats a table for LaTeX. The result needs only the booktabs package."""

import re
import unicodedata

from glimpse_gym.errors import escape_control_characters
from glimpse_gym.evaluation.tables import STAR, ResultTable

_GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # At the start of a row, `[` and `*` would be arguments of the preceding \\.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{
        unicodedata.lookup(
            f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.upper().replace('MB', 'M')}"
        ): f"$\\{name}$"
        for name in _GREEK_LETTERS.split()
    },
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
}
_PDFLATEX_CHARACTERS = re.compile(
    r"[ -~ßæÆøØłŁœŒ°×–—‘’“”…]"  # noqa: RUF001
    r"|[AEIOUaeiou][\u0300-\u0302\u0308]|[ANOano]\u0303|[Aa]\u030a|[CScs]\u0327|[CNSYZcnsyz]\u0301"
    r"|[CDENRSTZcdenrstz]\u030c|[OUou]\u030b"
)
"""The characters, in decomposed form, that pdfLaTeX typesets with its default font encoding."""


def format_latex_table(table: ResultTable, caption: str, label: str) -> str:
    r"""Return a `table` float. It is scaled down to the line's width if graphicx is loaded."""
    groups = [
        "\n".join(_format_row([_format_label(row[0]), *map(_format_value, row[1:])]) for row in group)
        for group in table.groups
    ]
    lines = [
        r"% Requires \usepackage{booktabs}.",
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(caption)}}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', label).strip('-') or 'results'}}}",
        r"\smallskip\small\setlength{\tabcolsep}{4pt}",
        rf"\sbox0{{\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        *_format_header(table),
        r"\midrule",
        "\n\\midrule\n".join(groups),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi",
        r"\usebox0",
        r"\end{table}",
    ]
    return "\n".join([*lines, ""])


def escape_latex(text: str) -> str:
    """Return LaTeX source that typesets `text` literally."""
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", escape_control_characters(text))))
    return re.sub(r"-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def _escape_character(character: str) -> str:
    if character in ESCAPES:
        return ESCAPES[character]
    if _PDFLATEX_CHARACTERS.fullmatch(unicodedata.normalize("NFD", character)):
        return character
    # XeLaTeX and LuaLaTeX accept any character. pdfLaTeX would stop with an error, so it prints the code.
    return rf"\ifdefined\Umathchar {character}\else{{[}}U+{ord(character):04X}{{]}}\fi{{}}"


def _format_header(table: ResultTable) -> list[str]:
    spans, rules, labels = [], [], list[str]()
    for prefix, suffixes in table.split_header():
        spans.append(rf"\multicolumn{{{len(suffixes)}}}{{c}}{{{escape_latex(prefix)}}}")
        if prefix:
            rules.append(rf"\cmidrule(lr){{{len(labels) + 1}-{len(labels) + len(suffixes)}}}")
        labels += map(escape_latex, suffixes)
    return [_format_row(spans), "".join(rules), _format_row(labels)] if rules else [_format_row(labels)]


def _format_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_label(label: str) -> str:
    return re.sub(r"^ +", r"\\quad ", escape_latex(label))


def _format_value(cell: str) -> str:
    """Typeset a number with a leading zero, a minus sign, and a star that keeps the digits aligned."""
    if cell == "-":
        return "--"
    number = re.sub(r"(?<!\d)\.", "0.", cell.removesuffix(STAR)).replace("-", "$-$")
    return number + (r"\rlap{$^*$}" if cell.endswith(STAR) else "")
