"""Version 1 of the format, as docs/saving.md describes it.

Every later release must read these keys with this meaning. When a class changes, change the
attribute beside a key; when a file must hold more, raise the version and keep reading the old.
"""

from types import SimpleNamespace

from diffs_mixed import exceptions
from diffs_mixed.lmm.covariance import Structure, VarianceModel
from diffs_mixed.lmm.gls import Solution
from diffs_mixed.lmm.reduced import Reduced
from diffs_mixed.lmm.reml import Estimate
from diffs_mixed.lmm.unequal_variances import VariancePrior
from diffs_mixed.methods.base import Grouping, Note
from diffs_mixed.mixture.em import Mixture
from diffs_mixed.options import FitOptions
from diffs_mixed.rows.source import Dropped
from diffs_mixed.storage.kinds import (
    Choice,
    Kind,
    Labels,
    Maybe,
    Numbers,
    Record,
    Scalar,
    Several,
    Table,
)

TEXT, FLAG, COUNT, NUMBER = Scalar(str), Scalar(bool), Scalar(int), Scalar(float)

# The axes
M, K, COMPONENTS = "domains", "subgroups", "components"
Q, P, R = "heterogeneous columns", "global columns", "random columns"
U, D, REST = "local columns", "columns", "columns that are not local"

WARNINGS = {
    "general": exceptions.DiffsMixedWarning,
    "convergence": exceptions.ConvergenceWarning,
    "identification": exceptions.IdentificationWarning,
    "label": exceptions.LabelWarning,
    "outlier": exceptions.OutlierWarning,
}
NOTE = Record(Note, {"text": ("text", TEXT), "warning": ("category", Maybe(Choice(WARNINGS)))})

DROPPED = Record(
    Dropped,
    {
        "incomplete_rows": ("missing_rows", COUNT),
        "zero_weight_rows": ("zero_weight_rows", COUNT),
        "domains": ("domains", COUNT),
    },
)

OPTIONS = Record(
    FitOptions,
    {
        "method": ("method", TEXT),
        "nu": ("nu", NUMBER),
        "n_subgroups": ("n_subgroups", Maybe(COUNT)),
        "require_gap": ("require_gap", FLAG),
        "cov_structure": ("cov_structure", TEXT),
        "scale": ("scale", Maybe(NUMBER)),
        "reml": ("reml", FLAG),
        "cov_type": ("cov_type", TEXT),
        "resid_var": ("resid_var", TEXT),
        "seed": ("seed", COUNT),
    },
    derived=("subgroups", "cov_re"),  # from the partition, and from "known_covariance"
)

SUMMARIES = Record(
    Reduced,
    {
        "triangles": ("rows", Numbers(U, D, M)),
        "ranks": ("rank", Numbers(M, dtype="<i8")),
        "row_counts": ("counts", Numbers(M, dtype="<i8")),
        "remainder": ("within", Numbers(REST, REST)),
        "remainder_by_domain": ("within_by_domain", Maybe(Numbers(REST, REST, M))),
        "log_weight_sum": ("log_weight_sum", NUMBER),
    },
    derived=("q",),
)

_STRUCTURES = {name: name for name in ("isotropic", "diagonal", "unstructured", "known")}
STRUCTURE = Record(
    Structure, {"kind": ("kind", Choice(_STRUCTURES)), "factors": ("factors", COUNT)}
)

ASSUMPTIONS = Record(
    VarianceModel,
    {
        "effects_to_local": ("design", Numbers(U, R)),
        "effects_to_user": ("to_user", Numbers(R, R)),
        "isotropic_diagonal": ("template", Numbers(R)),
        "structure": ("structure", Maybe(STRUCTURE)),
        "fixed_covariance": ("psi", Maybe(Numbers(R, R))),
        "fixed_residual_variance": ("scale", Maybe(NUMBER)),
    },
)

MIXTURE = Record(
    Mixture,
    {
        "centres": ("alpha", Numbers(COMPONENTS, Q)),
        "shares": ("shares", Numbers(COMPONENTS)),
        "scatter": ("psi", Numbers(R, R)),
        "scatter_diagonal": ("diagonal", Numbers(R)),
        "residual_variance": ("scale", NUMBER),
        "tail_df": ("df", NUMBER),
        "structure": ("structure", STRUCTURE),
        "criterion": ("criterion", NUMBER),
        "converged": ("converged", FLAG),
    },
    # From "mixture_beta": γ refers to eigenvectors, whose signs differ between machines.
    derived=("gamma",),
)

PARTITION = Record(
    Grouping,
    {
        "subgroup_of_domain": ("labels", Numbers(M, dtype="<i8")),
        "given_names": ("names", Maybe(Labels(K))),
        "selection": ("selection", Table()),
        "mixture": ("mixture", Maybe(MIXTURE)),
        "subgroup_of_component": ("components", Maybe(Numbers(COMPONENTS, dtype="<i8"))),
        "penalized_coefficients": ("penalized_params", Maybe(Table())),
        "converged": ("converged", FLAG),
        "notes": ("notes", Several(NOTE)),
    },
)

COEFFICIENTS = Record(
    Solution,
    {
        "alpha": ("alpha", Numbers(K, Q)),
        "beta": ("beta", Numbers(P)),
        "alpha_root": ("alpha_root", Numbers(K, Q, Q)),
        "alpha_on_beta": ("coupling", Numbers(K, Q, P)),
        "beta_root": ("beta_root", Numbers(P, P)),
        "residual_sum": ("rss", NUMBER),
        "log_det_covariance": ("log_det_rows", NUMBER),
        "log_det_information": ("log_det_normal", NUMBER),
    },
)

ESTIMATES = Record(
    Estimate,
    {
        "coefficients": ("solution", COEFFICIENTS),
        "assumptions": ("variances", ASSUMPTIONS),
        "structure": ("structure", STRUCTURE),
        "covariance_factor": ("factor", Numbers(R, None)),
        "residual_variance": ("scale", NUMBER),
        "reml": ("reml", FLAG),
        "deviance": ("deviance", NUMBER),
        "converged": ("converged", FLAG),
        "singular": ("singular", FLAG),
    },
    derived=("labels",),
)

RESIDUAL_PRIOR = Record(
    VariancePrior,
    {
        "log_mean": ("centre", NUMBER),
        "log_sd": ("spread", NUMBER),
        "common_variance": ("scale", NUMBER),
    },
)

RESULT = Record(
    SimpleNamespace,
    {
        "partition": ("grouping", PARTITION),
        "estimates": ("estimate", ESTIMATES),
        "residual_sums": ("residual_sums", Numbers(M)),
        "residual_ratios": ("residual_ratios", Maybe(Numbers(M))),
        "residual_prior": ("residual_prior", Maybe(RESIDUAL_PRIOR)),
        "notes": ("notes", Several(NOTE)),
    },
    derived=("problem",),  # from the other sections
)

SECTIONS: dict[str, Kind] = {
    "domains": Labels(M),
    "dropped": DROPPED,
    "reading_notes": Several(TEXT),
    "options": OPTIONS,
    "known_covariance": Maybe(Numbers(R, R)),
    "transform": Numbers(D, D),
    "summaries": SUMMARIES,
    "assumptions": ASSUMPTIONS,
    "result": RESULT,
    "mixture_beta": Maybe(Numbers(P)),
}
