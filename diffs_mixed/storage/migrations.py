"""From the document and arrays of each earlier version of the format to those of the next.

A migration names keys and never classes, so it stays true however the code changes.
"""

from typing import Any

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.storage.version_1_encoding import encoding_from_version_1
from diffs_mixed.storage.version_2_encoding import encoding_from_version_2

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
        "encoding": encoding_from_version_1(flat["encoding"], _shows_weights(flat, result, arrays)),
        "notes": result["notes"],
        "errors/residual_sums": result["residual_sums"],
        "errors/ratios": result["residual_ratios"],
        # The rest of the estimates' assumptions repeated those of the search.
        "estimates/assumed_structure": assumed["structure"],
        "estimates/fixed_covariance": assumed["fixed_covariance"],
    }
    return {key: value for key, value in flat.items() if value is not None}, arrays


def _shows_weights(flat: dict[str, Any], result: dict[str, Any], arrays: dict[str, Array]) -> bool:
    """Version 1 did not record weights that were passed as values, but only Σ log w."""
    counts, logs = arrays[flat["summaries/row_counts"]], flat["summaries/log_weight_sum"]
    if result["residual_ratios"] is not None:
        logs += counts @ np.log(arrays[result["residual_ratios"]])
    return bool(abs(logs) > 1e-9 * counts.sum())


def _from_version_2(document: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    usable = int(arrays[document["summaries/row_counts"]].sum())
    if "summaries/weights_and_means" in document:  # each absorbed intercept took a row
        usable += len(arrays[document["summaries/row_counts"]])
    total = usable + document["dropped/incomplete_rows"] + document["dropped/zero_weight_rows"]
    encoding = encoding_from_version_2(document["encoding"], [total, usable])
    if "serial/step" in document:  # ρ was for a distance of 1, even where that made it vanish
        step = document["serial/step"]
        vanishes = step < 1 and abs(document["serial/correlation"]) ** (1 / step) == 0
        document = document | {"serial/beat": 1.0, "serial/usual_gap": step if vanishes else 1.0}
    return document | {"encoding": encoding}, arrays


_MIGRATIONS = [_from_version_1, _from_version_2]
VERSION = len(_MIGRATIONS) + 1


def migrate(version: int, document: dict[str, Any], arrays: dict[str, Array]) -> Contents:
    """The contents of a file of `version`, as the present version has them."""
    for migration in _MIGRATIONS[version - 1 :]:
        document, arrays = migration(document, arrays)
    return document, arrays
