"""Each domain's rows, rotated into a few that carry all that the model can learn from them."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dpotrf

from diffs_mixed import _linalg as la
from diffs_mixed._parallel import thread_map
from diffs_mixed._typing import Array
from diffs_mixed.design.layout import Layout
from diffs_mixed.exceptions import IdentificationError, InputError
from diffs_mixed.lmm.absorption import centred, uncentred
from diffs_mixed.lmm.basis import Basis, orthonormalise, rounding_floor
from diffs_mixed.rows.source import Rows, Summaries

_CROSS_PRODUCT_PRECISION = 3e-7  # about the root of the machine precision
NO_WITHIN_VARIATION = 1e-10  # as a share of a column's sum of squares
_CHEAP_ENTRIES = 2**23
_WELL_CONDITIONED = 1e-3  # the least eigenvalue of correlations that cost few digits
_WIDE = 200  # global columns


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
    within_by_domain: Array | None  # (p + 1, p + 1, M)
    q: int
    log_weight_sum: float
    terms: Array | None = None  # (t, M) of the membership; see `mixture.prior`
    # (1 + d, M) total weights and means, under domain_effects. `counts` then lack one row each.
    absorbed: Array | None = None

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
        return int(self.counts.sum())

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
            df=self.nobs - int(self.rank.sum()) - int(seen.sum()),
        )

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


def by_domain_is_cheap(source: Rows) -> bool:
    """Whether each domain's cross-products of [X y] are small beside the data."""
    entries = (len(source.layout.common) + 1) ** 2 * len(source.domains)
    return entries <= max(_CHEAP_ENTRIES, 2 * source.nobs)


def reduce_source(source: Rows, by_domain: bool) -> tuple[Basis, Reduced]:
    """Choose the working coordinates and reduce the rows, as a rule in one pass over them."""
    layout, at_once = source.layout, by_domain and len(source.layout.common) < _WIDE

    def under(pilot: Array) -> tuple[Summaries, Array, Array]:
        rough, _ = orthonormalise(pilot, layout, np.zeros(pilot.shape[1]))
        floor = rounding_floor(np.linalg.norm(pilot, axis=0), rough)
        return source.summarise(rough, at_once), rough, floor

    pilot = source.pilot_rows()
    summaries, rough, floor = under(pilot / np.sqrt(len(pilot)))
    # Beyond memory the pilot is from one partition, which can be unlike the rest.
    if source.index is None and not _is_well_conditioned(summaries, len(layout.heterogeneous)):
        summaries, rough, floor = under(source.triangular_factor() / np.sqrt(source.nobs))
    basis, data = orthonormal_reduction(summaries, layout, rough, floor)
    if at_once or not by_domain:
        return basis, data
    # With many columns a second pass is cheaper than moving each domain's products to `basis`.
    summaries = source.summarise(basis.transform, by_domain)
    return basis, reduce_summaries(summaries, len(layout.heterogeneous))


def _is_well_conditioned(summaries: Summaries, q: int) -> bool:
    """For [Z E] and for [Z X y]; a column of E may well repeat one of X."""
    total, u = _total(summaries), len(summaries.local)
    sizes = np.sqrt(np.diag(total))
    if not (np.isfinite(total).all() and sizes.all()):
        return False
    correlations = total / sizes / sizes[:, None]
    parts = (correlations[np.ix_(at, at)] for at in (np.r_[:u], np.r_[:q, u : len(total)]))
    return all(np.linalg.eigvalsh(part)[0] > _WELL_CONDITIONED for part in parts)


def orthonormal_reduction(
    summaries: Summaries, layout: Layout, rough: Array, floor: Array | float = 0.0
) -> tuple[Basis, Reduced]:
    """From summaries under the transform `rough`, which it overwrites.

    That only conditions the cross-products; their totals fix the coordinates.
    """
    total = _total(summaries) / summaries.counts.sum()
    if (overflowed := ~np.isfinite(np.diag(total))).any():
        raise InputError(
            f"Some values of {layout.columns[overflowed.argmax()]!r}, with any weights, are too "
            "large beside the others to be squared. Correct them, or set them to NaN."
        )
    root = whole_root = _root(total)
    summaries, absorbed = centred(summaries)
    if absorbed is not None:
        root = _root(_total(summaries) / max(summaries.counts.sum(), 1))
    floor = np.maximum(floor, _CROSS_PRODUCT_PRECISION * np.linalg.norm(whole_root, axis=0))
    exact, dependent = orthonormalise(root, layout, floor)
    basis = Basis(layout, rough @ exact)
    if dependent.any():
        norms = np.linalg.norm(whole_root @ np.linalg.inv(rough), axis=0)
        _refuse_dependent(basis, dependent, norms)
    if absorbed is not None:
        absorbed[1:] = exact.T @ absorbed[1:]
    # What is left is a random column within the span of Z: it needs no coordinate of its own.
    exact[:, dependent] = 0
    data = reduce_summaries(summaries, len(layout.heterogeneous), exact)
    return basis, replace(data, absorbed=absorbed)


def reduce_summaries(summaries: Summaries, q: int, transform: Array | None = None) -> Reduced:
    """Reduce cross-products after a further triangular `transform`. Overwrites `summaries`."""
    summaries, absorbed = centred(summaries)
    local, rest, counts = summaries.local, summaries.rest, summaries.counts
    u, d, n_domains = local.shape
    rank = np.empty(n_domains, dtype=np.int64)
    if transform is not None:
        own, common = transform[:u, :u], transform[u:, u:]
        shift = np.linalg.solve(own + np.diag(np.diag(own) == 0), transform[:u, u:])

    def reduce_block(block: slice) -> Array:
        products = local[..., block]
        if transform is not None:
            products = np.tensordot(own.T, products, 1)
            products[:, :u] = la.times(products[:, :u], own)
        rows, rank[block] = la.semidefinite_rows(products, counts[block])
        explained = la.transpose(rows[:, u:])
        total = la.summed_product(explained, explained)
        if rest is not None:
            rest[..., block] -= la.gram(rows[:, u:])
        if transform is not None:
            rows[:, u:] = la.times(rows, np.r_[shift, common])
            if rest is not None:
                rest[..., block] = la.congruence(common.T, rest[..., block])
        local[..., block] = rows
        return total

    entries = max(u * d, 0 if rest is None else (d - u) ** 2)
    within = summaries.rest_total - sum(
        thread_map(reduce_block, la.domain_blocks(n_domains, entries))
    )
    if transform is not None:
        within = common.T @ within @ common
    return Reduced(local, rank, counts, within, rest, q, summaries.log_weight_sum, None, absorbed)


def as_summaries(data: Reduced, domains: pd.Index) -> Summaries:
    """The inverse of `reduce_summaries`."""
    u, common = data.u, data.rows[:, data.u :]
    local = la.matmul(la.transpose(data.rows[:, :u]), data.rows)
    explained = la.transpose(common)
    total = data.within + la.summed_product(explained, explained)
    rest = None if data.within_by_domain is None else data.within_by_domain + la.gram(common)
    summaries = Summaries(data.counts, local, total, rest, data.log_weight_sum, domains)
    return uncentred(summaries, data.absorbed)


def total_products(data: Reduced) -> Array:
    """(d, d) over all rows, about any absorbed intercepts."""
    columns = la.transpose(data.rows)
    products = la.summed_product(columns, columns)
    products[data.u :, data.u :] += data.within
    return products


def some_domains(data: Reduced, domains: Array) -> Reduced:
    """A copy of some, which may repeat. Sums that are not kept by domain are shared out."""
    counts, rank = data.counts[domains], data.rank[domains]
    by_domain, terms, absorbed = (
        None if part is None else part.take(domains, axis=-1)
        for part in (data.within_by_domain, data.terms, data.absorbed)
    )
    share = (counts - rank).sum() / max(data.residual_df.sum(), 1)
    within = data.within * share if by_domain is None else by_domain.sum(axis=-1)
    logs = data.log_weight_sum * counts.sum() / data.nobs
    rows = data.rows.take(domains, axis=-1)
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


def _total(summaries: Summaries) -> Array:
    local = summaries.local
    blocks = la.domain_blocks(local.shape[-1], local.shape[1])
    parts = thread_map(lambda block: local[..., block].sum(axis=-1), blocks)
    top = sum(parts, np.zeros(local.shape[:2]))
    return np.block([[top], [top[:, len(top) :].T, summaries.rest_total]])


def _root(total: Array) -> Array:
    """Rows with these cross-products. Cholesky's are ten times faster, where there are any."""
    upper, failed = dpotrf(total)
    return la.root_of(total).T if failed else upper


def _refuse_dependent(basis: Basis, dependent: Array, norms: Array) -> None:
    layout = basis.layout
    for j in basis.fixed_positions[dependent[basis.fixed_positions]]:
        raise IdentificationError(_collinear(layout, j, np.abs(basis.transform[:, j]) * norms))
    if dependent[-1]:
        raise IdentificationError(
            f"The response {layout.response!r} is constant, or the formula's terms fit it exactly, "
            "so there is no variation to model. Check the response, and that no term is computed "
            "from it."
        )
    design = basis.random_design[~dependent[: len(layout.local)]]
    design = design / np.linalg.norm(design, axis=0).clip(np.finfo(float).tiny)
    for j, name in enumerate(layout.random):
        if np.linalg.matrix_rank(design[:, : j + 1], tol=1e-9) <= j:
            raise IdentificationError(
                f"The random column {name!r} is zero or collinear with the random columns "
                "before it. Remove it from the formula's third part."
            )


def _remedy(name: str, partners: int) -> str:
    """One column of a term cannot be removed, but the constant that they sum to can."""
    if partners > 1 and "get_dummies(" in name:
        return "Write C(...) in place of pd.get_dummies(...)."
    if partners > 1 and "include_intercept=True" in name:
        return "The spline's columns sum to one: remove include_intercept=True."
    if partners > 1 and re.search(r"\b(cr|cc|te)\((?!.*constraints)", name):
        return 'The spline\'s columns sum to one: add constraints="center" to its arguments.'
    return "Remove one of them from the formula."


def _collinear(layout: Layout, position: int, contributions: Array) -> str:
    name = layout.columns[position]
    involved = np.flatnonzero(contributions[:position] > 1e-6 * contributions.max())
    if not len(involved) and layout.absorbs_intercepts:
        return (
            f"The column {name!r} is constant within each domain, so the domains' intercepts "
            "leave it no effect. Remove its term from the formula, or drop domain_effects=True."
        )
    if not len(involved):
        return f"The column {name!r} is zero in every row. Remove its term from the formula."
    others = ", ".join(repr(layout.columns[j]) for j in involved[:8])
    others += ", ..." * (len(involved) > 8) + " within domains" * layout.absorbs_intercepts
    return (
        f"The column {name!r} is collinear with {others}, so "
        f"their effects cannot be told apart. {_remedy(name, len(involved))}"
    )
