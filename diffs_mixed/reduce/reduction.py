"""From the rows' cross-products to `Reduced`, and back."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dpotrf

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import spans, thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import Layout
from diffs_mixed.engine.factored import Factored
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.residuals import sums_at
from diffs_mixed.exceptions import InputError
from diffs_mixed.reduce.basis import Basis, orthonormalise, rounding_floor
from diffs_mixed.reduce.identification import refuse_dependent
from diffs_mixed.rows.source import Rows, Summaries

_CROSS_PRODUCT_PRECISION = 3e-7  # about the root of the machine precision
_CENTRING_ROUNDING = 1e-12  # of a sum of squares about the origin
_CHEAP_ENTRIES = 2**23
_WELL_CONDITIONED = 1e-3  # the least eigenvalue of correlations that cost few digits
_WIDE = 200  # global columns
_SHARES = 50  # of the domains; each takes a scan of all the rows' labels


def by_domain_is_cheap(source: Rows) -> bool:
    """Whether each domain's cross-products of [X y] are small beside the data."""
    entries = (len(source.layout.common) + 1) ** 2 * len(source.domains)
    return entries <= max(_CHEAP_ENTRIES, 2 * source.nobs)


def reduce_source(source: Rows, by_domain: bool) -> tuple[Basis, Reduced]:
    """Choose the working coordinates and reduce the rows, as a rule in one pass over them."""
    layout, is_short = source.layout, _has_short_domains(source)
    at_once = by_domain and len(layout.common) < _WIDE and not is_short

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
    if is_short and 2 * data.residual_df.max() < data.p:
        return basis, replace(data, within_by_domain=_factored(source, basis.transform, data))
    # With many columns a second pass is cheaper than moving each domain's products to `basis`.
    return basis, reduce_under(source, basis.transform, by_domain)


def _has_short_domains(source: Rows) -> bool:
    """Whether each domain's cross-products would take far more memory than its rows do there."""
    has_few_rows = 2 * source.nobs < len(source.layout.common) * len(source.domains)
    return has_few_rows and source.index is not None and not by_domain_is_cheap(source)


def _factored(source: Rows, transform: Array, data: Reduced) -> Factored:
    """`within_by_domain`, from a share of the domains at a time."""
    rank = max(int(data.residual_df.max()), 1)
    rows = la.zeros(rank, data.p + 1, data.n_domains)
    for span in spans(data.n_domains, -(-data.n_domains // _SHARES)):
        some = reduce_under(source.among(source.domains[span]), transform, by_domain=True)
        rows[..., span] = la.pivoted_rows(np.asarray(some.within_by_domain), rank)
    return Factored(rows)


def reduce_under(source: Rows, transform: Array, by_domain: bool) -> Reduced:
    """One pass over the rows, in coordinates that are already chosen."""
    summaries = source.summarise(transform, by_domain)
    return reduce_summaries(summaries, len(source.layout.heterogeneous))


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
    summaries, absorbed = _centred(summaries)
    if absorbed is not None:
        root = _root(_total(summaries) / max(summaries.counts.sum(), 1))
    floor = np.maximum(floor, _CROSS_PRODUCT_PRECISION * np.linalg.norm(whole_root, axis=0))
    exact, dependent = orthonormalise(root, layout, floor)
    basis = Basis(layout, rough @ exact)
    if dependent.any():
        norms = np.linalg.norm(whole_root @ np.linalg.inv(rough), axis=0)
        refuse_dependent(basis, dependent, norms)
    if absorbed is not None:
        absorbed[1:] = exact.T @ absorbed[1:]
    # What is left is a random column within the span of Z: it needs no coordinate of its own.
    exact[:, dependent] = 0
    data = reduce_summaries(summaries, len(layout.heterogeneous), exact)
    return basis, replace(data, absorbed=absorbed)


def reduce_summaries(summaries: Summaries, q: int, transform: Array | None = None) -> Reduced:
    """Reduce cross-products after a further triangular `transform`. Overwrites `summaries`."""
    summaries, absorbed = _centred(summaries)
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
    by_domain = data.within_by_domain
    rest = None if by_domain is None else np.asarray(by_domain) + la.gram(common)
    summaries = Summaries(data.counts, local, total, rest, data.log_weight_sum, domains)
    return _uncentred(summaries, data.absorbed)


def _centred(summaries: Summaries) -> tuple[Summaries, Array | None]:
    """About each domain's own means, if it has an intercept. Overwrites `summaries`.

    What is left are the n − 1 contrasts of a domain's n rows that the intercept does not reach, so
    every later stage has the right degrees of freedom without knowing of it.
    Also returns (1 + d, M): each domain's total weight, and then its means.
    """
    sums, local, rest = summaries.sums, summaries.local, summaries.rest
    if sums is None:
        return summaries, None
    u, totals, means = len(local), sums[0], sums[1:] / sums[0]
    raw = la.diagonal(local[:, :u]).copy()
    local -= sums[1 : u + 1, None] * means
    # A column that is constant in a domain must not leave rounding errors that count as rank.
    varies = la.diagonal(local[:, :u]) > _CENTRING_ROUNDING * raw
    local *= varies[:, None]
    local[:, :u] *= varies
    if rest is not None:
        rest -= sums[u + 1 :, None] * means[u:]
    within = replace(
        summaries,
        counts=summaries.counts - 1,
        rest_total=summaries.rest_total - sums[u + 1 :] @ means[u:].T,
        log_weight_sum=summaries.log_weight_sum - float(np.log(totals).sum()),
        sums=None,
    )
    return within, np.vstack([totals, means])


def _uncentred(summaries: Summaries, absorbed: Array | None) -> Summaries:
    """The inverse of `_centred`."""
    if absorbed is None:
        return summaries
    u, totals, means = len(summaries.local), absorbed[0], absorbed[1:]
    sums, rest = means * totals, summaries.rest
    return replace(
        summaries,
        counts=summaries.counts + 1,
        local=summaries.local + sums[:u, None] * means,
        rest_total=summaries.rest_total + sums[u:] @ means[u:].T,
        rest=None if rest is None else rest + sums[u:, None] * means[u:],
        log_weight_sum=summaries.log_weight_sum + float(np.log(totals).sum()),
        sums=np.vstack([totals, sums]),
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


def residual_sums(source: Rows, basis: Basis, data: Reduced) -> Array:
    """(M,) at the within-domain β, on `counts − rank` degrees of freedom."""
    if data.within_by_domain is not None:
        return sums_at(data, data.within_fit.beta)
    # A wide design: a second pass is cheaper than all cross-products by domain.
    transform = basis.with_residual(data.within_fit.beta)
    return sums_at(reduce_under(source, transform, by_domain=True), np.zeros(0))
