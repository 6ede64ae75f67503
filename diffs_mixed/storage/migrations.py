"""From the document and arrays of each earlier version of the format to those of the next.

A migration names keys and never classes, so it stays true however the code changes.
"""

from collections.abc import Callable
from typing import Any

from diffs_mixed._typing import Array
from diffs_mixed.storage.version_1_encoding import encoding_from_version_1

Contents = tuple[dict[str, Any], dict[str, Array]]


def _from_version_1(document: dict[str, Any], arrays: dict[str, Array]) -> Contents:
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
        "encoding": encoding_from_version_1(flat["encoding"]),
        "notes": result["notes"],
        "errors/residual_sums": result["residual_sums"],
        "errors/ratios": result["residual_ratios"],
        # The rest of the estimates' assumptions repeated those of the search.
        "estimates/assumed_structure": assumed["structure"],
        "estimates/fixed_covariance": assumed["fixed_covariance"],
    }
    return {key: value for key, value in flat.items() if value is not None}, arrays


_MIGRATIONS: list[Callable[[dict[str, Any], dict[str, Array]], Contents]] = [_from_version_1]
VERSION = len(_MIGRATIONS) + 1


def migrate(version: int, document: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    """The contents of a file of `version`, as the present version has them."""
    for migration in _MIGRATIONS[version - 1 :]:
        document, arrays = migration(document, arrays)
    return document, arrays
