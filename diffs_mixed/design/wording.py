"""What to write instead: remedies for R's syntax, and names as they must stand in a formula."""

import keyword
import re
from collections.abc import Iterable
from typing import Any

QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""

_FROM_R = {
    r"\^": "For a power write **, as in I(x ** 2), and to cross terms write (a + b) ** 2.",
    r"=\s*[TF]\b": "For T and F write True and False.",
    r"%in%": "For b %in% a write a:b, and to test membership write x.isin([1, 2]).",
    r"%%|%/%": "For %% write %, and for %/% write //.",
    r"!(?!=)|&&": "Inside I(...), write ~ for ! and & for &&.",
    r"\|\|": 'Write one bar; for uncorrelated effects of numbers pass cov_structure="diagonal".',
    r"`": 'In place of backticks write Q("my column").',
    r"\b(as[._])?(factor|ordered)\(": "For categories write C(x).",
    r"\brelevel\(|\bcontr\.": 'For contrasts write C(x, Treatment("b")) or C(x, Sum).',
    r"\bas\.(numeric|integer)\(": "For numbers write x.astype(float).",
    r"\b(ns|s|rcs)\(": 'For a natural spline write cr(x, df=3, constraints="center").',
    r"\bcbind\(": "A model has one response. As a term write np.column_stack([a, b]).",
    r"\bc\(": "For c(1, 2) write [1, 2].",
    r"\bifelse\(": "For ifelse write np.where.",
    r"\bp(min|max)\(": "For pmin and pmax write np.minimum and np.maximum.",
    r"(?<![.\w])cut\(": "For cut write pd.cut.",
    r"\binteraction\(": "For interaction(a, b) write a:b.",
    r"\boffset\(": "offset(x) is a term by itself, in the first or second part.",
}


def literal(text: str) -> str:
    """As Python code, in double quotes if it can be."""
    return f'"{text}"' if text.isprintable() and not set(text) & set('"\\') else repr(text)


def as_term(name: str) -> str:
    """A column as a formula names it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({literal(name)})"


def remedies(code: str, columns: Iterable[Any]) -> str:
    """Sentences, each after a space, for code that could not be read or evaluated."""
    code = re.sub(QUOTED, "", code)
    found = [
        f"Write the column {name!r} as {as_term(name)}."
        for name in columns
        if isinstance(name, str)
        and name != as_term(name)
        and re.search(r"[^\W\d]", name)
        and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", code)
    ]
    found += [remedy for pattern, remedy in _FROM_R.items() if re.search(pattern, code)]
    return "".join(f" {sentence}" for sentence in found)
