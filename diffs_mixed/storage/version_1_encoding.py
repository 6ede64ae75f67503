"""Version 1 saved a spline as patsy's own attributes, and an array without its dtype."""

from typing import Any

import numpy as np

from diffs_mixed.design.plain import value_from_plain, value_to_plain


def encoding_from_version_1(plain: dict[str, Any], weighted: bool) -> dict[str, Any]:
    """From the encoding in a file of version 1 to that of version 2."""
    plain, factors = _with_dtypes(plain), []
    for factor in plain["factors"]:
        states = [_as_arguments(state) for state in value_from_plain(factor["states"])]
        factors.append(factor | {"states": value_to_plain(states), "lags": []})
    weighted |= plain["weights"] is not None
    later = {"offsets": [], "weighted": weighted, "time": None, "time_unit": None}
    return plain | later | {"factors": factors}


def _with_dtypes(plain: Any) -> Any:
    match plain:
        case {"array": [list(items), list(shape)], **others} if not others:
            return value_to_plain(np.array(value_from_plain(_with_dtypes(items))).reshape(shape))
        case dict():
            return {key: _with_dtypes(value) for key, value in plain.items()}
        case list():
            return list(map(_with_dtypes, plain))
    return plain


def _as_arguments(state: dict[str, Any]) -> dict[str, Any]:
    if state.keys() == {"_degree", "_all_knots"}:  # bs, which repeats each bound
        return _placing(state["_all_knots"], state["_degree"] + 1) | {"degree": state["_degree"]}
    if state.keys() == {"_name", "_cyclic", "_all_knots", "_constraints"}:  # cr and cc
        return _placing(state["_all_knots"], 1) | {"constraints": state["_constraints"]}
    if state.keys() == {"_constraints"}:  # te
        return {"constraints": state["_constraints"]}
    return state


def _placing(knots: Any, repeats: int) -> dict[str, Any]:
    return {"knots": knots[repeats:-repeats], "lower_bound": knots[0], "upper_bound": knots[-1]}
