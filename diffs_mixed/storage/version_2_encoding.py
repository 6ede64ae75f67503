"""Version 2 took every name of the formula from the loader, and did not record a time zone."""

import ast
from typing import Any


def encoding_from_version_2(plain: dict[str, Any], lengths: list[int]) -> dict[str, Any]:
    """From the encoding in a file of version 2 to that of version 3."""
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
