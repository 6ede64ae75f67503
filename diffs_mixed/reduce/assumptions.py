"""What the user assumes of the variances, in working coordinates."""

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import KNOWN, Structure, VarianceModel
from diffs_mixed.exceptions import OptionError
from diffs_mixed.reduce.basis import Basis

_MOST_RATIO = 1e14  # of two variances whose sum keeps a digit of the smaller


def variance_model(
    basis: Basis, name: str, cov_re: Array | None = None, scale: float | None = None
) -> VarianceModel:
    """From the user's options. Named structures apply to the columns as written."""
    as_written = name in ("isotropic", "diagonal")
    to_user = basis.standardizer(centre=not as_written)
    r = len(to_user)
    template = np.diag(to_user) ** -2.0 if as_written and r else np.ones(r)
    structure = None if name == "auto" else Structure(name)
    psi = None
    if cov_re is not None or r == 0:
        known = np.zeros((0, 0)) if cov_re is None else cov_re
        structure, psi = KNOWN, np.linalg.solve(to_user, np.linalg.solve(to_user, known).T)
    scale = None if scale is None else scale / basis.unit**2
    if psi is not None and not np.abs(psi).max(initial=0) < _MOST_RATIO * min(scale or 1, 1):
        raise OptionError(
            f"cov_re is over {_MOST_RATIO:g} times the variance of the response or of its errors, "
            "which rounding would hide. Check its units."
        )
    if scale is not None and not 1 / _MOST_RATIO**2 < scale < _MOST_RATIO**2:
        raise OptionError("scale is out of all proportion to the response. Check its units.")
    return VarianceModel(
        design=basis.random_design @ to_user,
        to_user=to_user,
        template=template / template.max(initial=0),
        structure=structure,
        psi=psi,
        scale=scale,
    )
