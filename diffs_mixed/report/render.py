"""A summary as text within 80 columns, as HTML, as LaTeX and as CSV."""

import copy
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from statsmodels.iolib import summary
from statsmodels.iolib.table import Cell, SimpleTable

from diffs_mixed.report.escapes import csv_text, html_text, latex_text, one_line
from diffs_mixed.report.printed import Remark, printed

WIDTH = 80
_GUTTER = "  "


@dataclass(frozen=True)
class Section:
    """The first column is text and the others are figures. A row of one cell is a heading."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)

    @property
    def n_columns(self) -> int:
        return max(map(len, [self.header, *self.rows]))


def shorten(text: str, width: int) -> str:
    """On one line, and cut in the middle: names often differ only at the end."""
    text = one_line(text)
    if len(text) <= width:
        return text
    tail = (width - 2) // 2
    return f"{text[: width - 2 - tail]}..{text[len(text) - tail :]}"


def _wrap(text: str, first: str = "", rest: str = "  ") -> list[str]:
    return textwrap.wrap(one_line(text), WIDTH, initial_indent=first, subsequent_indent=rest)


def _section_text(section: Section) -> list[str]:
    full = [row for row in (section.header, *section.rows) if len(row) > 1]
    widths = [max(len(row[j]) for row in full) for j in range(section.n_columns)] if full else [0]
    while sum(widths) + len(_GUTTER) * (len(widths) - 1) > WIDTH:
        roomy = [j for j in section.text_columns if widths[j] > 6] or range(len(widths))
        widths[max(roomy, key=widths.__getitem__)] -= 1
    spare = WIDTH - sum(widths) - len(_GUTTER) * (len(widths) - 1)
    gutter = _GUTTER + " " * min(spare // max(len(widths) - 1, 1), 3)

    def line(row: list[str]) -> list[str]:
        if len(row) == 1:
            return _wrap(row[0], rest="    ")
        cells = (
            format(shorten(cell, width), f"{'<' if j in section.text_columns else '>'}{width}")
            for j, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        return [gutter.join(cells).rstrip()]

    lines = (
        [*_wrap(section.title), *line(section.header)] if section.header else _wrap(section.title)
    )
    lines += ["-" * WIDTH] if lines else []
    return lines + [text for row in section.rows for text in line(row)]


def _section_html(section: Section) -> str:
    def line(row: list[str], tag: str) -> str:
        span = f' colspan="{section.n_columns}"' if len(row) == 1 else ""
        cells = (
            f'<{tag}{span} style="text-align: {"left" if j in section.text_columns else "right"}">'
            f"{html_text(cell)}</{tag}>"
            for j, cell in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    parts = ['<table class="simpletable">']
    parts += [f"<caption>{html_text(section.title)}</caption>"] if section.title else []
    parts += [line(section.header, "th")] if section.header else []
    return "\n".join([*parts, *(line(row, "td") for row in section.rows), "</table>"])


def _printed_latex(text: str) -> str:
    return latex_text(printed(text))


def _section_latex(section: Section) -> str:
    def line(row: list[str]) -> str:
        cells = " & ".join(map(_printed_latex, row))
        if len(row) == 1:
            cells = rf"\multicolumn{{{section.n_columns}}}{{p{{0.9\linewidth}}}}{{{cells}}}"
        return cells + r" \\"

    columns = "".join("l" if j in section.text_columns else "r" for j in range(section.n_columns))
    head = [line(row) for row in ([section.title], section.header) if any(row)]
    return "\n".join(
        [
            rf"\begin{{center}}\begin{{tabular}}{{{columns}}}",
            *([r"\hline", *head] if head else []),
            r"\hline",
            *(line(row) for row in section.rows if any(map(printed, row))),
            r"\hline",
            r"\end{tabular}\end{center}",
        ]
    )


def _on_one_line(text: str) -> str:
    return Remark(one_line(text), text.printed) if isinstance(text, Remark) else one_line(text)


class _EscapedCell(Cell):
    """statsmodels escapes nothing for HTML, and for LaTeX only some signs of the first column."""

    def format(self, width: int, output_format: str = "txt", **fmt_dict: Any) -> str:
        escape = {"html": html_text, "latex": _printed_latex}.get(output_format)
        shown = copy.copy(self)
        if escape is not None and isinstance(self.data, str):
            shown.data = escape(self.data)
        return Cell.format(shown, width, output_format, **(fmt_dict | {"replacements": {}}))


class _EscapedTable(SimpleTable):
    """An item of `Summary.tables`. statsmodels' own CSV quotes nothing."""

    @classmethod
    def of(cls, section: Section) -> "_EscapedTable":
        rows = [[*map(_on_one_line, r), *[""] * (section.n_columns - len(r))] for r in section.rows]
        header = list(map(one_line, section.header))
        return cls(rows, header, title=_on_one_line(section.title), celltype=_EscapedCell)

    def _with_title(self, escape: Callable[[str], str]) -> "_EscapedTable":
        """statsmodels writes the caption as it stands."""
        table = copy.copy(self)
        table.title = escape(self.title or "")
        return table

    def as_html(self, **fmt_dict: Any) -> str:
        return SimpleTable.as_html(self._with_title(html_text), **fmt_dict)

    def as_latex_tabular(self, center: bool = True, **fmt_dict: Any) -> str:
        return SimpleTable.as_latex_tabular(self._with_title(_printed_latex), center, **fmt_dict)

    def as_csv(self, **fmt_dict: Any) -> str:
        title = [[self.title]] if self.title else []
        separator = (self.output_formats["csv"] | fmt_dict)["colsep"]
        return csv_text([*title, *(map(str, row) for row in self)], delimiter=separator[0])


class Summary(summary.Summary):
    """A statsmodels summary, with its `tables` and the list of its `notes`."""

    def __init__(self, sections: list[Section], notes: list[str]) -> None:
        super().__init__()
        self._sections, self.notes = sections, notes
        self.extra_txt = "\n".join(notes)
        self.tables = [_EscapedTable.of(section) for section in sections]

    def add_extra_txt(self, etext: Iterable[str]) -> None:
        """Add notes. Unlike statsmodels' own, it keeps those of the fit, which hold warnings."""
        self.notes = [*self.notes, *([etext] if isinstance(etext, str) else map(str, etext))]
        self.extra_txt = "\n".join(self.notes)

    def as_text(self) -> str:
        lines = []
        for section in self._sections:
            lines += [*_section_text(section), "=" * WIDTH]
        for number, note in enumerate(self.notes, 1):
            lines += _wrap(note, f"[{number}] ", "    ")
        return "\n".join(lines)

    def as_html(self) -> str:
        notes = "".join(f"<li>{html_text(note)}</li>" for note in self.notes)
        return "\n".join([*map(_section_html, self._sections), f"<ol>{notes}</ol>"])

    def as_latex(self) -> str:
        """For a paper, so without the advice on what to do in Python."""
        kept = enumerate(filter(None, map(printed, self.notes)), 1)
        notes = (rf"\noindent {latex_text(f'[{n}] {text}')}\par" for n, text in kept)
        return "\n".join([*map(_section_latex, self._sections), *notes])

    def as_csv(self) -> str:
        notes = csv_text([note] for note in self.notes)
        return "\n".join([*(table.as_csv() for table in self.tables), "", notes])

    def __repr__(self) -> str:
        return self.as_text()
