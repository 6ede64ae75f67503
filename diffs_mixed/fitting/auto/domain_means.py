"""domain_means="auto": Mundlak's means, where a domain's level goes with a term and so moves its
coefficient. A lagged response always does, so it needs no evidence."""

import numpy as np
from scipy.special import chdtrc

from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.design.terms import (
    columns_read,
    fixed_terms,
    is_named_as_time,
    lag_distance,
    lagged_responses,
)
from diffs_mixed.engine.levels import Levels, coefficient_root
from diffs_mixed.fitting.domain_terms import usable_means
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.reduce.domain_columns import DomainColumns, intercept_at, intercept_rows

_LEVEL = 0.001  # for all terms together
_LEAST_MOVE = 3.0  # standard errors
_WIDEST_TERM = 12  # columns
_MOST_COLUMNS = 50
_DOMAINS_A_COLUMN = 5
_LONG = 10  # rows a domain for each domain; the lag's bias is then a third of its standard error
_SAMPLED_ROWS = 4000
_NEARLY_ALL = 0.99
_ROUNDED = 1e-3  # of the response's standard deviation

Terms = dict[str, list[int]]


def decide(plan: Plan) -> Plan:
    """For a lagged response."""
    spec, layout = plan.spec, plan.spec.layout
    if not (lags := lagged_responses(spec)):
        return plan
    data, named = plan.reduction.data, listed([*lags])
    if data.nobs > _LONG * data.n_domains**2:
        return plan.choosing(
            "domain_means", False, f"the domains are too long for a bias in {named}"
        )
    if layout.absorbs_intercepts:
        if all(lag_distance(spec, term) for term in lags):
            return plan.choosing(
                "domain_means", [*lags], f"the domains' intercepts would bias {named}"
            )
        reason = f"the domains' intercepts bias {named}, which is no plain lag; see jackknife()"
        return plan.choosing("domain_means", False, reason)
    if layout.constant not in layout.random:
        return plan
    terms = _usable(plan, _not_of_time(plan, _candidates(plan)))[0]
    # Each column brings its mean and its first value, and the last terms give way.
    while terms and _DOMAINS_A_COLUMN * (2 * _width(terms) + _width(lags)) > data.n_domains:
        terms.popitem()
    if _DOMAINS_A_COLUMN * _width(lags) >= data.n_domains:
        return plan.choosing("domain_means", False, f"too few domains to mend the bias of {named}")
    reason = f"{named} goes with a domain's level, for which its first row and means allow"
    return plan.choosing("domain_means", [*lags, *terms], reason)


def revise(plan: Plan, fit: Fit) -> tuple[Plan, Fit]:
    """For other terms."""
    is_settled = plan.reductions.held is not None or lagged_responses(plan.spec)
    if is_settled or intercept_at(plan.spec.layout) is None:
        return plan, fit
    terms, means = _usable(plan, _candidates(plan), roughly=True)
    if not terms:
        return plan, fit
    if moves := _moves(fit, terms, means):  # only now is it worth a closer look, and at the rows
        moves = _moves(fit, *_usable(plan, _not_of_time(plan, terms)))
    if not moves:
        reason = f"no term's domain mean clearly moves it by over {_LEAST_MOVE:g} standard errors"
        return plan.choosing("domain_means", False, reason), fit
    most = max(moves, key=moves.__getitem__)
    reason = (
        f"a domain's level goes with its mean of {listed([*moves])}; allowing for that moves "
        f"{most} by {moves[most]:,.0f} standard errors"
    )
    plan = plan.choosing("domain_means", [term for term in terms if term in moves], reason)
    return plan, plan.fit()


def _width(terms: Terms) -> int:
    return sum(map(len, terms.values()))


def _usable(plan: Plan, terms: Terms, roughly: bool = False) -> tuple[Terms, DomainColumns]:
    means = usable_means(terms, plan.reduction, roughly)
    return {term: at for term, at in terms.items() if np.isin(at, means.sources).any()}, means


def _candidates(plan: Plan) -> Terms:
    """Under drop-out, the mean of a function of time is an outcome, like that of a response."""
    spec, terms = plan.spec, Terms()
    for term, at in fixed_terms(spec).items():
        read = columns_read(spec, at[0])
        if len(at) <= min(_WIDEST_TERM, _MOST_COLUMNS - _width(terms)) and not (
            spec.time in read or any(map(is_named_as_time, read)) or columns_read(spec, -1) <= read
        ):
            terms[term] = at
    return terms


def _not_of_time(plan: Plan, terms: Terms) -> Terms:
    """Without those that the rows show to be a time by another name, or a lag made by hand."""
    rows, spec = plan.reduction.rows.sample(_SAMPLED_ROWS), plan.spec
    codes, times = rows.domain_codes, rows.times
    assert codes is not None
    order = np.lexsort((codes,) if times is None else (times, codes))
    design, follows = rows.design[order], np.diff(codes[order]) == 0
    steps = np.diff(design, axis=0)[follows]
    is_lag = np.abs(design[1:] - design[:-1, -1:])[follows] < _ROUNDED * design[:, -1].std()
    shares = [steps > 0, steps < 0, is_lag]
    if times is not None and 2 * len(np.unique(times)) < len(times):  # the same in all domains
        order = np.argsort(times)
        shares.append((np.diff(rows.design[order], axis=0) == 0)[np.diff(times[order]) == 0])
    marked = np.any([share.sum(axis=0) > _NEARLY_ALL * len(share) for share in shares], axis=0)
    # A product follows its factors, so only a column that reads one thing shows what that is.
    reads = [columns_read(spec, j) for j in np.flatnonzero(marked[:-1]).tolist()]
    clocks = set().union(*(read for read in reads if len(read) == 1))
    return {
        term: at
        for term, at in terms.items()
        if not marked[at].all() and clocks.isdisjoint(columns_read(spec, at[0]))
    }


def _moves(fit: Fit, terms: Terms, means: DomainColumns) -> dict[str, float]:
    """The terms whose means are clearly needed, each with how far they move its own coefficient.

    They join one at a time, the clearest first, under the fit's partition and variances.
    """
    if not terms:
        return {}
    data, root, values = fit.problem.data, coefficient_root(fit.estimate), means.values
    levels = Levels.of(data, fit.estimate, intercept_rows(fit.problem.basis, data))
    cross = levels.whitened(values, root)
    information = values * levels.information @ values.T - cross.T @ cross
    scores = values @ levels.scores
    # A heterogeneous term is judged by its mean coefficient.
    contrasts, q, p = fit.in_user_units(root), data.q, data.p
    own = np.tensordot(fit.population_shares, contrasts[p:].reshape(-1, q, len(root)), 1)
    contrasts = np.vstack([own, np.zeros((data.u - q, len(root))), contrasts[:p]])[means.sources]
    contrasts /= np.abs(contrasts).max(axis=1, keepdims=True)
    effects = contrasts @ cross / np.linalg.norm(contrasts, axis=1, keepdims=True)

    def with_means(at: list[int]) -> tuple[float, Array]:
        """The score statistic, and how far each coefficient moves."""
        sizes = np.abs(means.values[at]).max(axis=1)
        scaled = information[np.ix_(at, at)] / sizes / sizes[:, None]
        gamma = np.linalg.lstsq(scaled, scores[at] / sizes, rcond=1e-10)[0] / sizes
        return float(gamma @ scores[at]), effects[:, at] @ gamma

    left = {term: np.flatnonzero(np.isin(means.sources, at)).tolist() for term, at in terms.items()}
    moves, taken, before = dict[str, float](), list[int](), (0.0, np.zeros(len(effects)))
    while True:
        passed = []
        for term, at in left.items():
            statistic, moved = with_means(taken + at)
            move, gain = np.abs(moved - before[1])[at].max(), statistic - before[0]
            if move > _LEAST_MOVE and chdtrc(len(at), max(gain, 0)) < _LEVEL / len(terms):
                passed.append((gain / len(at), term, float(move)))
        if not passed:
            return moves
        _, term, move = max(passed)
        moves[term], taken = move, taken + left.pop(term)
        before = with_means(taken)
