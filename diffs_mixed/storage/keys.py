"""Every key of a saved file, with the kind of its value.

A released key keeps its meaning for ever. To save something new, add an `Optional` key here, and
a line where `fits.py` writes it and one where it reads it. Any other change needs a migration.
"""

from collections.abc import Mapping
from typing import Any

from diffs_mixed import exceptions
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.covariance import Sharing, Structure
from diffs_mixed.methods.base import Note
from diffs_mixed.storage.kinds import (
    Converted,
    Frame,
    Kind,
    Labels,
    Numbers,
    Optional,
    Reading,
    Scalar,
)

# The axes
M, K, COMPONENTS = "domains", "subgroups", "components"
Q, P, R = "heterogeneous columns", "global columns", "random columns"
T = "membership terms"
U, D, REST = "local columns", "columns", "columns that are not local"

WARNINGS = {
    None: None,
    "general": exceptions.DiffsMixedWarning,
    "convergence": exceptions.ConvergenceWarning,
    "identification": exceptions.IdentificationWarning,
    "label": exceptions.LabelWarning,
    "outlier": exceptions.OutlierWarning,
}
_WARNING_NAMES = {category: name for name, category in WARNINGS.items()}


def _structure(plain: dict[str, Any]) -> Structure:
    kind, factors = plain["kind"], plain["factors"]
    if kind not in ("isotropic", "diagonal", "unstructured", "known") or type(factors) is not int:
        raise ValueError(f"a covariance structure has the unknown value {plain!r}")
    return Structure(kind, factors)


def _sharing(plain: dict[str, Any]) -> Sharing:
    re_var, resid_var = plain["re_var"], plain["resid_var"]
    if re_var not in ("common", "proportional", "subgroup") or resid_var not in (
        "common",
        "subgroup",
    ):
        raise ValueError(f"the sharing of variances has the unknown value {plain!r}")
    return Sharing(re_var, resid_var)


TEXT, FLAG, COUNT, NUMBER = Scalar(str), Scalar(bool), Scalar(int), Scalar(float)
INTEGER = "<i8"
TEXTS = Converted(list, lambda texts: tuple(map(str, texts)))
STRUCTURE = Converted(lambda s: {"kind": s.kind, "factors": int(s.factors)}, _structure)
SHARING = Converted(lambda s: {"re_var": s.re_var, "resid_var": s.resid_var}, _sharing)
NOTES = Converted(
    lambda notes: [{"text": n.text, "warning": _WARNING_NAMES[n.category]} for n in notes],
    lambda notes: tuple(Note(str(n["text"]), WARNINGS[n["warning"]]) for n in notes),
)

# Keys whose absence has the same meaning stand or fall together.
_NO_MIXTURE = "the method fitted no mixture"
_EQUAL_COMPONENTS = "the mixture's components, if any, share their variances"
_NO_TERMS = "no terms predict the membership"
_NO_PRIOR = "the subgroups' probabilities are their shares"
_INDEPENDENT = "the errors are independent"
_NO_ROWS = "forecasts take the last rows from their own frame"
_NOT_ROBUST = "no wild rows were looked for"
_ONE_VARIANCE = "the domains share one residual variance"
_SHARED_VARIANCES = "the subgroups share their variances"

KEYS: dict[str, Kind | Optional] = {
    "domains": Labels(M),
    "dropped/incomplete_rows": COUNT,
    "dropped/zero_weight_rows": COUNT,
    "dropped/domains": COUNT,
    "time_spans": Optional(Numbers("ends", M), "the domains' first and last times are not known"),
    "lone_domains": Optional(Frame(), "no domain of one row waits for an update"),
    "reading_notes": TEXTS,
    "notes": NOTES,
    # Each fit option but `subgroups`, which the partition gives. A new one needs only its line.
    "options/method": TEXT,
    "options/nu": NUMBER,
    "options/n_subgroups": Optional(COUNT, "the method chose the count"),
    "options/require_gap": FLAG,
    "options/cov_structure": TEXT,
    "options/cov_re": Optional(Numbers(R, R), "Ψ was not given"),
    "options/scale": Optional(NUMBER, "σ² was not given"),
    "options/reml": FLAG,
    "options/cov_type": TEXT,
    "options/re_var": Optional(TEXT, "the subgroups share Ψ", default="common"),
    "options/resid_var": TEXT,
    "options/robust": Optional(FLAG, "every row had its weight", default=False),
    "options/correlation": Optional(TEXT, _INDEPENDENT),
    "options/seed": COUNT,
    "outliers/rows": Optional(Labels("wild rows"), _NOT_ROBUST),
    "outliers/transform": Optional(Numbers("predictors", "predictors"), _NOT_ROBUST),
    "outliers/beta": Optional(Numbers(P), _NOT_ROBUST),
    "outliers/centre": Optional(Numbers("screened columns"), _NOT_ROBUST),
    "outliers/spread": Optional(Numbers("screened columns"), _NOT_ROBUST),
    "outliers/sd": Optional(NUMBER, _NOT_ROBUST),
    # From here on, numbers are in the working coordinates to which this matrix leads.
    "transform": Numbers(D, D),
    "summaries/triangles": Numbers(U, D, M),
    "summaries/ranks": Numbers(M, dtype=INTEGER),
    "summaries/row_counts": Numbers(M, dtype=INTEGER),
    "summaries/remainder": Numbers(REST, REST),
    "summaries/remainder_by_domain": Optional(Numbers(REST, REST, M), "the design was too wide"),
    "summaries/log_weight_sum": NUMBER,
    "summaries/weights_and_means": Optional(Numbers(None, M), "no intercepts were absorbed"),
    "membership/transform": Optional(Numbers(T, T), _NO_TERMS),
    "membership/terms": Optional(Numbers(T, M), _NO_TERMS),
    "membership/logits": Optional(Numbers(K, T), _NO_PRIOR),
    "membership/logits_root": Optional(Numbers(K, T, None), _NO_PRIOR),
    "serial/correlation": Optional(NUMBER, _INDEPENDENT),
    "serial/step": Optional(NUMBER, _INDEPENDENT),
    "serial/beat": Optional(NUMBER, _INDEPENDENT),
    "serial/usual_gap": Optional(NUMBER, _INDEPENDENT),
    "serial/last_times": Optional(Numbers(M), _INDEPENDENT),
    "serial/products": Optional(Numbers(D, D), "the rows cannot be compared with another fit's"),
    # Only files of version 2 have these two, in the user's units.
    "serial/last_weights": Optional(Numbers(M), _NO_ROWS),
    "serial/last_rows": Optional(Numbers(D, M), _NO_ROWS),
    "errors/residual_sums": Numbers(M),
    "errors/lag_correlation": Optional(NUMBER, "no serial correlation was seen"),
    "errors/ratios": Optional(Numbers(M), _ONE_VARIANCE),
    "errors/log_mean": Optional(NUMBER, _ONE_VARIANCE),
    "errors/log_sd": Optional(NUMBER, _ONE_VARIANCE),
    "errors/common_variance": Optional(NUMBER, _ONE_VARIANCE),
    "assumptions/effects_to_local": Numbers(U, R),
    "assumptions/effects_to_user": Numbers(R, R),
    "assumptions/isotropic_diagonal": Numbers(R),
    "assumptions/structure": Optional(STRUCTURE, "the search chose the structure of Ψ"),
    "assumptions/fixed_covariance": Optional(Numbers(R, R), "the search estimated Ψ"),
    "assumptions/fixed_residual_variance": Optional(NUMBER, "σ² was estimated"),
    "partition/subgroup_of_domain": Numbers(M, dtype=INTEGER),
    "partition/given_names": Optional(Labels(K), "the subgroups were found, not given"),
    "partition/numbers": Optional(Numbers(K, dtype=INTEGER), "no update has kept their numbers"),
    "partition/selection": Frame(),
    "partition/subgroup_of_component": Optional(Numbers(COMPONENTS, dtype=INTEGER), _NO_MIXTURE),
    "partition/penalized_coefficients": Optional(Frame(), "the method has no penalty"),
    "partition/sharing": Optional(SHARING, "the options say which variances are shared"),
    "partition/probabilities": Optional(Numbers(K, M), "the estimates give the probabilities"),
    "partition/converged": FLAG,
    "partition/notes": NOTES,
    "transfer/sets": Optional(Numbers(K, dtype=INTEGER), "transfer uses the subgroups as they are"),
    "mixture/centres": Optional(Numbers(COMPONENTS, Q), _NO_MIXTURE),
    "mixture/shares": Optional(Numbers(COMPONENTS), _NO_MIXTURE),
    "mixture/scatter": Optional(Numbers(R, R), _NO_MIXTURE),
    "mixture/scatter_diagonal": Optional(Numbers(R), _NO_MIXTURE),
    # Not γ, which refers to eigenvectors, whose signs differ between machines.
    "mixture/beta": Optional(Numbers(P), _NO_MIXTURE),
    "mixture/residual_variance": Optional(NUMBER, _NO_MIXTURE),
    "mixture/tail_df": Optional(NUMBER, _NO_MIXTURE),
    "mixture/structure": Optional(STRUCTURE, _NO_MIXTURE),
    "mixture/criterion": Optional(NUMBER, _NO_MIXTURE),
    "mixture/converged": Optional(FLAG, _NO_MIXTURE),
    "mixture/sharing": Optional(SHARING, _EQUAL_COMPONENTS),
    "mixture/scatters": Optional(Numbers(COMPONENTS, R, R), _EQUAL_COMPONENTS),
    "mixture/scatter_diagonals": Optional(Numbers(COMPONENTS, R), _EQUAL_COMPONENTS),
    "mixture/residual_variances": Optional(Numbers(COMPONENTS), _EQUAL_COMPONENTS),
    "mixture/residual_variance_df": Optional(NUMBER, _EQUAL_COMPONENTS),
    "estimates/alpha": Numbers(K, Q),
    "estimates/beta": Numbers(P),
    "estimates/alpha_root": Numbers(K, Q, Q),
    "estimates/alpha_on_beta": Numbers(K, Q, P),
    "estimates/beta_root": Numbers(P, P),
    "estimates/residual_sum": NUMBER,
    "estimates/log_det_covariance": NUMBER,
    "estimates/log_det_information": NUMBER,
    "estimates/null_projectors": Optional(Numbers(K, Q, Q), "the data determine every α"),
    "estimates/joint_root": Optional(Numbers(None, None), "the errors are those of GLS"),
    "estimates/assumed_structure": Optional(STRUCTURE, "the data chose the structure of Ψ"),
    "estimates/fixed_covariance": Optional(Numbers(R, R), "Ψ was estimated"),
    "estimates/structure": STRUCTURE,
    "estimates/covariance_factor": Numbers(R, None),
    "estimates/residual_variance": NUMBER,
    # With these, the two above are the first subgroup's factor and the mean variance.
    "by_subgroup/re_var": Optional(TEXT, _SHARED_VARIANCES),
    "by_subgroup/covariance_factors": Optional(Numbers(K, R, None), _SHARED_VARIANCES),
    "by_subgroup/residual_variances": Optional(Numbers(K), _SHARED_VARIANCES),
    "by_subgroup/has_own_covariance": Optional(Numbers(K, dtype=INTEGER), _SHARED_VARIANCES),
    "by_subgroup/has_own_residual_variance": Optional(Numbers(K, dtype=INTEGER), _SHARED_VARIANCES),
    "estimates/reml": FLAG,
    "estimates/deviance": NUMBER,
    "estimates/converged": FLAG,
    "estimates/singular": FLAG,
}


def write_values(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Array]]:
    """The JSON of each key, and the arrays that it names."""
    document: dict[str, Any] = {}
    arrays: dict[str, Array] = {}
    for key, value in values.items():
        kind = KEYS[key]
        if not isinstance(kind, Optional):
            document[key] = kind.write(value, key, arrays)
        elif value is not None and (kind.default is None or value != kind.default):
            document[key] = kind.kind.write(value, key, arrays)
    return document, arrays


def read_values(document: Mapping[str, Any], reading: Reading) -> dict[str, Any]:
    """The checked value of every key."""
    values = {}
    held = {kind.meaning for kind in map(KEYS.get, document) if isinstance(kind, Optional)}
    for key, kind in KEYS.items():
        if not isinstance(kind, Optional):
            values[key] = kind.read(document[key], key, reading)
        elif kind.meaning in held:
            values[key] = kind.kind.read(document[key], key, reading)
        else:
            values[key] = kind.default
    return values
