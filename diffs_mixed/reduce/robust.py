"""Find wild responses, and weight them so that each counts as a row that says almost nothing.

Each domain is fitted with its own local coefficients, under a wide prior that only judges those
whose rows are few. Its worst rows are deleted until the rest agree; then those that the rest
predict well enough are taken back. A weight of (σ / residual)² leaves a wild row the residual of
an ordinary one, so σ² and the degrees of freedom need no correction and no domain is lost.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from diffs_mixed.base.options import WILD_CUTOFF as CUTOFF
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import OptionError
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.own_fits import OwnFits, Places, SortedRows
from diffs_mixed.rows.source import Rows

_NOISIEST = 15.0  # a domain's own standard deviation is believed up to this multiple of the typical
_NEAR_WORST = 0.75  # rows this close to their domain's worst go with it; its neighbours fall short
_MOST_ROUNDS = 25
MOST_WILD_SHARE = 0.1  # twice what the rule is meant for
_EXACT = 1e-5  # a standard deviation below this share of the response's is only rounding


@dataclass(frozen=True)
class Screen:
    """What ordinary rows look like, in columns `[U X] @ transform`."""

    transform: Array  # (d − 1, d − 1)
    beta: Array  # (p,)
    centre: Array  # (u,) of the domains' local coefficients, after any absorbed intercept
    spread: Array  # (u,) their standard deviations
    sd: float  # of a row of weight 1
    cutoff: float = CUTOFF  # of a wild row's error, in standard deviations of its domain's

    def weigh(self, rows: Rows) -> tuple[Rows, "Outliers"]:
        """New rows, judged as those of the fit were."""
        require_rows(rows)
        sample, places = SortedRows.of(rows, self.transform)
        return Judgement(rows, sample, places, *_judge(sample, self, learn=False)).weigh(
            self.cutoff
        )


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


@dataclass(frozen=True)
class Judgement:
    """Each of n rows' error, were it predicted from the ordinary rows of its domain."""

    rows: Rows
    sample: SortedRows
    places: Places
    screen: Screen
    errors: Array  # (n,)
    sizes: Array  # (n,) in standard deviations; at most `CUTOFF` for the ordinary ones

    @property
    def tied_share(self) -> float:
        """Of the rows that have the commonest response."""
        return np.unique(self.sample.recorded, return_counts=True)[1].max() / len(self.sizes)

    def largest(self, n_ordinary: int) -> Array:
        """In falling order, the `sizes` beyond `CUTOFF` and so many more."""
        count = min(int((self.sizes > CUTOFF).sum()) + n_ordinary, len(self.sizes))
        return -np.sort(np.partition(-self.sizes, count - 1)[:count])

    def weigh(self, cutoff: float) -> tuple[Rows, Outliers]:
        """The rows, with those beyond `cutoff` weighted down."""
        sample, wild = self.sample, self.sizes > cutoff
        weights, at = np.ones(len(wild)), self.places.order[wild]
        # Where most rows are wild they may agree with each other, so together they count as one.
        n_wild = sample.by_domain(1 * wild)
        sharers = sample.by_row(np.where(2 * n_wild > sample.counts, n_wild, 1))[wild]
        weights[at] = (self.screen.sd / self.errors[wild]).clip(-1, 1) ** 2 / sharers
        outliers = Outliers(replace(self.screen, cutoff=cutoff), self.places.index[np.sort(at)])
        return self.rows.reweighted(weights) if wild.any() else self.rows, outliers


def judge(rows: Rows, basis: Basis) -> Judgement | None:
    """None if there is no typical error. `basis` only conditions the columns."""
    if rows.index is None:
        return None
    transform = basis.transform[:-1, :-1]
    sample, places = SortedRows.of(rows, transform)
    size, u = float(np.abs(sample.response).max()), len(sample.local)
    start = Screen(
        transform, np.zeros(len(sample.common)), np.zeros(u), np.full(u, 1e4 * size), size
    )
    try:
        return Judgement(rows, sample, places, *_judge(sample, start, learn=True))
    except _NoNoise:
        return None


class _NoNoise(Exception):
    """Each deletion leaves more rows exact and so condemns others, until rounding decides."""


def _judge(sample: SortedRows, screen: Screen, learn: bool) -> tuple[Screen, Array, Array]:
    """The screen, and the `errors` and `sizes` of a `Judgement`."""
    screen, kept, errors, own_sd = _delete(sample, screen, learn)
    few_kept = kept.mean() < 1 - MOST_WILD_SHARE
    if learn and few_kept and screen.sd < _EXACT * sample.response[kept].std():
        raise _NoNoise

    def sizes() -> Array:
        return np.abs(errors) / own_sd.clip(screen.sd, _NOISIEST * screen.sd)

    for _ in range(_MOST_ROUNDS * (not kept.all())):
        screen, errors, own_sd = _errors(sample, kept, screen, learn)
        if learn:  # the median takes a noisy minority for wild
            screen = replace(screen, sd=max(screen.sd, _spreads(errors[kept])[1]))
        if not (back := ~kept & (sizes() <= CUTOFF)).any():
            break
        kept |= back
    return screen, errors, np.where(kept, sizes().clip(0, CUTOFF), sizes())


def _delete(sample: SortedRows, screen: Screen, learn: bool) -> tuple[Screen, Array, Array, Array]:
    """The screen, the rows (n,) that are left when they agree, and the rest of `_errors`."""
    kept, counts = np.ones(len(sample.response), dtype=bool), sample.counts
    for turn in range(_MOST_ROUNDS):
        screen, errors, own_sd = _errors(sample, kept, screen, learn)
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
    return screen, kept, errors, own_sd


def _errors(
    sample: SortedRows, kept: Array, screen: Screen, learn: bool
) -> tuple[Screen, Array, Array]:
    """Fit the `kept` rows.

    Returns the screen, each row's error (n,) of prediction from the others, scaled to the variance
    of a residual, and the residual standard deviation (n,) of the others in its domain.
    """
    prior = (screen.sd / screen.spread) ** 2

    def prepare(block: tuple[slice, SortedRows]) -> OwnFits:
        return OwnFits(block[1], kept[block[0]], prior, screen.centre)

    fits = [*thread_map(prepare, sample.blocks)]
    if learn and len(screen.beta):
        products = np.sum([*thread_map(OwnFits.within_products, fits)], axis=0)
        beta = np.linalg.lstsq(products[:, :-1], products[:, -1], rcond=1e-9)[0]
        screen = replace(screen, beta=beta)
    parts = zip(*thread_map(lambda fit: fit.at(screen.beta), fits), strict=True)
    deviations, errors, telling, df, rss = (np.concatenate(part, axis=-1) for part in parts)
    own_sd = np.sqrt(rss / df.clip(1)) * (df > 1.5)
    if learn:
        sd = _typical_sd(errors[telling if telling.any() else kept])
        agree = (df > 1.5) & (own_sd < CUTOFF * sd)
        centre, spread = _population(deviations[:, agree] if agree.sum() > 4 else deviations, sd)
        screen = replace(screen, centre=screen.centre + centre, spread=spread, sd=sd)
    # A row that counted toward its own yardstick could never be far, which would fake a gap.
    df, rss = sample.by_row(df) - kept, sample.by_row(rss) - kept * errors**2
    return screen, errors, np.sqrt(rss.clip(0) / df.clip(1)) * (df > 1.5)


def _typical_sd(errors: Array) -> float:
    """By the median error; by a higher quantile where most rows are fitted exactly."""
    middle, upper, largest = _spreads(errors)
    upper = max(upper, 1e-12 * largest, np.finfo(float).tiny)
    return middle if middle > 1e-3 * upper and middle > 0 else upper


def _spreads(errors: Array) -> tuple[float, float, float]:
    """The standard deviation by the median size and by the ninth decile, and the largest size."""
    middle, upper, largest = np.quantile(np.abs(errors), [0.5, 0.9, 1], overwrite_input=True)
    return float(middle) / 0.6745, float(upper) / 1.645, float(largest)


def _population(coefficients: Array, sd: float) -> tuple[Array, Array]:
    """A centre and a spread (u,) that cover all subgroups, from those of m domains (u, m)."""
    ordered, m = np.sort(coefficients, axis=1), coefficients.shape[1]
    outer = min(1 + m // 100, (m - 1) // 2)
    low, centre, high = ordered[:, [outer, m // 2, -1 - outer]].T
    return centre, np.maximum(np.maximum(high - centre, centre - low) / 2, sd)
