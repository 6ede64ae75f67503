"""From the terms that `domain_means` names to the columns that join a problem."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from diffs_mixed.base.arguments import did_you_mean
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.terms import columns_read, fixed_terms, lagged_responses
from diffs_mixed.engine.prior import fit_logit
from diffs_mixed.engine.reduced import total_products
from diffs_mixed.exceptions import IdentificationError, OptionError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.lag_gaps import missed_shocks, without_gap_bias
from diffs_mixed.fitting.lagged_response import with_estimated_variances, without_nickell_bias
from diffs_mixed.fitting.reductions import Reduction
from diffs_mixed.fitting.reweighting import fit_reweighted
from diffs_mixed.fitting.stages import Find
from diffs_mixed.methods import diffs
from diffs_mixed.methods.base import Grouping, Problem
from diffs_mixed.methods.registry import METHODS
from diffs_mixed.reduce.domain_columns import (
    DomainColumns,
    FirstRows,
    adds_something,
    domain_means,
    intercept_at,
    with_first_row,
)
from diffs_mixed.rows.source import Rows
from diffs_mixed.search.posterior import subgroup_densities
from diffs_mixed.search.tuning import TUNING

_ROUNDING = 1e-7  # of a column's size; one that moves less within domains is constant there


def fit_with_domain_means(
    spec: Encoding, problem: Problem, reduction: Reduction, find: Find
) -> Fit:
    lags, terms = lagged_responses(spec), _named_terms(spec, problem.options.domain_means)
    terms = {term: at for term, at in terms.items() if term not in lags}
    if spec.layout.absorbs_intercepts and not terms:
        return without_nickell_bias(fit_reweighted(problem, reduction, find), spec, reduction.rows)
    if intercept_at(spec.layout) is None:
        raise OptionError(
            f"domain_means={quoted([*terms, *lags])} needs an intercept among the heterogeneous or "
            "random terms. Under domain_effects=True the domains' own intercepts do its work, and "
            "it can name only a lagged response."
        )
    if METHODS[problem.options.method].fits_domains_alone:
        raise OptionError(
            f"method={problem.options.method!r} fits each domain alone, where a domain mean is "
            "constant. Fit without domain_means, and then pass its subgroups as subgroups= with it."
        )

    def fit_with(columns: DomainColumns) -> Fit:
        if not columns.names:
            return fit_reweighted(problem, reduction, find)
        basis = columns.basis_with(problem.basis, reduction.data)
        wide = replace(problem, basis=basis, domain_columns=columns)
        search = _with_tracked_subgroups if find is diffs.find else find
        fit = fit_reweighted(wide.on(reduction.data), reduction, search)
        if fit.serial is None:
            return fit
        products = total_products(wide.on(reduction.data).data)
        return replace(fit, serial=replace(fit.serial, products=products))

    means = _mean_columns(terms, reduction)
    if not lags:
        return fit_with(means)
    first = reduction.first
    if reduction.rows.readable or first is None:
        sources = np.r_[np.concatenate([*lags.values()]), means.sources]
        first = _first_rows(spec, sources, means, reduction, fit_with)
    columns = with_first_row(means, first) if first.weights.any() else means
    fit = with_estimated_variances(fit_with(columns))
    if reduction.rows.readable:
        first = replace(first, missed=missed_shocks(fit, reduction.rows))
    return replace(without_gap_bias(fit, first.missed), first=first)


def named_means(spec: Encoding, names: tuple[str, ...], reduction: Reduction) -> DomainColumns:
    """For a family other than the Gaussian, which makes no allowance for a lagged response."""
    terms = _named_terms(spec, names)
    if intercept_at(spec.layout) is None or terms.keys() & lagged_responses(spec).keys():
        raise OptionError(
            f"domain_means={quoted(terms)} needs an intercept among the heterogeneous or random "
            "terms, and can name a lagged response only under family='gaussian'."
        )
    return _mean_columns(terms, reduction)


def _named_terms(spec: Encoding, names: tuple[str, ...]) -> dict[str, list[int]]:
    """In the formula's order, whatever their spacing."""
    terms, wanted = fixed_terms(spec), {"".join(name.split()): name for name in names}
    named = {term: at for term, at in terms.items() if wanted.pop("".join(term.split()), None)}
    for name in wanted.values():
        raise OptionError(
            f"domain_means names {name!r}, which is none of the formula's global or heterogeneous "
            f"terms: {quoted([*terms], 12)}. {did_you_mean(name, terms)}"
        )
    return named


def usable_means(
    terms: dict[str, list[int]], reduction: Reduction, roughly: bool = False
) -> DomainColumns:
    """Of those of the terms' columns whose means add something to the model, or `roughly`, that
    vary both within domains and between them."""
    basis, data = reduction.basis, reduction.data
    sources = np.array([j for at in terms.values() for j in at], dtype=np.int64)
    values, noise = np.zeros((0, data.n_domains)), np.zeros((0, 0))
    if len(sources):
        values, noise = domain_means(basis, data, sources)
        if (held := reduction.means) is not None:
            at, among = np.nonzero(sources[:, None] == held.sources)
            values[at] = (held.values + held.centre[:, None])[among]
            if len(at) == len(sources):
                noise = held.noise[np.ix_(among, among)]
        within, between = np.diag(noise), values.var(axis=1)
        kept = np.minimum(within, between) > 1e-8 * np.maximum(within, between)
        if not roughly:
            kept = adds_something(basis, data, values, within)
        sources, values, noise = sources[kept], values[kept], noise[np.ix_(kept, kept)]
    names = tuple(f"domain_mean({basis.layout.columns[j]})" for j in sources)
    centre = values.mean(axis=1)
    return DomainColumns(names, values - centre[:, None], centre, sources, noise)


def _mean_columns(terms: dict[str, list[int]], reduction: Reduction) -> DomainColumns:
    means = usable_means(terms, reduction)
    for term in (term for term, at in terms.items() if not np.isin(at, means.sources).any()):
        raise IdentificationError(
            f"The domain mean of {term!r} adds nothing: it is the same in all domains, or the term "
            "is constant within them, or other columns give it. Take it out of domain_means."
        )
    return means


def _first_rows(
    spec: Encoding,
    sources: Array,
    means: DomainColumns,
    reduction: Reduction,
    fit_with: Callable[[DomainColumns], Fit],
) -> FirstRows:
    """Wooldridge's (2005) initial conditions, as the one combination that a fit gives them."""
    basis, size = reduction.basis, len(means.names)
    design = reduction.rows.earliest_rows()
    design = np.where(np.isnan(design), np.nanmean(design, axis=1, keepdims=True), design)
    noise = np.r_[np.diag(means.noise), np.zeros(len(sources))]
    values = np.vstack([means.values, design[sources]])
    sources = sources[adds_something(basis, reduction.data, values, noise)[size:]]
    if not len(sources):  # all start alike, so the start cannot go with the level
        return FirstRows(np.zeros(len(design)), np.zeros(design.shape[1]))
    contrasts = _without_trend(spec, sources, design, reduction)
    values = contrasts @ design
    centre = values.mean(axis=1)
    each = DomainColumns(
        (*means.names, *(f"first({basis.layout.columns[j]})" for j in sources)),
        np.vstack([means.values, values - centre[:, None]]),
        np.r_[means.centre, centre],
        means.sources,
        block_diag(means.noise, np.zeros((len(sources),) * 2)),
    )
    beta = fit_with(each).alpha_and_beta[1]
    weights = beta[-len(sources) :] @ contrasts
    weights /= (weights @ design).std()
    return FirstRows(weights, weights @ design)


def _without_trend(spec: Encoding, sources: Array, design: Array, reduction: Reduction) -> Array:
    """(c, d) those columns less their trend within domains, given the first rows' `design`.

    A domain that is first seen late has grown by then, which must not pass for its level. The
    trend is in the functions of time, and in any other column in which all domains start alike.
    """
    contrasts, reads = np.eye(len(design))[sources], partial(columns_read, spec)
    clocks = [
        j
        for j, is_alike in enumerate(np.ptp(design, axis=1) == 0)
        if (is_alike or reads(j) == {spec.time}) and j not in sources and not reads(-1) <= reads(j)
    ]
    means, within = domain_means(
        reduction.basis, reduction.data, np.r_[sources, clocks].astype(int)
    )
    size, units = len(sources), np.sqrt(np.diag(within).clip(0))
    at = size + np.flatnonzero((units > _ROUNDING * np.abs(means).max(axis=1))[size:])
    scaled = within[at] / units[at, None]
    slopes = np.linalg.lstsq(scaled[:, at] / units[at], scaled[:, :size], rcond=1e-10)[0]
    contrasts[:, np.array(clocks, int)[at - size]] = -slopes.T / units[at]
    return contrasts


def updated_first(fit: Fit, old: Rows, new: Rows, both: Rows) -> FirstRows | None:
    """The weights are held, since the old first rows are gone."""
    if fit.first is None:
        return None
    assert old.spans is not None and new.spans is not None and both.spans is not None
    values, at = np.zeros(len(both.domains)), both.domains.get_indexer(new.domains)
    values[at_old := both.domains.get_indexer(old.domains)] = fit.first.values
    is_first = new.spans[0] == both.spans[0, at]
    values[at[is_first]] = fit.first.of(new.earliest_rows())[is_first]
    missed = np.zeros((len(fit.first.weights), len(values)))
    later = missed_shocks(fit, new, pd.Series(old.spans[1], old.domains))
    for part, where in (fit.first.missed, at_old), (later, at):
        missed[:, where] += 0 if part is None else part
    return replace(fit.first, values=values, missed=missed if missed.any() else None)


def _with_tracked_subgroups(problem: Problem) -> Grouping:
    """The default search. Columns that track the subgroups would take the credit for their gap,
    so a second search has them as membership terms too."""
    plain, columns, data = diffs.find(problem), problem.domain_columns, problem.data
    assert columns is not None
    if plain.selection["criterion"].isna().all():
        return plain
    given = np.ones((1, data.n_domains)) if data.terms is None else data.terms
    axes = np.linalg.qr(np.vstack([given, columns.values]).T)[0].T[len(given) :]
    terms = np.vstack([given, np.sqrt(data.n_domains) * axes])
    tracked = replace(problem, data=replace(data, terms=terms))
    rival = diffs.find(tracked)
    if rival.labels.max() <= plain.labels.max() and not problem.options.n_subgroups:
        return plain
    before, after = (diffs.choice_for(each)[1].chosen.criterion for each in (problem, tracked))
    if after > before - TUNING.margin:
        return plain
    assert rival.mixture is not None and rival.components is not None
    densities = subgroup_densities(tracked.evidence, rival.mixture, rival.components)
    joint = densities * fit_logit(densities, terms).probabilities(terms).clip(1e-300)
    return replace(rival, probabilities=joint / joint.sum(axis=0))
