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
from diffs_mixed.reduce.own_fits import OwnFits, SortedRows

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
    # The standard deviation of the step from a domain's first response, which only a lag reads, to
    # its next. 0 if that is unknown.
    first_step: float = 0.0


@dataclass(frozen=True)
class Outliers:
    screen: Screen
    index: pd.Index  # of the wild rows


def learned(sample: SortedRows, transform: Array, beta: Array) -> Screen | None:
    """None if there is no typical error. `beta` (p,) serves where the sample says nothing."""
    size, u = float(np.abs(sample.response).max()), len(sample.local)
    start = Screen(transform, beta, np.zeros(u), np.full(u, 1e4 * size), size)
    try:
        return _judge(sample, start, learn=True)[0]
    except _NoNoise:
        return None


def sizes_and_weights(sample: SortedRows, screen: Screen) -> tuple[Array, Array]:
    """(n,) each row's error in standard deviations, at most `CUTOFF` if ordinary, and weight."""
    errors, sizes = _judge(sample, screen, learn=False)[1:]
    wild, weights = sizes > screen.cutoff, np.ones(len(sizes))
    # Where most rows are wild they may agree with each other, so together they count as one.
    n_wild = sample.by_domain(1 * wild)
    sharers = sample.by_row(np.where(2 * n_wild > sample.counts, n_wild, 1))[wild]
    weights[wild] = (screen.sd / errors[wild]).clip(-1, 1) ** 2 / sharers
    return sizes, weights


class _NoNoise(Exception):
    """Each deletion leaves more rows exact and so condemns others, until rounding decides."""


def _judge(sample: SortedRows, screen: Screen, learn: bool) -> tuple[Screen, Array, Array]:
    """The screen, and each row's error (n,) as it is and in standard deviations."""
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
        step = np.linalg.lstsq(products[:, :-1], products @ np.r_[-screen.beta, 1], rcond=1e-9)[0]
        screen = replace(screen, beta=screen.beta + step)
    parts = zip(*thread_map(lambda fit: fit.at(screen.beta), fits), strict=True)
    deviations, errors, telling, df, rss = (np.concatenate(part, axis=-1) for part in parts)
    own_sd = np.sqrt(rss / df.clip(1)) * (df > 1.5)
    if learn:
        sd = _typical_sd(errors[telling if telling.any() else kept])
        agree = (df > 1.5) & (own_sd < CUTOFF * sd)
        centre, spread = population(deviations[:, agree] if agree.sum() > 4 else deviations, sd)
        screen = replace(screen, centre=screen.centre + centre, spread=spread, sd=sd)
    # A row that counted toward its own yardstick could never be far, which would fake a gap.
    df, rss = sample.by_row(df) - kept, sample.by_row(rss) - kept * errors**2
    return screen, errors, np.sqrt(rss.clip(0) / df.clip(1)) * (df > 1.5)


def _typical_sd(errors: Array) -> float:
    """By the median error; by a higher quantile where most rows are fitted exactly."""
    middle, upper, largest = _spreads(errors)
    upper = max(upper, 1e-12 * largest, np.finfo(float).tiny)
    return middle if middle > 1e-3 * upper else upper


def _spreads(errors: Array) -> tuple[float, float, float]:
    """The standard deviation by the median size and by the ninth decile, and the largest size."""
    middle, upper, largest = np.quantile(np.abs(errors), [0.5, 0.9, 1], overwrite_input=True)
    return float(middle) / 0.6745, float(upper) / 1.645, float(largest)


def population(coefficients: Array, sd: float) -> tuple[Array, Array]:
    """A centre and a spread (u,) that cover all subgroups, from those of m domains (u, m)."""
    ordered, m = np.sort(coefficients, axis=1), coefficients.shape[1]
    outer = min(1 + m // 100, (m - 1) // 2)
    low, centre, high = ordered[:, [outer, m // 2, -1 - outer]].T
    return centre, np.maximum(np.maximum(high - centre, centre - low) / 2, sd)
