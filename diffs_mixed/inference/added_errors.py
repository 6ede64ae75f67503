"""What a lagged response, other levels' effects or wrong labels add to a covariance."""

from functools import cached_property
from typing import Protocol

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.inference.whitened import Arrow, Contrasts, Roots


class Errors(Protocol):
    @property
    def middle(self) -> Arrow: ...
    def coefficient_df(self, roots: Roots) -> Array: ...
    def contrast_df(self, contrasts: Contrasts) -> Array: ...
    def joint_df(self, contrasts: Contrasts) -> tuple[float, float]: ...


class AddedErrors:
    """The `given` covariance, with further coordinates for a part whose root is (p + Kq, any).

    Without `df` of its own, that part grows with the variances as the rest does.
    """

    def __init__(self, given: Errors, root: Array, df: float | None = None) -> None:
        self._given, self._root, self._df, self._size = given, root, df, root.shape[1]

    @cached_property
    def middle(self) -> Arrow:
        return self._given.middle.widened(self._size)

    def widened(self, roots: Roots, mapping: Array) -> Roots:
        if isinstance(self._given, AddedErrors):
            roots = self._given.widened(roots, mapping)
        in_alpha, in_beta = self._further(roots, mapping)
        in_alpha = np.concatenate([roots.in_alpha, in_alpha], axis=2)
        return Roots(roots.own, in_alpha, np.c_[roots.in_beta, in_beta])

    def _further(self, roots: Roots, mapping: Array) -> tuple[Array, Array]:
        """The further columns of `in_alpha` and of `in_beta`."""
        (count, q, _), p = roots.own.shape, len(roots.in_beta)
        shared = mapping[:, q:] @ self._root[:p]
        own = mapping[:q, :q] @ self._root[p:].reshape(count, q, self._size) + shared[:q]
        return own, shared[q:]

    def _without(self, values: Array) -> Array:
        return values[..., : values.shape[-1] - self._size]

    def _combined(self, df: Array, rest: Array, whole: Array) -> Array:
        """By Welch and Satterthwaite, from the variances without that part and with it."""
        assert self._df is not None
        share = rest / whole.clip(1e-300)
        return 1 / (share**2 / df + (1 - share) ** 2 / self._df).clip(1e-300)

    def _variances(self, rest: Contrasts, whole: Contrasts) -> tuple[Array, Array]:
        return np.diag(self._given.middle.between(rest)), np.diag(self.middle.between(whole))

    def coefficient_df(self, roots: Roots) -> Array:
        rest = Roots(roots.own, self._without(roots.in_alpha), self._without(roots.in_beta))
        df = self._given.coefficient_df(rest)
        if self._df is None:
            return df
        return self._combined(df, self._given.middle.diagonal(rest), self.middle.diagonal(roots))

    def contrast_df(self, contrasts: Contrasts) -> Array:
        rest = Contrasts(contrasts.own, self._without(contrasts.shared))
        df = self._given.contrast_df(rest)
        return df if self._df is None else self._combined(df, *self._variances(rest, contrasts))

    def joint_df(self, contrasts: Contrasts) -> tuple[float, float]:
        rest = Contrasts(contrasts.own, self._without(contrasts.shared))
        df, factor = self._given.joint_df(rest)
        if self._df is not None:
            df = float(self._combined(np.array(df), *self._variances(rest, contrasts)).min())
        return df, factor
