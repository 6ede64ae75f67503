"""From the document of each earlier version of the format to that of the next.

A migration names keys and never classes, so it stays true however the code changes.
"""

import ast
from typing import Any

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.design.plain import value_from_plain, value_to_plain


def _from_version_1(document: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """Version 1 nested its keys, and wrote null for an absent value."""
    flat = dict(document)
    result = flat.pop("result")
    partition, estimates = dict(result["partition"]), dict(result["estimates"])
    assumed, coefficients = estimates.pop("assumptions"), estimates.pop("coefficients")
    sections = {
        "dropped": flat.pop("dropped"),
        "options": flat.pop("options") | {"cov_re": flat.pop("known_covariance")},
        "summaries": flat.pop("summaries"),
        "errors": result["residual_prior"] or {},
        "assumptions": flat.pop("assumptions"),
        "mixture": (partition.pop("mixture") or {}) | {"beta": flat.pop("mixture_beta")},
        "partition": partition,
        "estimates": estimates | coefficients,
    }
    for section, values in sections.items():
        flat |= {f"{section}/{name}": value for name, value in values.items()}
    flat |= {
        "encoding": _encoding_of_version_1(flat["encoding"], _shows_weights(flat, result, arrays)),
        "notes": result["notes"],
        "errors/residual_sums": result["residual_sums"],
        "errors/ratios": result["residual_ratios"],
        # The rest of the estimates' assumptions repeated those of the search.
        "estimates/assumed_structure": assumed["structure"],
        "estimates/fixed_covariance": assumed["fixed_covariance"],
    }
    return {key: value for key, value in flat.items() if value is not None}


def _shows_weights(flat: dict[str, Any], result: dict[str, Any], arrays: dict[str, Array]) -> bool:
    """Version 1 did not record weights that were passed as values, but only Σ log w."""
    counts, logs = arrays[flat["summaries/row_counts"]], flat["summaries/log_weight_sum"]
    if result["residual_ratios"] is not None:
        logs += counts @ np.log(arrays[result["residual_ratios"]])
    return bool(abs(logs) > 1e-9 * counts.sum())


def _encoding_of_version_1(plain: dict[str, Any], weighted: bool) -> dict[str, Any]:
    """Version 1 saved a spline as patsy's own attributes, and an array without its dtype."""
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


def _from_version_2(document: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    usable = int(arrays[document["summaries/row_counts"]].sum())
    if "summaries/weights_and_means" in document:  # each absorbed intercept took a row
        usable += len(arrays[document["summaries/row_counts"]])
    total = usable + document["dropped/incomplete_rows"] + document["dropped/zero_weight_rows"]
    encoding = _encoding_of_version_2(document["encoding"], [total, usable])
    if "serial/step" in document:  # ρ was for a distance of 1, even where that made it vanish
        step = document["serial/step"]
        vanishes = step < 1 and abs(document["serial/correlation"]) ** (1 / step) == 0
        document = document | {"serial/beat": 1.0, "serial/usual_gap": step if vanishes else 1.0}
    return document | {"encoding": encoding}


def _encoding_of_version_2(plain: dict[str, Any], lengths: list[int]) -> dict[str, Any]:
    """Version 2 took every name of the formula from the loader, and did not record a time zone."""
    names: set[str] = set()
    for factor in plain["factors"]:
        if not factor["bare"] or factor["lags"]:
            nodes = ast.walk(ast.parse(factor["code"], mode="eval"))
            columns = {*factor["columns"], *(c for _, read in factor["lags"] for c in read)}
            names |= {node.id for node in nodes if isinstance(node, ast.Name)} - columns
    unit = plain["time_unit"]
    return plain | {
        "clock": None if unit is None else [unit, "wall clock" if unit == "dates" else None],
        "na_values": None,
        "spreads": [],
        "forms": [],
        "looked_up": sorted(names - plain["constants"].keys()),
        "lengths": lengths,
        "probes": {},
    }


_MIGRATIONS = [_from_version_1, _from_version_2]
VERSION = len(_MIGRATIONS) + 1


def migrate(version: int, document: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Any]:
    """The document of a file of `version`, as the present version has it."""
    for migration in _MIGRATIONS[version - 1 :]:
        document = migration(document, arrays)
    return document
