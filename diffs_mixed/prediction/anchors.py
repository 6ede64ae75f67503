"""What a domain's prediction takes from its own rows: its intercept, and nearby residuals.

Both make the prediction one of a difference. With an anchor row (x₀, y₀) the mean at x is
y₀ + (x − x₀)ᵀθ, so the coefficients and their errors are used as they are without one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.exceptions import DiffsMixedWarning, StorageError
from diffs_mixed.prediction.shown_rows import ShownRows, Source
from diffs_mixed.rows.serial import Decay, LastRows
from diffs_mixed.rows.source import EncodedRows, no_weights_error

_FADED = 1e-8  # a correlation that no forecast would show


class Anchored(NamedTuple):
    """Of n rows."""

    design: Array  # (d, n) less the anchor rows
    response: Array | float  # (n,) of the anchor rows
    intercept_share: Array | float  # (n,) of the intercept's variance that is left in the mean
    noise_share: Array | float  # (n,) of a new error's variance that no residual foretells


@dataclass(frozen=True, eq=False)
class Anchors:
    """Of m domains, in the user's units."""

    means: Array | None = None  # (d, m) under domain_effects
    last: LastRows | None = None  # under AR(1) errors
    decay: Decay | None = None
    is_chosen: bool = False  # whether the fit chose those errors, so that they may refuse nothing
    shown: ShownRows | None = None  # in place of `last`, for new domains

    def _correlations(self, rows: EncodedRows, at: Array, positions: Array) -> Array:
        """(n,) of the errors with their domain's last."""
        if self.last is None or self.decay is None or rows.times is None:
            return np.zeros(len(at))
        assert rows.clock is not None
        gaps = rows.clock.elapsed(rows.times[at], self.last.times[positions])
        return self.decay.over(np.where(gaps > 0, gaps, np.inf))

    def check(self, rows: EncodedRows, at: Array, positions: Array) -> None:
        """That the forecasts among those rows have the row from which they start."""
        if self.last is None or not (absent := np.isnan(self.last.weights)[positions]).any():
            return
        at, positions = at[absent], positions[absent]
        if not len(lacking := at[np.abs(self._correlations(rows, at, positions)) > _FADED]):
            return
        assert rows.domain_labels is not None and rows.domain_codes is not None
        domains = rows.domain_labels[np.unique(rows.domain_codes[lacking])]
        text = (
            "A forecast under AR(1) errors starts from the domain's last fitted row, and this fit "
            f"keeps no rows. Include that row of {quoted(domains)}, with its response, in a frame "
            "in memory."
        )
        if not self.is_chosen:
            raise StorageError(text)
        warn(f"{text} Without it the forecast is unbiased, but less precise.", DiffsMixedWarning)

    def apply(self, rows: EncodedRows, at: Array, positions: Array) -> Anchored:
        """For the rows `at`, whose domains are at `positions`."""
        design = rows.design[at].T
        sources = self._sources(rows, at, positions)
        if self.means is None and not sources:
            return Anchored(design, 0.0, 0.0, 1.0)
        anchor, weights = np.zeros(design.shape), rows.weights[at]
        left, noise = np.ones((2, len(at)))
        for source in sources:
            # A row of unknown weight is taken to be like its source.
            known = (weights > 0) & (source.weights > 0) & rows.has_weights
            carried = source.coefficients * np.sqrt(
                np.where(known, source.weights, 1) / np.where(known, weights, 1)
            )
            anchor += carried * source.design
            left -= carried
            noise -= source.coefficients * source.correlations
        if self.means is not None:
            anchor += left * self.means[:, positions]
        return Anchored(design - anchor, anchor[-1], left**2, noise)

    def _sources(self, rows: EncodedRows, at: Array, positions: Array) -> list[Source]:
        if self.shown is not None:
            sources = self.shown.sources(rows, at, positions)
        elif self.last is not None and rows.times is not None:
            weights = self.last.weights[positions]
            correlation = self._correlations(rows, at, positions) * ~np.isnan(weights)
            sources = [Source(correlation, correlation, weights, self.last.design[:, positions])]
        else:
            return []
        if not (rows.has_weights or self.is_chosen or rows.times is None):
            earlier, *others = (np.abs(source.coefficients) > _FADED for source in sources)
            if (earlier & ~np.any(others, axis=0)).any():
                raise no_weights_error("A forecast under AR(1) errors")
        return sources

    def intercepts(self, shared: Array, local: Array) -> Array:
        """(m,) given the coefficients (d,) of all domains and (u, m) of each."""
        if self.means is None:
            return np.zeros(local.shape[1])
        return self.means[-1] - shared @ self.means - (self.means[: len(local)] * local).sum(axis=0)
