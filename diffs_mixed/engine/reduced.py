"""Each domain's rows, rotated into a few that carry all that the model can learn from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.factored import Products

_FAR_HEAVIER = 100  # than the median domain

NO_WITHIN_VARIATION = 1e-10  # as a share of a column's sum of squares


@dataclass(frozen=True)
class WithinFit:
    """The regression that gives every domain its own local coefficients."""

    beta: Array  # (p,) zero along directions that it cannot identify
    directions: Array  # (p, p) orthonormal
    shares: Array  # (p,) each direction's sum of squares within domains, over the row count
    rss: float
    df: int

    @property
    def starting_scale(self) -> float:
        """σ², or half the working response's variance if no rows are left to estimate it."""
        return self.rss / self.df if self.df > 0 else 0.5


@dataclass(frozen=True)
class Reduced:
    """The data in working coordinates, with columns [Z E X y].

    An orthogonal rotation of a domain's weighted rows leaves its local columns U = [Z E] nonzero
    in `rank` rows only. Those are `rows`. The others involve neither α nor the random effects, so
    their cross-products are enough.
    """

    rows: Array  # (u, d, M) upper triangular, and zero where a domain lacks rank
    rank: Array  # (M,)
    counts: Array  # (M,)
    within: Array  # (p + 1, p + 1) cross-products of [X y] in the other rows
    within_by_domain: Products | None  # (p + 1, p + 1, M)
    q: int
    log_weight_sum: float
    terms: Array | None = None  # (t, M) of the membership; see `engine.prior`
    # (1 + d, M) total weights and means, under domain_effects. `counts` then lack one row each.
    absorbed: Array | None = None
    frequency: Array | None = None  # (M,) how many domains each counts as, if not as one

    @property
    def row_counts(self) -> Array:
        """(M,) as the user counts them."""
        return self.counts if self.absorbed is None else self.counts + 1

    @property
    def u(self) -> int:
        return self.rows.shape[0]

    @property
    def p(self) -> int:
        return len(self.within) - 1

    @property
    def n_domains(self) -> int:
        return self.rows.shape[-1]

    @cached_property
    def nobs(self) -> int:
        return round(self.total(self.counts))

    def total(self, values: Array | None = None) -> float:
        """Of values (M,), or else of the domains, each counted by its frequency."""
        if self.frequency is None:
            return float(self.n_domains if values is None else values.sum())
        return float(self.frequency.sum() if values is None else values @ self.frequency)

    @cached_property
    def residual_df(self) -> Array:
        """(M,) the rows that are left when a domain has fitted its local columns."""
        df: Array = self.counts - self.rank
        return df

    @cached_property
    def within_fit(self) -> WithinFit:
        values, directions = np.linalg.eigh(self.within[:-1, :-1])
        seen = values > NO_WITHIN_VARIATION * self.nobs
        moments = directions[:, seen].T @ self.within[:-1, -1]
        coefficients = moments / values[seen]
        return WithinFit(
            beta=directions[:, seen] @ coefficients,
            directions=directions,
            shares=np.where(seen, values / self.nobs, 0.0),
            rss=max(float(self.within[-1, -1] - moments @ coefficients), 0.0),
            df=self.nobs - round(self.total(self.rank)) - int(seen.sum()),
        )

    def frequency_of(self, block: slice) -> Array | None:
        return None if self.frequency is None else self.frequency[block]

    def blocks(self) -> list[slice]:
        return la.domain_blocks(self.n_domains, self.rows.shape[0] * self.rows.shape[1])

    def with_beta(self, beta: Array, domains: slice | Array = slice(None)) -> Array:
        """(u, u + 1, m) the rows of [U, y − Xβ]."""
        rows = self.rows[..., domains]
        resid = np.r_[-beta, 1.0] @ rows[:, self.u :]
        return np.concatenate([rows[:, : self.u], resid[:, None]], axis=1)


def whiten(rows: Array, factor: Array) -> tuple[Array, Array]:
    """Rows (u, k, m) made independent, and the log determinant of their covariance over σ².

    `factor`, (u, c) or (u, c, m), is a root of the local coefficients' covariance over σ².
    """
    if not factor.any():
        return rows, np.zeros(rows.shape[-1])
    spread = la.times(rows[:, : len(rows)], factor)
    covariance = la.matmul(spread, la.transpose(spread))
    la.diagonal(covariance)[...] += 1
    return la.whitened(covariance, rows)


def total_products(data: Reduced) -> Array:
    """(d, d) over all rows, about any absorbed intercepts."""
    columns = la.transpose(data.rows)
    products = la.summed_product(columns, columns)
    products[data.u :, data.u :] += data.within
    return products


def some_domains(data: Reduced, domains: Array) -> Reduced:
    """A copy of some, which may repeat. Sums that are not kept by domain are shared out."""
    assert data.frequency is None, "take the domains before `Doubt.completed` copies them"
    counts, rank = data.counts[domains], data.rank[domains]
    terms, absorbed = (
        None if part is None else part.take(domains, axis=-1)
        for part in (data.terms, data.absorbed)
    )
    whole = data.within_by_domain
    by_domain = None if whole is None else whole.take(domains, axis=-1)
    share = (counts - rank).sum() / max(data.residual_df.sum(), 1)
    within = data.within * share if by_domain is None else by_domain.sum(axis=-1)
    logs = data.log_weight_sum * counts.sum() / data.nobs
    rows = np.empty((*data.rows.shape[:2], len(domains)))

    def fill(block: slice) -> None:
        rows[..., block] = data.rows[..., domains[block]]

    list(thread_map(fill, la.domain_blocks(len(domains), len(rows) * rows.shape[1])))
    return Reduced(rows, rank, counts, within, by_domain, data.q, logs, terms, absorbed)


def reweighted(data: Reduced, weights: Array) -> Reduced:
    """The same data with each domain's rows given a further precision weight."""
    assert data.within_by_domain is not None
    by_domain = data.within_by_domain * weights
    absorbed = data.absorbed
    return replace(
        data,
        absorbed=None if absorbed is None else np.vstack([absorbed[0] * weights, absorbed[1:]]),
        rows=data.rows * np.sqrt(weights),
        within=by_domain.sum(axis=-1),
        within_by_domain=by_domain,
        log_weight_sum=data.log_weight_sum + float(data.counts @ np.log(weights)),
    )


def domain_sizes(rows: Array) -> Array:
    return np.einsum("ijm,ijm->m", rows, rows)


def is_lopsided(data: Reduced) -> bool:
    """Whether some domain knows so much that, without random effects, it alone would count."""
    sizes = domain_sizes(data.rows[:, : data.u])
    return bool(2 * np.count_nonzero(_FAR_HEAVIER * sizes < sizes.max()) > len(sizes))
