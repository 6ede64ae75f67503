"""What a domain's prediction takes from its own rows: its intercept, and its last residual.

Both make the prediction one of a difference. With an anchor row (x₀, y₀) the mean at x is
y₀ + (x − x₀)ᵀθ, so the coefficients and their errors are used as they are without one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import StorageError
from diffs_mixed.rows.serial import Decay, LastRows
from diffs_mixed.rows.source import EncodedRows, no_weights_error

_FADED = 1e-8  # a correlation that no forecast would show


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
            assert rows.clock is not None
            gaps, weights = (
                rows.clock.elapsed(rows.times[at], self.last.times[positions]),
                rows.weights[at],
            )
            correlation = self.decay.over(np.where(gaps > 0, gaps, np.inf))
            earlier = self.last.weights[positions]
            _require_last_rows(rows, at[np.isnan(earlier) & (np.abs(correlation) > _FADED)])
            if not rows.has_weights and (np.abs(correlation) > _FADED).any():
                raise no_weights_error("A forecast under AR(1) errors")
            known = (weights > 0) & (earlier > 0)  # or else it is taken to be like the last
            carried = correlation * np.sqrt(
                np.where(known, earlier, 1) / np.where(known, weights, 1)
            )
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


def _require_last_rows(rows: EncodedRows, lacking: Array) -> None:
    if len(lacking):
        assert rows.domain_labels is not None and rows.domain_codes is not None
        domains = rows.domain_labels[np.unique(rows.domain_codes[lacking])]
        raise StorageError(
            "A forecast under AR(1) errors starts from the domain's last fitted row, and this fit "
            f"keeps no rows. Include that row of {quoted(domains)}, with its response, in a frame "
            "in memory."
        )
