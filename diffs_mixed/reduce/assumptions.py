"""What the user assumes of the variances, in working coordinates."""

import numpy as np

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import KNOWN, Structure, VarianceModel
from diffs_mixed.reduce.basis import Basis


def variance_model(
    basis: Basis, name: str, cov_re: Array | None, scale: float | None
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
    return VarianceModel(
        design=basis.random_design @ to_user,
        to_user=to_user,
        template=template / template.max(initial=0),
        structure=structure,
        psi=psi,
        scale=None if scale is None else scale / basis.unit**2,
    )
