"""Terms that could be fitted as typed, but would not be the model that was meant."""

from collections.abc import Sequence

from diffs_mixed.design.factors import Factor
from diffs_mixed.design.formula import Formula, parts_of
from diffs_mixed.design.terms import refuse_ratios
from diffs_mixed.exceptions import InputError


def refuse_misread_terms(formula: Formula, factors: Sequence[Factor]) -> None:
    """Once the factors' levels are known."""
    numeric = {factor.code for factor in factors if factor.levels is None}
    for part in parts_of(formula.text)[1:]:
        refuse_ratios(part, numeric)
    for factor in factors:
        if factor.bare and _mostly_numbers(factor):
            raise InputError(
                f"{factor.code} is a categorical of numbers and some labels, so each number would "
                "get its own column. For Stata's numbers, pass convert_categoricals=False to "
                f"pd.read_stata; for categories write C({factor.code})."
            )


def _mostly_numbers(factor: Factor) -> bool:
    if factor.levels is None or factor.levels.dtype != object:
        return False
    numbers = sum(isinstance(level, int | float) for level in factor.levels.tolist())
    return len(factor.levels) / 2 < numbers < len(factor.levels)
