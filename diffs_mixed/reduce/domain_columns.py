"""Global columns with one value a domain, which no row holds: domain means, and the first row's.

Such a column is c_i times the intercept's, also under weights and AR(1) errors. So the rows are
read and reduced without it, and it joins `Reduced` and `Basis` afterwards, just before y.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import thread_map
from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import Layout
from diffs_mixed.engine import factored
from diffs_mixed.engine.reduced import Reduced, total_products
from diffs_mixed.reduce.basis import Basis

_NOTHING_NEW = 1e-8  # of a column's sum of squares, beyond the other columns


@dataclass(frozen=True, eq=False)
class FirstRows:
    """One combination of each domain's first row. The row itself is never kept."""

    weights: Array  # (d,) of the design's columns
    values: Array  # (M,)
    missed: Array | None = None  # (d, M) in the gaps after it; see `fitting.lag_gaps`

    def of(self, earliest: Array) -> Array:
        """(m,) for other `Rows.earliest_rows`. A domain without a sound row counts as average."""
        return np.nan_to_num(self.weights @ earliest, nan=self.values.mean())


@dataclass(frozen=True, eq=False)
class DomainColumns:
    """c columns: the means of the design's columns at `sources`, and then any of the first row."""

    names: tuple[str, ...]
    values: Array  # (c, M) centred
    centre: Array  # (c,)
    sources: Array
    noise: Array  # (c, c) the covariance of a row of weight 1 about its domain's values

    @property
    def positions(self) -> slice:
        """Among all the columns."""
        return slice(-1 - len(self.names), -1)

    def widened(self, layout: Layout) -> Layout:
        return replace(layout, common=layout.common + self.names)

    def basis_with(self, basis: Basis, data: Reduced) -> Basis:
        """The other columns keep their coordinates, and y its unit."""
        d, size, fixed = len(basis.transform), len(self.names), basis.fixed_positions
        products, ones = total_products(data), intercept_rows(basis, data)
        cross, own = _products(basis, data, self.values)
        slopes = np.linalg.solve(products[np.ix_(fixed, fixed)], cross[fixed])
        root = np.linalg.cholesky((own - cross[fixed].T @ slopes) / (ones**2).sum())
        step = np.zeros((d + size, size))
        step[fixed], step[self.positions] = -slopes, np.eye(size)
        step = step @ np.linalg.inv(root).T
        in_y = step.T @ np.insert(products[:, -1], [-1] * size, cross[-1]) / (ones**2).sum()
        padded = np.insert(basis.transform, [-1] * size, 0, axis=0)
        units = np.eye(d + size)[:, self.positions]
        added = np.c_[padded[:, :-1], units, padded[:, -1]] @ step
        transform = np.triu(np.c_[padded[:, :-1], added, padded[:, -1] - added @ in_y])
        return replace(basis, layout=self.widened(basis.layout), transform=transform)

    def basis_without(self, basis: Basis) -> Basis:
        """The inverse of `basis_with`."""
        at, transform = self.positions, basis.transform.copy()
        transform[:, -1] -= transform[:, at] @ solve_triangular(
            transform[at, at], transform[at, -1]
        )
        layout = replace(basis.layout, common=basis.layout.common[: -len(self.names)])
        return replace(
            basis, layout=layout, transform=np.delete(np.delete(transform, at, 0), at, 1)
        )

    def _inward(self, basis: Basis) -> Array:
        """(d, d + c) from the working columns without these to those of `basis`."""
        rest = np.delete(basis.transform, self.positions, axis=0)
        return solve_triangular(self.basis_without(basis).transform, rest)

    def beta_without(self, basis: Basis, beta: Array) -> Array:
        """The working β that leaves the same residuals within domains."""
        u = len(basis.layout.local)
        return (self._inward(basis)[u:, u:] @ np.r_[beta, -1.0])[:-1]

    def added_to(self, data: Reduced, basis: Basis, values: Array | None = None) -> Reduced:
        """From `basis_without(basis)` to `basis`. Other domains than the fit's need `values`."""
        data = _recoded(data, self._inward(basis))
        return self.shifted(data, basis, self.values if values is None else values)

    def shifted(self, data: Reduced, basis: Basis, steps: Array) -> Reduced:
        """With these columns larger by `steps` (c, m)."""
        working = basis.transform[self.positions].T @ steps
        return replace(data, rows=data.rows + intercept_rows(basis, data)[:, None] * working)

    def taken_from(self, data: Reduced, basis: Basis) -> Reduced:
        """The inverse of `added_to`."""
        rest = np.insert(self.basis_without(basis).transform, [-1] * len(self.names), 0, axis=0)
        return _recoded(data, solve_triangular(basis.transform, rest))


def _recoded(data: Reduced, mapping: Array) -> Reduced:
    """Under a change of columns that leaves the local ones as they are."""
    common, by_domain = mapping[data.u :, data.u :], data.within_by_domain
    return replace(
        data,
        rows=np.concatenate([data.rows[:, : data.u], la.times(data.rows, mapping[:, data.u :])], 1),
        within=common.T @ data.within @ common,
        within_by_domain=None if by_domain is None else factored.congruence(common.T, by_domain),
    )


def _in_working(basis: Basis, positions: Array | list[int]) -> Array:
    """(d, n) some of the user's columns."""
    return solve_triangular(basis.transform, np.eye(len(basis.transform))[:, positions])


def intercept_at(layout: Layout) -> int | None:
    """Its position, if domains can differ in it."""
    return layout.local.index(layout.constant) if layout.constant in layout.local else None


def intercept_rows(basis: Basis, data: Reduced) -> Array:
    """(u, M) the column of ones, as `data.rows` would have it."""
    at = intercept_at(basis.layout)
    assert at is not None
    return local_rows(basis, data, at)


def local_rows(basis: Basis, data: Reduced, at: int) -> Array:
    """(u, M) one of the user's local columns, likewise."""
    return _in_working(basis, [at])[: data.u, 0] @ data.rows[:, : data.u]


def domain_means(basis: Basis, data: Reduced, sources: Array) -> tuple[Array, Array]:
    """The weighted means (c, M) of some columns, and the covariance (c, c) of a row about them."""
    ones, columns = intercept_rows(basis, data), _in_working(basis, sources)
    means, common = np.empty((len(sources), data.n_domains)), columns[data.u :]

    def of_block(block: slice) -> Array:
        rows, one = la.times(data.rows[..., block], columns), ones[:, block]
        means[:, block] = la.matvec(la.transpose(rows), one) / la.dot(one, one)
        rest = la.transpose(rows - one[:, None] * means[:, block])
        return la.summed_product(rest, rest)

    within = sum(thread_map(of_block, data.blocks())) + common.T @ data.within @ common
    return means, within / max(data.nobs - data.n_domains, 1)


def _products(basis: Basis, data: Reduced, values: Array) -> tuple[Array, Array]:
    """Of columns with these `values` (c, M): with the working columns (d, c), and their own."""
    ones = intercept_rows(basis, data)
    cross = la.matvec(la.transpose(data.rows), ones) @ values.T
    return cross, values * la.dot(ones, ones) @ values.T


def adds_something(basis: Basis, data: Reduced, values: Array, noise: Array) -> Array:
    """(c,) whether each of `values` (c, M) is more than the fixed columns and those before it.

    `noise` (c,) is the variance within domains, beside which a balanced design's means are alike.
    """
    fixed, centred = basis.fixed_positions, values - values.mean(axis=1, keepdims=True)
    cross, own = _products(basis, data, centred)
    products = total_products(data)[np.ix_(fixed, fixed)]
    left = own - cross[fixed].T @ np.linalg.solve(products, cross[fixed])
    rounding = _NOTHING_NEW * noise * (intercept_rows(basis, data) ** 2).sum()
    kept = values.std(axis=1) > 1e-11 * np.abs(values).max(axis=1)
    for j in range(len(values)):
        kept[j] &= left[j, j] > _NOTHING_NEW * own[j, j] + rounding[j]
        if kept[j]:
            left = left - np.outer(left[j], left[j] / left[j, j])
    return kept


def with_first_row(columns: DomainColumns, first: FirstRows) -> DomainColumns:
    centre = first.values.mean()
    return DomainColumns(
        (*columns.names, "first_row"),
        np.vstack([columns.values, first.values - centre]),
        np.append(columns.centre, centre),
        columns.sources,
        block_diag(columns.noise, 0.0),
    )
