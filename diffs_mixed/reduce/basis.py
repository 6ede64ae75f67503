"""Working coordinates: orthonormal columns, and a response with the pooled fit taken out.

Cross-products square the condition number. In these coordinates that costs nothing, and no
estimator can depend on the units or origins of the user's columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dgeqrt, dtrtri

from diffs_mixed.base.typing import Array
from diffs_mixed.design.layout import LARGEST, Layout
from diffs_mixed.exceptions import IdentificationError, InputError

_ROUNDING = 1e-12  # of a column, relative to the terms that it is summed from


@dataclass(frozen=True)
class Basis:
    """Working columns are `[Z E X y] @ transform`; the transform is upper triangular."""

    layout: Layout
    transform: Array  # (d, d)
    # (t, t) to working terms from a one and the membership's columns
    terms_map: Array | None = None

    def terms(self, columns: Array | None) -> Array | None:
        """(t, m) in working coordinates, from the membership's columns (t − 1, m), if any."""
        if self.terms_map is None or columns is None:
            return None
        return self.terms_map[:, :1] + self.terms_map[:, 1:] @ columns

    @property
    def unit(self) -> float:
        """One working unit of the response."""
        return float(1 / self.transform[-1, -1])

    @cached_property
    def fixed_positions(self) -> Array:
        """Where [Z X] stand among the columns."""
        q, u = len(self.layout.heterogeneous), len(self.layout.local)
        return np.r_[:q, u : len(self.transform) - 1]

    @cached_property
    def fixed_map(self) -> Array:
        """(q + p, q + p): the user's (α, β) are `fixed_map @ working + pooled`."""
        return self.transform[np.ix_(self.fixed_positions, self.fixed_positions)] * self.unit

    @property
    def pooled(self) -> Array:
        """(q + p,) the least squares fit that ignores the domains."""
        return -self.transform[self.fixed_positions, -1] * self.unit

    @cached_property
    def local_map(self) -> Array:
        """(u, u) from working deviations of the local coefficients to the user's."""
        u = len(self.layout.local)
        return self.transform[:u, :u] * self.unit

    @cached_property
    def random_design(self) -> Array:
        """(u, r) from random effects in the user's units to working deviations."""
        identity = np.eye(len(self.local_map))
        return solve_triangular(self.local_map, identity)[:, self.layout.random_positions]

    def with_residual(self, beta: Array) -> Array:
        """(d, u + 1) the transform to the working local columns and y − Xβ, for a working β."""
        u = len(self.layout.local)
        return np.c_[self.transform[:, :u], self.transform[:, u:] @ np.r_[-beta, 1.0]]

    def standardizer(self, centre: bool) -> Array:
        """(r, r) to the user's random effects from those of scaled, perhaps centred, columns."""
        design = self.random_design
        mapping = np.eye(design.shape[1])
        if centre and self.layout.constant in self.layout.random:
            at = self.layout.random.index(self.layout.constant)
            constant = design[:, at]
            mapping[at] = -(constant @ design) / (constant @ constant)
            mapping[at, at] = 1
        return mapping / np.linalg.norm(design @ mapping, axis=0)

    def coefficients(self, alpha: Array, beta: Array) -> tuple[Array, Array]:
        """The user's α (K, q) and β (p,) from working ones."""
        q, mapping = alpha.shape[1], self.fixed_map
        shift = mapping[:, q:] @ beta + self.pooled
        return alpha @ mapping[:q, :q].T + shift[:q], shift[q:]

    def log_jacobian(self, n_subgroups: int, null: Array | None) -> float:
        """Of the map from all working fixed effects to the user's.

        With `null` (K, q, q), the user's last columns that depend on others count as left out.
        """
        logs = np.log(np.abs(np.diag(self.fixed_map)))
        q = len(self.layout.heterogeneous)
        total = n_subgroups * logs[:q].sum() + logs[q:].sum()
        for projector in () if null is None else null:
            values, vectors = np.linalg.eigh(projector)
            rows = self.fixed_map[:q, :q] @ vectors[:, values > 0.5]
            for j in reversed(range(q)):  # Gram and Schmidt give the determinant of those rows
                size = np.linalg.norm(rows[j])
                if size > 1e-6 * np.linalg.norm(self.fixed_map[j, :q]):
                    total -= np.log(size)
                    rows = rows - np.outer(rows @ rows[j], rows[j]) / size**2
        return float(total)


def rounding_floor(norms: Array, transform: Array) -> Array:
    """The size below which a transformed column is only rounding error."""
    return _ROUNDING * (norms @ np.abs(transform))


def _require_moderate(rows: Array, layout: Layout) -> None:
    sizes = np.abs(rows).max(axis=0)
    for name, size in zip(layout.columns, sizes, strict=True):
        if size and not 1 / LARGEST < size < LARGEST:
            raise InputError(
                f"The values of {name!r}, with any weights, are too "
                f"{'small' if size < 1 else 'large'} to be squared in floating point. Change its "
                f"units, so that their size is between {1 / LARGEST:g} and {LARGEST:g}."
            )
    for name, size in zip(layout.columns, sizes, strict=True):
        if size and sizes[-1] and not 1 / LARGEST < sizes[-1] / size < LARGEST:
            raise InputError(
                f"The sizes of {name!r} and of the response differ by a factor over {LARGEST:g}, "
                "so the coefficient cannot be squared in floating point. Change their units."
            )


def _triangle(rows: Array) -> Array:
    """R of a QR factorisation. The recursive kind takes half the time on many columns."""
    if len(rows) == rows.shape[1] and not np.tril(rows, -1).any():
        return rows
    return np.triu(dgeqrt(min(128, *rows.shape), rows)[0][: rows.shape[1]])


def orthonormalise(rows: Array, layout: Layout, floor: Array) -> tuple[Array, Array]:
    """The triangular transform that makes `rows` orthonormal, and which columns are dependent.

    X and y are made orthogonal to Z but not to E, which is no fixed effect. A column whose own
    part is below `floor` is dependent; it keeps its size.
    """
    _require_moderate(rows, layout)
    q, u, d = len(layout.heterogeneous), len(layout.local), rows.shape[1]
    norms = np.linalg.norm(rows, axis=0)
    # A column of zeros gets a row of its own, and so is left as it is.
    triangle = _triangle(np.vstack([rows, np.eye(d)[norms == 0]]) if not norms.all() else rows)
    if q == u and len(triangle) == d and (sizes := np.diag(triangle)).all():
        with np.errstate(all="ignore"):
            transform = dtrtri(triangle / sizes[:, None])[0]
            least = np.maximum(floor, rounding_floor(norms, transform))
        if (np.abs(sizes) > least).all():  # as a rule
            return transform / np.abs(sizes), norms == 0
    transform, dependent = _gram_schmidt(triangle.T.copy(), slice(q, u), norms, floor)
    return transform, dependent | (norms == 0)


def _gram_schmidt(columns: Array, extra: slice, norms: Array, floor: Array) -> tuple[Array, Array]:
    """As `orthonormalise`, one of the `columns` at a time. Later ones ignore the `extra` ones."""
    d = len(columns)
    transform = np.zeros((d, d))  # transposed while it is built
    units = np.zeros_like(columns)
    dependent = np.zeros(d, dtype=bool)
    for j, column in enumerate(columns):
        if j == extra.stop:
            units[extra] = 0
        transform[j, j] = 1
        for _ in range(2):  # twice is enough
            weights = units[:j, : j + 1] @ column[: j + 1]  # both are triangular
            column[: j + 1] -= weights @ units[:j, : j + 1]
            transform[j, :j] -= weights @ transform[:j, :j]
        size = np.linalg.norm(column)
        dependent[j] = size <= max(floor[j], rounding_floor(norms, transform[j]))
        if dependent[j]:
            transform[j] /= norms[j] or 1.0
        else:
            transform[j] /= size
            units[j] = column / size
    return transform.T, dependent


def orthonormal_terms(columns: Array, names: Sequence[str]) -> Array:
    """The `Basis.terms_map` under which the membership's columns (t − 1, M) are orthonormal."""
    means, (size, n_domains) = columns.mean(axis=1), columns.shape
    padded = np.pad((columns.T - means) / np.sqrt(n_domains), ((0, size), (0, 0)))
    lower = np.asarray(np.linalg.qr(padded, "r")).T
    floor = 1e-9 * np.linalg.norm(lower, axis=1) + _ROUNDING * np.abs(means)
    for j in np.flatnonzero(np.abs(np.diag(lower)) <= floor).tolist():
        raise IdentificationError(
            f"The membership column {names[j]!r} is the same in all domains, or collinear with "
            "the columns before it. Remove its term."
        )
    mapping = np.eye(size + 1)
    mapping[1:] = solve_triangular(
        lower * np.sign(np.diag(lower)), np.c_[-means, np.eye(size)], lower=True
    )
    return mapping
