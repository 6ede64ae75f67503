"""What a lagged response does to the estimates and their errors, which GLS does not know of."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from diffs_mixed.base import linalg as la
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.terms import lag_distance, lagged_responses
from diffs_mixed.engine.levels import Levels, coefficient_root
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting.fit import Fit, LagEffects
from diffs_mixed.fitting.reductions import Reduction
from diffs_mixed.reduce.domain_columns import intercept_rows
from diffs_mixed.rows.source import Rows

_MOST_LOST = 0.9  # of the information on a lag; near a unit root the equation may have no solution
_CLEAR, _BIAS = 0.1, 0.8  # a correlation, and T times the most that a biased lag leaves
_MOST_STEPS = 500
_LONGEST = 100_000  # steps of time over which a shock is followed


def beyond_the_lag(spec: Encoding, reduction: Reduction) -> Reduction:
    """Without a correlation of the residuals that the lag's bias within domains would explain."""
    correlation, data = reduction.lag_correlation, reduction.data
    if correlation is None or not lagged_responses(spec):
        return reduction
    is_explained = abs(correlation) < _CLEAR + _BIAS * data.n_domains / data.row_counts.sum()
    return reduction._replace(lag_correlation=None) if is_explained else reduction


def with_estimated_variances(fit: Fit) -> Fit:
    """Persistence can come from the lag or from the domains' levels, so an error in the variance
    of the levels moves the lag's coefficient. For other columns that effect is of second order."""
    basis, whole = fit.problem.basis, fit.completed
    data, estimate = whole.problem.data, whole.estimate
    is_held = fit.problem.options.cov_re is not None or not estimate.variances.factors.any()
    if is_held or fit.method.maximises_likelihood:  # whose errors allow for every parameter
        return fit
    levels = Levels.of(data, estimate, intercept_rows(basis, data))
    root, counts = coefficient_root(estimate), 1 if data.frequency is None else data.frequency
    cross = levels.whitened(levels.scores[None] / counts, root)
    # The information on that variance, less what σ² and then the coefficients take.
    information = (levels.information**2 / counts).sum() / 2
    information -= levels.information.sum() ** 2 / (2 * data.nobs)
    left = max(information - (cross**2).sum(), (1 - _MOST_LOST) * information, 1e-300)
    return replace(fit, lag_effects=LagEffects(np.zeros(len(root)), root @ cross / np.sqrt(left)))


class _Moments(NamedTuple):
    """Sums over domains for the n lag coefficients. With B_l the matrix from a domain's errors to
    its l-th lag, a score within it has the mean −h_l = −1ᵀB_l1/T."""

    h: Array  # (n,)
    slopes: Array  # (n, n) of h in the coefficients
    squares: Array  # (n, n) of hhᵀ


def without_nickell_bias(fit: Fit, spec: Encoding, rows: Rows) -> Fit:
    """Breitung, Kripfganz and Hayakawa's (2022) bias-corrected method of moments, given the
    partition: each score of a lag is set to its mean under the model, and not to zero."""
    lags = lagged_responses(spec)
    distances = [lag_distance(spec, term) for term in lags]
    if None in distances:
        raise OptionError(
            f"Under domain_effects, domain_means corrects only plain lags of the response, which "
            f"{quoted([*lags])} are not. Fit without it, and call jackknife()."
        )
    data, estimate = fit.problem.data, fit.estimate
    solution, root = estimate.solution, coefficient_root(estimate)
    positions = [at[0] for at in lags.values()]
    which, contrasts, start = lag_coefficients(fit, positions)
    axes, panel = contrasts @ root, _Panel.of(fit, rows, np.array(distances), positions)

    df, shift = max(data.nobs - solution.n_params, 1), np.zeros(len(root))
    for _ in range(_MOST_STEPS):
        moments = panel.moments(start + axes @ shift, which)
        growth = 1 + float(shift @ shift) / df  # of σ², away from least squares
        lost = growth * moments.slopes + 2 * growth * np.outer(moments.h, moments.h) / df
        most = np.linalg.eigvals(axes @ axes.T @ lost).real.max()
        step = growth * axes.T @ moments.h - shift
        if np.abs(step).max() < 1e-9 or most > _MOST_LOST:
            break
        shift += step

    # The sandwich, in the few directions that the lags span. GLS has I there.
    span, reach = np.linalg.qr(axes.T)
    identity, lost = np.eye(len(reach)), reach @ lost @ reach.T * _MOST_LOST / max(most, _MOST_LOST)
    meat = identity - lost + growth * reach @ (moments.squares - moments.slopes) @ reach.T
    bread = np.linalg.inv(identity - lost)
    values, vectors = np.linalg.eigh(bread @ meat @ bread - identity)
    extra = np.sqrt(growth) * root @ span @ vectors * np.sqrt(values.clip(0))

    moved, variances = root @ shift, estimate.variances
    alpha = solution.alpha + moved[data.p :].reshape(solution.alpha.shape)
    solution = replace(solution, alpha=alpha, beta=solution.beta + moved[: data.p])
    if fit.problem.options.scale is None:
        scale, scales = variances.scale * growth, variances.scales * growth
        is_held = fit.problem.options.cov_re is not None
        factors = variances.factors / np.sqrt(growth if is_held else 1)
        variances = replace(variances, scale=scale, scales=scales, factors=factors)
    estimate = replace(estimate, solution=solution, variances=variances)
    return replace(fit, estimate=estimate, lag_effects=LagEffects(moved, extra))


def lag_coefficients(fit: Fit, positions: list[int]) -> tuple[Array, Array, Array]:
    """For L columns: which (K, L) of n coefficients each has in each subgroup, their contrasts
    (n, p + Kq) of the working ones, and their values (n,)."""
    data, (alpha, beta) = fit.problem.data, fit.alpha_and_beta
    q, p, count = data.q, data.p, len(alpha)
    at = [[p + k * q + j if j < q else j - data.u for j in positions] for k in range(count)]
    distinct, which = np.unique(at, return_inverse=True)
    contrasts = fit.in_user_units(np.eye(p + count * q))[distinct]
    return which.reshape(count, -1), contrasts, np.r_[beta, alpha.ravel()][distinct]


class _Panel(NamedTuple):
    orders: Array  # (L,) of the lags, in steps of time
    lengths: Array  # (M,) steps from each domain's first row to its last, and one
    weights: Array  # (L, M) of each domain's h
    labels: Array

    @classmethod
    def of(cls, fit: Fit, rows: Rows, distances: Array, positions: list[int]) -> "_Panel":
        data, basis, variances = fit.problem.data, fit.problem.basis, fit.estimate.variances
        counts, step = data.row_counts, distances.min()
        lengths = counts
        if rows.spans is not None and (counts > 1).any():
            spans = rows.spans[1] - rows.spans[0]
            step /= np.ceil(step / np.min(spans[counts > 1] / (counts[counts > 1] - 1)) - 0.1)
            lengths = np.maximum(counts, (spans / step).round().clip(0, _LONGEST).astype(int) + 1)
        # Gaps thin out the pairs of rows, as if at random.
        weights = np.tile((counts - 1) / (lengths - 1).clip(1), (len(positions), 1))
        # A random slope on a lag takes up a part of its score.
        for weight, name in zip(weights, (basis.layout.columns[j] for j in positions), strict=True):
            if name in basis.layout.random:
                j, local = basis.layout.local.index(name), basis.transform[: data.u, : data.u]
                column = np.linalg.inv(local)[:, j] @ data.rows[:, : data.u]
                spread = np.tensordot(local[j], variances.local_factor(fit.labels), 1)
                weight /= 1 + (spread**2).sum(axis=0) * la.dot(column, column)
        return cls((distances / step).round().astype(int), lengths, weights, fit.labels)

    def moments(self, coefficients: Array, which: Array) -> _Moments:
        size = len(coefficients)
        total = _Moments(np.zeros(size), *np.zeros((2, size, size)))
        for k, at in enumerate(which):
            lengths, weights = self.lengths[self.labels == k], self.weights[:, self.labels == k]
            polynomial = stable_polynomial(self.orders, coefficients[at])
            once = lfilter([1], polynomial, np.eye(1, lengths.max())[0])
            h = weights * _mean_sums(once, self.orders, lengths)
            delays = self.orders + self.orders[:, None]
            twice = _mean_sums(lfilter([1], polynomial, once), delays, lengths)
            slopes = twice * np.sqrt(weights * weights[:, None])
            total.h[at] += h.sum(axis=1)
            total.slopes[np.ix_(at, at)] += slopes.sum(axis=-1)
            total.squares[np.ix_(at, at)] += h @ h.T
        return total


def stable_polynomial(orders: Array, coefficients: Array) -> Array:
    """Of the lags of these `orders`. An explosive process is held to a unit root."""
    polynomial = np.zeros(orders.max() + 1)
    np.subtract.at(polynomial, orders, coefficients)
    polynomial[0] = 1
    largest = max(np.abs(np.roots(polynomial)).max(initial=0), 1)
    return polynomial / largest ** np.arange(len(polynomial))


def _mean_sums(response: Array, delays: Array, lengths: Array) -> Array:
    """(..., m) 1ᵀB1/T for each of the `lengths` T, where B is an impulse `response` delayed."""
    sums = np.r_[0.0, response.cumsum().cumsum()]
    return sums[(lengths - delays[..., None]).clip(0)] / lengths
