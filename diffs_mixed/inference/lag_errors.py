"""What a lagged response adds to the coefficients' covariance; see `fitting.lagged_response`."""

from typing import Protocol

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.whitened import Arrow, Contrasts, Roots
from diffs_mixed.inference.wrong_labels import WrongLabels


class Errors(Protocol):
    @property
    def middle(self) -> Arrow: ...
    def coefficient_df(self, roots: Roots) -> Array: ...
    def contrast_df(self, contrasts: Contrasts) -> Array: ...
    def joint_df(self, contrasts: Contrasts) -> tuple[float, float]: ...


class LagErrors:
    """The `given` covariance, with further coordinates for that part."""

    def __init__(self, given: Errors, fit: Fit) -> None:
        assert fit.lag_effects is not None
        self._given, self._root, self._p = given, fit.lag_effects.root, fit.problem.data.p
        self._size = self._root.shape[1]
        self.middle = given.middle.widened(self._size)

    def widened(self, roots: Roots, mapping: Array) -> Roots:
        roots = self._given.widened(roots) if isinstance(self._given, WrongLabels) else roots
        (count, q, _), p = roots.own.shape, self._p
        shared = mapping[:, q:] @ self._root[:p]
        own = mapping[:q, :q] @ self._root[p:].reshape(count, q, self._size) + shared[:q]
        in_alpha = np.concatenate([roots.in_alpha, own], axis=2)
        return Roots(roots.own, in_alpha, np.c_[roots.in_beta, shared[q:]])

    # That part grows with the variances as the rest does, so it has the same df.

    def coefficient_df(self, roots: Roots) -> Array:
        own, in_alpha, in_beta = roots.own, roots.in_alpha, roots.in_beta
        return self._given.coefficient_df(
            Roots(own, in_alpha[..., : -self._size], in_beta[:, : -self._size])
        )

    def contrast_df(self, contrasts: Contrasts) -> Array:
        return self._given.contrast_df(Contrasts(contrasts.own, contrasts.shared[:, : -self._size]))

    def joint_df(self, contrasts: Contrasts) -> tuple[float, float]:
        return self._given.joint_df(Contrasts(contrasts.own, contrasts.shared[:, : -self._size]))
