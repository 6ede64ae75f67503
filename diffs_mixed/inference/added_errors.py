"""What a lagged response, or the effects of other levels, add to the coefficients' covariance."""

from typing import Protocol

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.inference.whitened import Arrow, Contrasts, Roots
from diffs_mixed.inference.wrong_labels import WrongLabels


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
        self.middle = given.middle.widened(self._size)

    def widened(self, roots: Roots, mapping: Array) -> Roots:
        if isinstance(self._given, AddedErrors):
            roots = self._given.widened(roots, mapping)
        roots = self._given.widened(roots) if isinstance(self._given, WrongLabels) else roots
        (count, q, _), p = roots.own.shape, len(roots.in_beta)
        shared = mapping[:, q:] @ self._root[:p]
        own = mapping[:q, :q] @ self._root[p:].reshape(count, q, self._size) + shared[:q]
        in_alpha = np.concatenate([roots.in_alpha, own], axis=2)
        return Roots(roots.own, in_alpha, np.c_[roots.in_beta, shared[q:]])

    def _combined(self, df: Array, rest: Array, whole: Array) -> Array:
        """By Welch and Satterthwaite, from the variances without that part and with it."""
        if self._df is None:
            return df
        share = rest / whole.clip(1e-300)
        return 1 / (share**2 / df + (1 - share) ** 2 / self._df).clip(1e-300)

    def coefficient_df(self, roots: Roots) -> Array:
        rest = Roots(roots.own, roots.in_alpha[..., : -self._size], roots.in_beta[:, : -self._size])
        variances = self._given.middle.diagonal(rest), self.middle.diagonal(roots)
        return self._combined(self._given.coefficient_df(rest), *variances)

    def _split(self, contrasts: Contrasts) -> tuple[Contrasts, Array, Array]:
        rest = Contrasts(contrasts.own, contrasts.shared[:, : -self._size])
        return (
            rest,
            np.diag(self._given.middle.between(rest)),
            np.diag(self.middle.between(contrasts)),
        )

    def contrast_df(self, contrasts: Contrasts) -> Array:
        rest, *variances = self._split(contrasts)
        return self._combined(self._given.contrast_df(rest), *variances)

    def joint_df(self, contrasts: Contrasts) -> tuple[float, float]:
        rest, *variances = self._split(contrasts)
        df, factor = self._given.joint_df(rest)
        return float(self._combined(np.array(df), *variances).min()), factor
