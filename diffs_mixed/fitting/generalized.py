"""What a fit has beyond its working response, where the family is not the Gaussian."""

from dataclasses import dataclass, replace

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.families.base import Family
from diffs_mixed.engine.quadrature import Posterior, Quadrature


@dataclass(frozen=True, eq=False)
class Generalized:
    """The roots are of the estimates' covariance, and share their N columns with `joint_root`."""

    family: Family
    shape: Array  # see `Params`
    own_root: Array  # (K, s, N) of the family's own parameters in each subgroup
    psi_root: Array  # (K, r, r, N)
    posterior: Posterior
    is_unbounded: Array  # for β and each α_k, whether the likelihood has no maximum in it
    is_stuck: Array  # (M,) whether all of a domain's responses are at one end of their range
    fingerprint: Array  # (d,) sums over all rows, by which to tell that two fits have the same
    responses: Quadrature | None = None  # which hold rows, and so are never saved

    def reordered(self, order: Array, p: int) -> "Generalized":
        """Subgroup `order[k]` becomes subgroup k."""
        in_alpha = self.is_unbounded[p:].reshape(len(order), -1)[order]
        return replace(
            self,
            own_root=self.own_root[order],
            psi_root=self.psi_root[order],
            posterior=Posterior(*(moment[order] for moment in self.posterior)),
            is_unbounded=np.append(self.is_unbounded[:p], in_alpha),
        )
