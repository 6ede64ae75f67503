"""A contrast counts the declared levels, as in patsy, but only those with rows get columns."""

from typing import Any

import numpy as np
import pandas as pd
import patsy

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.factors import Factor
from diffs_mixed.exceptions import FormulaError


class _LowestDegrees:
    """patsy's polynomial contrasts of all levels, as far as those at `rows` can estimate them."""

    def __init__(self, contrast: patsy.Poly, levels: list[Any], rows: Array) -> None:
        self._contrast, self._levels, self._rows = contrast, levels, rows

    def _first(self, coded: patsy.ContrastMatrix, count: int) -> patsy.ContrastMatrix:
        return patsy.ContrastMatrix(coded.matrix[self._rows, :count], coded.column_suffixes[:count])

    def code_with_intercept(self, levels: list[Any]) -> patsy.ContrastMatrix:
        return self._first(self._contrast.code_with_intercept(self._levels), len(levels))

    def code_without_intercept(self, levels: list[Any]) -> patsy.ContrastMatrix:
        return self._first(self._contrast.code_without_intercept(self._levels), len(levels) - 1)


def on_occurring_levels(contrast: Any, declared: pd.Index | None, factor: Factor) -> Any:
    """The contrast that means on the factor's levels what `contrast` means on the declared."""
    if declared is None or factor.levels is None or len(declared) == len(factor.levels):
        return contrast
    levels, rows = declared.tolist(), declared.get_indexer(factor.levels)
    contrast = patsy.Poly() if contrast is patsy.Poly else contrast
    if isinstance(contrast, patsy.Poly):
        for_all = contrast.scores is None or np.size(contrast.scores) == len(levels)
        return _LowestDegrees(contrast, levels, rows) if for_all else contrast
    if isinstance(contrast, patsy.Treatment | patsy.Sum):
        level = contrast.omit if isinstance(contrast, patsy.Sum) else contrast.reference
        if level not in levels and isinstance(level, int) and -len(levels) <= level < len(levels):
            level = levels[level]
        if level in levels and level not in factor.levels:
            raise FormulaError(
                f"{factor.code} names the level {level!r}, which has no usable row. Name one of "
                f"{quoted(factor.levels)}."
            )
        return type(contrast)(level)
    if isinstance(contrast, patsy.ContrastMatrix) and len(contrast.matrix) == len(levels):
        used = contrast.matrix[rows].any(axis=0)
        suffixes = np.array(contrast.column_suffixes)[used].tolist()
        return patsy.ContrastMatrix(contrast.matrix[rows][:, used], suffixes)
    if isinstance(contrast, list | np.ndarray) and len(contrast) == len(levels):
        return [contrast[row] for row in rows]
    return contrast
