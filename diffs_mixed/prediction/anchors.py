"""What a domain's prediction takes from its own rows: its intercept, and its last residual.

Both make the prediction one of a difference. With an anchor row (x₀, y₀) the mean at x is
y₀ + (x − x₀)ᵀθ, so the coefficients and their errors are used as they are without one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffs_mixed._typing import Array
from diffs_mixed.rows.serial import Decay, LastRows
from diffs_mixed.rows.source import EncodedRows


class Anchored(NamedTuple):
    """Of n rows."""

    design: Array  # (d, n) less the anchor rows
    response: Array | float  # (n,) of the anchor rows
    intercept_share: Array | float  # (n,) of the intercept's variance that is left in the mean
    noise_share: Array | float  # (n,) of a new error's variance that the last does not foretell


@dataclass(frozen=True, eq=False)
class Anchors:
    """Of m domains, in the user's units."""

    means: Array | None = None  # (d, m) under domain_effects
    last: LastRows | None = None  # under AR(1) errors
    decay: Decay | None = None

    def apply(self, rows: EncodedRows, at: Array, positions: Array) -> Anchored:
        """For the rows `at`, whose domains are at `positions`."""
        design = rows.design[at].T
        correlation: Array | float = 0.0
        carried: Array | float = 0.0
        anchor = None if self.means is None else self.means[:, positions]
        if self.last is not None and self.decay is not None and rows.times is not None:
            gaps, weights = rows.times[at] - self.last.times[positions], rows.weights[at]
            correlation = self.decay.over(np.where(gaps > 0, gaps, np.inf))
            known = weights > 0  # a row without a weight is taken to be like the last
            ratios = np.where(known, self.last.weights[positions] / np.where(known, weights, 1), 1)
            carried = correlation * np.sqrt(ratios)
            anchor = carried * self.last.design[:, positions] + (1 - carried) * (
                0 if anchor is None else anchor
            )
        if anchor is None:
            return Anchored(design, 0.0, 0.0, 1.0)
        return Anchored(design - anchor, anchor[-1], (1 - carried) ** 2, 1 - correlation**2)

    def intercepts(self, shared: Array, local: Array) -> Array:
        """(m,) given the coefficients (d,) of all domains and (u, m) of each."""
        if self.means is None:
            return np.zeros(local.shape[1])
        return self.means[-1] - shared @ self.means - (self.means[: len(local)] * local).sum(axis=0)
