"""Users' text as each format must have it, so that it stays text."""

import csv
import html
import io
import re
import unicodedata
from collections.abc import Iterable

# pdfLaTeX stops at these.
_MATHEMATICS = {
    **{
        sign: "\\" + unicodedata.name(sign).split()[-1].lower().replace("lamda", "lambda")
        for sign in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{"Δ": r"\Delta", "Σ": r"\Sigma", "Ψ": r"\Psi", "Ω": r"\Omega"},
    **{"≤": r"\leq", "≥": r"\geq", "−": "-"},
}
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "²": r"\textsuperscript{2}",
    **{sign: rf"\ensuremath{{{code}}}" for sign, code in _MATHEMATICS.items()},
}
_FORMULA_SIGNS = ("=", "+", "-", "@")  # with which a spreadsheet's formula may begin
_SIZE = r"(\d+(\.\d+)?(e[+-]\d+)?|inf)"
# A negative figure, perhaps with its standard error, or the dash of a missing one.
_SIGNED_FIGURE = re.compile(rf"-{_SIZE}?( \(({_SIZE}|-)\))?", re.ASCII)


def one_line(text: str) -> str:
    """With a space for each line break, tab or other control character."""
    return re.sub(r"[\s\x00-\x1f\x7f-\x9f]", " ", text)


def html_text(text: str) -> str:
    # Notebooks would read two dollar signs in one text node as mathematics.
    return html.escape(text).replace("$", "<span>$</span>")


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in one_line(text))


def _spreadsheet_text(cell: str) -> str:
    text = one_line(cell).strip()
    is_formula = text.startswith(_FORMULA_SIGNS) and not _SIGNED_FIGURE.fullmatch(text)
    return f"'{text}" if is_formula else text


def csv_text(rows: Iterable[Iterable[str]], delimiter: str = ",") -> str:
    """A line a row. An apostrophe goes before a cell that a spreadsheet would compute."""
    lines = io.StringIO()
    writer = csv.writer(lines, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(_spreadsheet_text, row) for row in rows)
    return lines.getvalue().removesuffix("\n")
