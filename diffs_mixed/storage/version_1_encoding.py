"""Version 1 saved a spline as patsy's own attributes, and later versions as its arguments."""

from typing import Any

from diffs_mixed.design.plain import value_from_plain, value_to_plain


def encoding_from_version_1(plain: dict[str, Any]) -> dict[str, Any]:
    """From the encoding in a file of version 1 to that of version 2."""
    factors = []
    for factor in plain["factors"]:
        states = [_as_arguments(state) for state in value_from_plain(factor["states"])]
        factors.append(factor | {"states": value_to_plain(states)})
    return plain | {"factors": factors}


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
