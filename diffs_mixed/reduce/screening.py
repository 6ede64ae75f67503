"""The screen for wild rows, learned and applied wherever the rows live."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, solve_triangular

from diffs_mixed.base import linalg as la
from diffs_mixed.base.options import WILD_CUTOFF as CUTOFF
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import positions_in, sort_order
from diffs_mixed.engine import factored
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.lagged_slips import (
    Verdicts,
    typical_first_step,
    with_readers,
    without_leverage,
)
from diffs_mixed.reduce.own_fits import Earlier, SortedRows
from diffs_mixed.reduce.reduction import as_summaries
from diffs_mixed.reduce.robust import Outliers, Screen, learned, population, sizes_and_weights
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.source import EncodedRows, Rows

TAIL = 50  # ordinary rows whose errors are kept, to extrapolate from
SAMPLE_ROWS = 2**18  # from which the screen is learned
_SAMPLE_ENTRIES = 2**24  # or fewer, if the design is wide
_LEAST_DOMAINS = 100  # in a sample, to span the subgroups; long ones are then thinned
_COMMONEST = 20
_LEAST_STEPS = 20  # first ones of new rows, to show their typical size


class History(NamedTuple):
    """A fit's domains, beside whose earlier rows the new ones are judged."""

    domains: pd.Index
    earlier: Earlier  # and last, of a domain without rows

    @classmethod
    def of(
        cls, domains: pd.Index, basis: Basis, data: Reduced, sums: Array, transform: Array
    ) -> "History":
        """In the columns of a screen with this `transform`. `sums` are the residual ones."""
        summaries = as_summaries(replace(data, within_by_domain=None), domains)
        products = summaries.local
        mapping = solve_triangular(basis.transform, block_diag(transform, 1))
        if summaries.sums is not None:
            products = np.concatenate([summaries.sums[1 : data.u + 1, None], products], axis=1)
            products, mapping = np.vstack([summaries.sums[None], products]), block_diag(1, mapping)
        own = mapping[: len(products), : len(products)]
        parts = la.times(np.tensordot(own.T, products, 1), mapping), sums * basis.unit**2
        padded = (np.insert(p, p.shape[-1], 0, axis=-1) for p in (*parts, data.residual_df))
        return cls(domains, Earlier(*padded))

    def coefficients(self, beta: Array) -> Array:
        """(u, M) each domain's own, at the screen's β."""
        products = self.earlier.products[..., :-1]
        information, u = products[:, : len(products)].copy(), len(products)
        pivots = la.diagonal(information)
        pivots += 1e-8 * pivots.sum(axis=0).clip(1e-8)
        return la.matvec(la.invert(information)[0], np.r_[-beta, 1.0] @ products[:, u:])

    def screen(self, basis: Basis, beta: Array, scale: float, new: Rows) -> Screen:
        """For the `new` rows of a fit that needed none, from its working β and σ²."""
        beta, sd = _in_screen(basis, beta), float(np.sqrt(scale) * basis.unit)
        centre, spread = population(self.coefficients(beta), sd)
        step = typical_first_step(new) if len(new.domains) >= _LEAST_STEPS else 0.0
        return Screen(basis.transform[:-1, :-1], beta, centre, spread, sd, first_step=step)


@dataclass(frozen=True)
class Judgement:
    """Of the rows' errors in standard deviations. It adds over sets of whole domains."""

    screen: Screen
    history: History | None
    far: pd.DataFrame  # by label, the `size`, `time` and `is_echo` of the rows beyond `CUTOFF`
    domains: pd.Index  # of each of those
    ordinary: Array  # the largest other sizes
    commonest: pd.Series  # by response, its count

    def __add__(self, other: "Judgement") -> "Judgement":
        return replace(
            self,
            far=pd.concat([self.far, other.far]),
            domains=self.domains.append(other.domains),
            ordinary=np.sort(np.r_[self.ordinary, other.ordinary])[-TAIL:],
            commonest=self.commonest.add(other.commonest, fill_value=0),
        )

    @property
    def sizes(self) -> Array:
        """A response that later rows read counts once."""
        return np.r_[self.far["size"][~self.far["is_echo"]], self.ordinary]

    def weigh(
        self, rows: Rows, cutoff: float, last: pd.Series | None = None
    ) -> tuple[Rows, Outliers]:
        """With those beyond `cutoff` weighted down. Any at the `last` times are not listed."""
        screen, wild = replace(self.screen, cutoff=cutoff), self.far["size"].to_numpy() > cutoff
        if wild.any():
            change = partial(_weighed, screen, self.history, self.domains[wild].unique())
            rows = rows.changed_by_domain(change)
        if last is not None:
            wild &= self.far["time"].to_numpy() != last.reindex(self.domains).to_numpy()
        labels = self.far.index[wild]
        # Shuffled partitions have lost the frame's order.
        return rows, Outliers(screen, labels[sort_order(labels)] if rows.index is None else labels)


def learn(rows: Rows, basis: Basis, data: Reduced) -> Screen | None:
    """From a sample of the domains, which in small data is all. None if no error is typical."""
    width = len(rows.layout.columns)
    size = min(SAMPLE_ROWS, max(_SAMPLE_ENTRIES // width, 20 * width))
    shares = sample_shares(data, size)
    gathered = rows.gather(pd.Series(shares, rows.domains)[shares > 0])
    screen = learn_from(without_leverage(gathered, rows.response_lags), basis, data)
    return screen and replace(screen, first_step=typical_first_step(rows))


def largest_residuals(rows: Rows, basis: Basis, data: Reduced) -> Array:
    """(M,) about each domain's own least-squares fit."""
    transform, beta = basis.transform[:-1, :-1], _in_screen(basis, data.within_fit.beta)
    own = History.of(rows.domains, basis, data, data.counts, transform).coefficients(beta)
    transform, u = block_diag(1, transform) if len(own) > data.u else transform, len(own)
    return rows.peaks(np.r_[-transform[:, u:] @ beta, 1], -transform[:u, :u] @ own)


def sample_shares(data: Reduced, n_rows: int) -> Array:
    """(M,) of each domain's rows, for about so many in all."""
    counts, shares = data.row_counts, np.zeros(data.n_domains)
    wanted = max(_LEAST_DOMAINS, int(len(counts) * (n_rows / counts.sum())))
    chosen = np.random.default_rng(0).permutation(len(counts))[:wanted]
    # A rare level has a high leverage, and its effect would make its rows wild if it were missed.
    leverage = (data.rows[:, data.u : -1] ** 2).sum(axis=(0, 1))
    if data.within_by_domain is not None:
        leverage += factored.diagonal(data.within_by_domain)[:-1].sum(axis=0)
    chosen = np.union1d(chosen, np.argsort(-leverage / counts)[: wanted // 4])
    shares[chosen] = 1 if wanted > _LEAST_DOMAINS else n_rows / counts[chosen].sum()
    return shares.clip(max=1)


def learn_from(gathered: Array, basis: Basis, data: Reduced) -> Screen | None:
    beta = _in_screen(basis, data.within_fit.beta)
    return learned(in_order(gathered, basis), basis.transform[:-1, :-1], beta)


def in_order(gathered: Array, basis: Basis) -> SortedRows:
    transform = basis.transform[:-1, :-1]
    return SortedRows.of(gathered[0], gathered[1], gathered[2:], basis.layout, transform)[0]


def _in_screen(basis: Basis, beta: Array) -> Array:
    """(p,) a working β, for the response in its own units."""
    u = len(basis.layout.local)
    common = basis.transform[u:-1, u:]
    shift = solve_triangular(common[:, :-1], common[:, -1]) if len(beta) else 0
    return (beta - shift) / basis.transform[-1, -1]


def judge(rows: Rows, screen: Screen, history: History | None = None) -> Judgement:
    return rows.ask_by_domain(partial(_judgement, screen, history))


def _judgement(screen: Screen, history: History | None, rows: MemoryRows) -> Judgement:
    encoded, (sizes, _, is_echo) = _by_row(screen, history, rows)
    assert encoded.domain_codes is not None
    far, times = sizes > CUTOFF, 0 * sizes if encoded.times is None else encoded.times
    columns = {"size": sizes[far], "time": times[far], "is_echo": is_echo[far]}
    table = pd.DataFrame(columns, encoded.index[far])
    values, counts = np.unique(encoded.design[:, -1], return_counts=True)
    ordinary = np.sort(sizes[~far])[-TAIL:]
    commonest = pd.Series(counts, values).nlargest(_COMMONEST)
    domains = rows.domains[encoded.domain_codes[far]]
    return Judgement(screen, history, table, domains, ordinary, commonest)


def _weighed(
    screen: Screen, history: History | None, domains: pd.Index, rows: MemoryRows
) -> MemoryRows:
    """Only these `domains` have wild rows."""
    part = rows.among(domains)
    return rows.reweighted(_by_row(screen, history, part)[1].weights, part) if part.nobs else rows


def _by_row(
    screen: Screen, history: History | None, rows: MemoryRows
) -> tuple[EncodedRows, Verdicts]:
    encoded, results = rows.encoded(), np.empty((2, rows.nobs))
    assert encoded.domain_codes is not None
    sample, order = SortedRows.of(
        encoded.domain_codes, encoded.weights, encoded.design.T, rows.layout, screen.transform
    )
    if history is not None:
        at = positions_in(history.domains, rows.domains)
        sample = replace(sample, earlier=history.earlier.at(at))
    results[:, order] = sizes_and_weights(sample, screen)
    own = Verdicts(results[0], results[1], np.zeros(rows.nobs, bool))
    return encoded, with_readers(own, rows, encoded, screen)
