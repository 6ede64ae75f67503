"""Numbers and lines as the tables print them."""

from collections.abc import Collection, Iterable

import numpy as np

from diffs_mixed.report.printed import Remark

MOST_LISTED = 50  # subgroups in a table


def figure(value: float, digits: int = 4) -> str:
    if np.isnan(value):
        return "-"
    if 10**digits <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".replace(".e", "e").rstrip(".") if value else "0"


def probability(value: float) -> str:
    return "-" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def rest_lines(count: int, where: str = "") -> list[list[str]]:
    """For a table of `count` subgroups, the line that stands for those not listed, if any."""
    rest = f"... and {count - MOST_LISTED:,} more"
    return [[Remark(rest + where, rest)]] if count > MOST_LISTED else []


def limits_header(alpha: float) -> list[str]:
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def coefficient_header(title: str, letter: str, alpha: float) -> list[str]:
    return [title, "coef", "std err", letter, f"P>|{letter}|", *limits_header(alpha)]


def coefficient_lines(
    names: Iterable[str], values: np.ndarray, omit: Collection[str]
) -> list[list[str]]:
    return [_line(name, row) for name, row in zip(names, values, strict=False) if name not in omit]


def _line(name: str, values: np.ndarray) -> list[str]:
    """From the estimate, its error, their ratio, the p-value and both limits."""
    coef, error, t, pvalue, low, high = values
    ratio = "-" if np.isnan(t) else f"{t:.2f}" if abs(t) < 1e5 else f"{t:.1e}"
    return [
        f"  {name}",
        figure(coef),
        figure(error, 3),
        ratio,
        probability(pvalue),
        figure(low),
        figure(high),
    ]
