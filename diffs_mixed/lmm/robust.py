"""Find wild responses, and weight them so that each counts as a row that says almost nothing.

Each domain is fitted with its own local coefficients, under a wide prior that only judges those
whose rows are few. Its worst rows are deleted until the rest agree; then those that the rest
predict well enough are taken back. A weight of (σ / residual)² leaves a wild row the residual of
an ordinary one, so σ² and the degrees of freedom need no correction and no domain is lost.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from diffs_mixed import _linalg as la
from diffs_mixed._typing import Array
from diffs_mixed.exceptions import OptionError
from diffs_mixed.lmm.basis import Basis
from diffs_mixed.rows.source import Rows

CUTOFF = 5.0  # standard deviations; one Gaussian row in two million lies beyond
_NOISIEST = 15.0  # a domain's own standard deviation is believed up to this multiple of the typical
_NEAR_WORST = 0.75  # rows this close to their domain's worst go with it; its neighbours fall short
_MOST_ROUNDS = 25


@dataclass(frozen=True)
class Screen:
    """What ordinary rows look like, in columns `[U X] @ transform`."""

    transform: Array  # (d − 1, d − 1)
    beta: Array  # (p,)
    centre: Array  # (u,) of the domains' local coefficients, after any absorbed intercept
    spread: Array  # (u,) their standard deviations
    sd: float  # of a row of weight 1

    def weigh(self, rows: Rows) -> tuple[Rows, "Outliers"]:
        """New rows, judged as those of the fit were."""
        require_rows(rows)
        sample = _Sample.of(rows, self.transform)
        return _weigh(rows, sample, *_judge(sample, self, learn=False))


@dataclass(frozen=True)
class Outliers:
    screen: Screen
    index: pd.Index  # of the wild rows


def require_rows(rows: Rows) -> None:
    if rows.index is None:
        raise OptionError(
            "robust=True compares each row with the others of its domain, so it needs them all in "
            "memory. Call .compute() on a Dask frame; for a loaded fit, fit the data again."
        )


def find_outliers(rows: Rows, basis: Basis) -> tuple[Rows, Outliers]:
    """The rows with the wild ones weighted down. `basis` only conditions the columns."""
    transform = basis.transform[:-1, :-1]
    sample = _Sample.of(rows, transform)
    size, u = float(np.abs(sample.response).max()), len(sample.local)
    start = Screen(
        transform, np.zeros(len(sample.common)), np.zeros(u), np.full(u, 1e4 * size), size
    )
    return _weigh(rows, sample, *_judge(sample, start, learn=True))


class _Sample(NamedTuple):
    """The n rows, times the roots of their weights, domain by domain."""

    local: Array  # (u, n)
    common: Array  # (p, n)
    response: Array  # (n,)
    counts: Array  # (M,)
    order: Array  # (n,) their places among the usable rows
    index: pd.Index  # of the usable rows

    @classmethod
    def of(cls, rows: Rows, transform: Array) -> "_Sample":
        encoded, u = rows.encoded(), len(rows.layout.local)
        assert encoded.domain_codes is not None
        order = np.argsort(encoded.domain_codes, kind="stable")
        roots, origin = np.sqrt(encoded.weights[order]), rows.layout.origin
        design = (encoded.design[order] - np.array(origin or 0.0)).T * roots
        columns, counts = transform.T @ design[:-1], np.bincount(encoded.domain_codes)
        local = columns[:u] if origin is None else np.vstack([roots, columns[:u]])
        return cls(local, columns[u:], design[-1], counts, order, encoded.index)

    def by_domain(self, values: Array, operation: np.ufunc = np.add) -> Array:
        return operation.reduceat(values, np.cumsum(self.counts) - self.counts, axis=-1)

    def by_row(self, values: Array) -> Array:
        return np.repeat(values, self.counts, axis=-1)


def _judge(sample: _Sample, screen: Screen, learn: bool) -> tuple[Screen, Array, Array]:
    """The screen, which rows (n,) are wild, and their errors."""
    kept, counts = np.ones(len(sample.response), dtype=bool), sample.counts
    for turn in range(_MOST_ROUNDS):
        screen, errors, _ = _errors(sample, kept, screen, learn)
        sizes = np.abs(errors) * kept
        n_kept = sample.by_domain(1 * kept)
        typical = np.sqrt(sample.by_domain(sizes**2) / n_kept.clip(1))
        limit = np.minimum(_NEAR_WORST * sample.by_domain(sizes, np.maximum), 3 * typical)
        # A domain that has lost half its rows may just be noisy.
        least = CUTOFF * screen.sd * np.where(2 * n_kept > counts, 1, _NOISIEST)
        worst = sizes > sample.by_row(np.maximum(limit, least))
        if not worst.any() and (turn or not learn):  # the first round had no prior
            break
        kept &= ~worst
    for _ in range(_MOST_ROUNDS * (not kept.all())):
        screen, errors, own_sd = _errors(sample, kept, screen, learn)
        if learn:  # the median takes a noisy minority for wild
            screen = replace(screen, sd=max(screen.sd, _upper_sd(errors[kept])))
        limit = CUTOFF * own_sd.clip(screen.sd, _NOISIEST * screen.sd)
        back = ~kept & (np.abs(errors) <= sample.by_row(limit))
        if not back.any():
            break
        kept |= back
    return screen, ~kept, errors


def _errors(
    sample: _Sample, kept: Array, screen: Screen, learn: bool
) -> tuple[Screen, Array, Array]:
    """Fit the `kept` rows.

    Returns the screen, each row's error (n,) of prediction from the others, scaled to the variance
    of a residual, and each domain's residual standard deviation (M,).
    """
    local, weighted = sample.local, sample.local * kept
    information = np.array([sample.by_domain(column * local) for column in weighted])
    pivots = la.diagonal(information)
    pivots += np.maximum((screen.sd / screen.spread[:, None]) ** 2, 1e-10 * pivots.sum(axis=0))
    inverse = la.invert(information)[0]

    def own_fit(values: Array) -> tuple[Array, Array]:
        coefficients = la.matvec(inverse, sample.by_domain(weighted * values))
        return coefficients, values - la.dot(local, sample.by_row(coefficients))

    response = sample.response - screen.centre @ local
    if learn and len(screen.beta):
        within = np.array([own_fit(column)[1] for column in sample.common]) * kept
        beta = np.linalg.lstsq(within @ sample.common.T, within @ response, rcond=1e-9)[0]
        screen = replace(screen, beta=beta)
    deviations, resid = own_fit(response - screen.beta @ sample.common)
    leverage = sum(
        column * la.dot(sample.by_row(row), local)
        for column, row in zip(local, inverse, strict=True)
    )
    errors = resid / np.sqrt(np.where(kept, 1 - leverage, 1 + leverage).clip(1e-12))
    df = sample.by_domain(kept * (1 - leverage))
    own_sd = np.sqrt(sample.by_domain(kept * resid**2) / df.clip(1)) * (df > 1.5)
    if learn:
        sd = _typical_sd(errors[kept & (leverage < 1 - 1e-6)], errors[kept])
        agree = (df > 1.5) & (own_sd < CUTOFF * sd)
        centre, spread = _population(deviations[:, agree] if agree.sum() > 4 else deviations, sd)
        screen = replace(screen, centre=screen.centre + centre, spread=spread, sd=sd)
    return screen, errors, own_sd


def _typical_sd(*choices: Array) -> float:
    """By the median error; by a higher quantile where most rows are fitted exactly."""
    errors = next(choice for choice in choices if len(choice))
    upper = max(_upper_sd(errors), 1e-12 * float(np.abs(errors).max()), np.finfo(float).tiny)
    middle = float(np.median(np.abs(errors))) / 0.6745
    return middle if middle > 1e-3 * upper and middle > 0 else upper


def _upper_sd(errors: Array) -> float:
    return float(np.quantile(np.abs(errors), 0.9)) / 1.645


def _population(coefficients: Array, sd: float) -> tuple[Array, Array]:
    """A centre and a spread (u,) that cover all subgroups, from those of m domains (u, m)."""
    ordered, m = np.sort(coefficients, axis=1), coefficients.shape[1]
    outer = min(1 + m // 100, (m - 1) // 2)
    low, centre, high = ordered[:, [outer, m // 2, -1 - outer]].T
    return centre, np.maximum(np.maximum(high - centre, centre - low) / 2, sd)


def _weigh(
    rows: Rows, sample: _Sample, screen: Screen, wild: Array, errors: Array
) -> tuple[Rows, Outliers]:
    weights, places = np.ones(len(wild)), sample.order[wild]
    # Where most rows are wild they may agree with each other, so together they count as one.
    n_wild = sample.by_domain(1 * wild)
    sharers = sample.by_row(np.where(2 * n_wild > sample.counts, n_wild, 1))[wild]
    weights[places] = (screen.sd / errors[wild]).clip(-1, 1) ** 2 / sharers
    outliers = Outliers(screen, sample.index[np.sort(places)])
    return rows.reweighted(weights) if wild.any() else rows, outliers
