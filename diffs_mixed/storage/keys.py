"""Every key of a saved file: the field that it holds, and the kind of its value.

A released key keeps its name and meaning for ever. To save a new field, add a key that says what
its absence means. Any other change needs a migration.
"""

from functools import partial
from typing import Any

from diffs_mixed import exceptions
from diffs_mixed.base.options import FAMILY_LINKS, WILD_CUTOFF
from diffs_mixed.base.typing import Array
from diffs_mixed.design.plain import value_from_plain, value_to_plain
from diffs_mixed.engine.covariance import Sharing, Structure, VarianceModel
from diffs_mixed.engine.doubt import Doubt
from diffs_mixed.engine.families import FAMILIES
from diffs_mixed.engine.families.base import Family
from diffs_mixed.engine.families.log_censored import LogCensored
from diffs_mixed.engine.gls import Solution
from diffs_mixed.engine.hazard import Hazards
from diffs_mixed.engine.prior import Prior
from diffs_mixed.engine.quadrature import Posterior
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.reml import Estimate
from diffs_mixed.engine.unequal_variances import VariancePrior
from diffs_mixed.fitting.fit import Choice, ClusterErrors, Fit, LagEffects, SharedEffects
from diffs_mixed.fitting.generalized import Generalized
from diffs_mixed.fitting.study.record import Study
from diffs_mixed.methods.base import Grouping, Note
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.domain_columns import DomainColumns, FirstRows
from diffs_mixed.reduce.error_models import DomainErrors
from diffs_mixed.reduce.robust import Outliers, Screen
from diffs_mixed.rows.cohort import Cohort
from diffs_mixed.rows.serial import Decay
from diffs_mixed.rows.source import Dropped, Rows
from diffs_mixed.search.model import ComponentVariances
from diffs_mixed.storage.kinds import Converted, Frame, Key, Labels, Numbers, Record, Scalar

# The axes
M, K, COMPONENTS = "domains", "subgroups", "components"
Q, P, R = "heterogeneous columns", "global columns", "random columns"
N = "parameters"
T, C = "membership terms", "domain columns"
# Without the domain columns, which no row has
ROW, ROW_P = "columns of a row", "global columns of a row"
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


def _family(name: str, link: str, levels: Array, limits: Any, least: Any, shift: Any) -> Family:
    if name not in FAMILIES or link not in FAMILY_LINKS[name]:
        raise ValueError(f"the family has the unknown value {name, link}")
    lower, upper = map(float, limits)
    if (name, link) == ("censored", "log"):
        return LogCensored(link, (), (lower, upper), float(least), float(shift))
    return FAMILIES[name](link, tuple(levels.tolist()), (lower, upper), shift=float(shift))


def checked_sharing(re_var: Any, resid_var: Any) -> Sharing:
    known = ("common", "subgroup")
    if re_var not in (*known, "proportional") or resid_var not in known:
        raise ValueError(f"the sharing of variances has the unknown value {re_var, resid_var}")
    return Sharing(re_var, resid_var)


TEXT, FLAG, COUNT, NUMBER = Scalar(str), Scalar(bool), Scalar(int), Scalar(float)
Integers = partial(Numbers, dtype="<i8")
TEXTS = Converted(list, lambda texts: tuple(map(str, texts)))
STRUCTURE = Converted(lambda s: {"kind": s.kind, "factors": int(s.factors)}, _structure)
SHARING = Converted(Sharing._asdict, lambda plain: checked_sharing(**plain))
NOTES = Converted(
    lambda notes: [{"text": n.text, "warning": _WARNING_NAMES[n.category]} for n in notes],
    lambda notes: tuple(Note(str(n["text"]), WARNINGS[n["warning"]]) for n in notes),
)
CHOICES = Converted(
    lambda choices: [choice._asdict() for choice in choices],
    lambda choices: tuple(Choice(str(c["name"]), c["value"], str(c["reason"])) for c in choices),
)

# A record that builds a dict is one that `fits.py` has to complete.
DOMAINS = Key("domains", Labels(M))
SOURCE = Record(
    Rows,
    dropped=Record(
        Dropped,
        missing_rows=Key("dropped/incomplete_rows", COUNT),
        zero_weight_rows=Key("dropped/zero_weight_rows", COUNT),
        domains=Key("dropped/domains", COUNT),
    ),
    spans=Key("time_spans", Numbers("ends", M), "the domains' first and last times are not known"),
    lone=Key("lone_domains", Frame(), "no domain of one row waits for an update"),
    notes=Key("reading_notes", TEXTS),
    shape_notes=Key("response_notes", TEXTS, "any are among the reading notes", default=()),
)
# Each fit option but `subgroups`, which the partition gives.
OPTIONS = Record(
    dict,
    method=Key("options/method", TEXT),
    nu=Key("options/nu", NUMBER),
    n_subgroups=Key("options/n_subgroups", COUNT, "the method chose the count"),
    require_gap=Key("options/require_gap", FLAG),
    cov_structure=Key("options/cov_structure", TEXT),
    cov_re=Key("options/cov_re", Numbers(R, R), "Ψ was not given"),
    scale=Key("options/scale", NUMBER, "σ² was not given"),
    reml=Key("options/reml", FLAG),
    cov_type=Key("options/cov_type", TEXT),
    re_var=Key("options/re_var", TEXT, "the subgroups share Ψ", default="common"),
    resid_var=Key("options/resid_var", TEXT),
    robust=Key("options/robust", FLAG, "every row had its weight", default=False),
    correlation=Key("options/correlation", TEXT, "the errors are independent"),
    domain_means=Key("options/domain_means", TEXTS, "no term has its mean", default=False),
    seed=Key("options/seed", COUNT),
    common_shocks=Key("options/common_shocks", FLAG, "no shocks were removed", default=False),
    family=Key("options/family", TEXT, "the response is Gaussian", default="gaussian"),
    link=Key("options/link", TEXT, "the link is the family's default"),
    limits=Key("options/limits", Converted(list, tuple), "no limits were given"),
)
OUTLIERS = Record(
    Outliers,
    "no wild rows were looked for",
    index=Key("outliers/rows", Labels("wild rows")),
    screen=Record(
        Screen,
        transform=Key("outliers/transform", Numbers("predictors", "predictors")),
        beta=Key("outliers/beta", Numbers(ROW_P)),
        centre=Key("outliers/centre", Numbers("screened columns")),
        spread=Key("outliers/spread", Numbers("screened columns")),
        sd=Key("outliers/sd", NUMBER),
        cutoff=Key("outliers/cutoff", NUMBER, "it is that of robust=True", default=WILD_CUTOFF),
        first_step=Key("outliers/first_step", NUMBER, "no first response is judged", default=0.0),
    ),
)
# From here on, numbers are in the working coordinates to which `transform` leads.
BASIS = Record(
    Basis,
    transform=Key("transform", Numbers(D, D)),
    terms_map=Key("membership/transform", Numbers(T, T), "no terms predict the membership"),
)
DOMAIN_COLUMNS = Record(
    DomainColumns,
    "the rows hold every column",
    names=Key("domain_columns/names", TEXTS),
    values=Key("domain_columns/values", Numbers(C, M)),
    centre=Key("domain_columns/centre", Numbers(C)),
    sources=Key("domain_columns/means_of", Integers(None)),
    noise=Key("domain_columns/covariance_within", Numbers(C, C)),
)
SUMMARIES = Record(
    Reduced,
    rows=Key("summaries/triangles", Numbers(U, D, M)),
    rank=Key("summaries/ranks", Integers(M)),
    counts=Key("summaries/row_counts", Integers(M)),
    within=Key("summaries/remainder", Numbers(REST, REST)),
    within_by_domain=Key(
        "summaries/remainder_by_domain", Numbers(REST, REST, M), "the design was too wide"
    ),
    log_weight_sum=Key("summaries/log_weight_sum", NUMBER),
    absorbed=Key("summaries/weights_and_means", Numbers(None, M), "no intercepts were absorbed"),
    terms=Key("membership/terms", Numbers(T, M), "no terms predict the membership"),
)
SERIAL = Record(
    dict,
    "the errors are independent",
    decay=Record(
        Decay,
        correlation=Key("serial/correlation", NUMBER),
        step=Key("serial/step", NUMBER),
        beat=Key("serial/beat", NUMBER),
        usual_gap=Key("serial/usual_gap", NUMBER),
    ),
    last_times=Key("serial/last_times", Numbers(M)),
    products=Key("serial/products", Numbers(D, D), "no other fit's rows can be compared"),
    restarts=Key("serial/restarts", COUNT, "each row followed the one before it", default=0),
)
# In the user's units. Only files of version 2 have these, so they are never written.
LAST_ROWS = Record(
    dict,
    "forecasts take the last rows from their own frame",
    weights=Key("serial/last_weights", Numbers(M)),
    design=Key("serial/last_rows", Numbers(ROW, M)),
)
RESIDUAL_SUMS = Key("errors/residual_sums", Numbers(M))
DOMAIN_ERRORS = Record(
    DomainErrors,
    "the domains share one residual variance",
    ratios=Key("errors/ratios", Numbers(M)),
    prior=Record(
        VariancePrior,
        centre=Key("errors/log_mean", NUMBER),
        spread=Key("errors/log_sd", NUMBER),
        scale=Key("errors/common_variance", NUMBER),
    ),
)
ASSUMPTIONS = Record(
    VarianceModel,
    design=Key("assumptions/effects_to_local", Numbers(U, R)),
    to_user=Key("assumptions/effects_to_user", Numbers(R, R)),
    template=Key("assumptions/isotropic_diagonal", Numbers(R)),
    structure=Key("assumptions/structure", STRUCTURE, "the search chose the structure of Ψ"),
    psi=Key("assumptions/fixed_covariance", Numbers(R, R), "the search estimated Ψ"),
    scale=Key("assumptions/fixed_residual_variance", NUMBER, "σ² was estimated"),
)
PARTITION = Record(
    Grouping,
    labels=Key("partition/subgroup_of_domain", Integers(M)),
    names=Key("partition/given_names", Labels(K), "the subgroups were found, not given"),
    selection=Key("partition/selection", Frame()),
    components=Key("partition/subgroup_of_component", Integers(COMPONENTS), "there is no mixture"),
    penalized_params=Key("partition/penalized_coefficients", Frame(), "the method has no penalty"),
    sharing=Key("partition/sharing", SHARING, "the options say which variances are shared"),
    probabilities=Key("partition/probabilities", Numbers(K, M), "the estimates give them"),
    criterion=Key("partition/criterion", NUMBER, "the default search did not give it"),
    converged=Key("partition/converged", FLAG),
    notes=Key("partition/notes", NOTES),
    doubt=Record(
        Doubt,
        "the estimates take the labels as sure",
        domains=Key("partition/unsure_domains", Integers("unsure domains")),
        probabilities=Key("partition/unsure_probabilities", Numbers(K, "unsure domains")),
    ),
    prior=Record(
        Prior,
        "the subgroups' probabilities are their shares",
        logits=Key("membership/logits", Numbers(K, T)),
        root=Key("membership/logits_root", Numbers(K, T, None)),
    ),
)
MIXTURE = Record(
    dict,
    "there is no mixture",
    alpha=Key("mixture/centres", Numbers(COMPONENTS, Q)),
    shares=Key("mixture/shares", Numbers(COMPONENTS)),
    psi=Key("mixture/scatter", Numbers(R, R)),
    diagonal=Key("mixture/scatter_diagonal", Numbers(R)),
    # Not γ, which refers to eigenvectors, whose signs differ between machines.
    beta=Key("mixture/beta", Numbers(P)),
    scale=Key("mixture/residual_variance", NUMBER),
    df=Key("mixture/tail_df", NUMBER),
    structure=Key("mixture/structure", STRUCTURE),
    criterion=Key("mixture/criterion", NUMBER),
    converged=Key("mixture/converged", FLAG),
    unequal=Record(
        ComponentVariances,
        "the components share their variances",
        sharing=Key("mixture/sharing", SHARING),
        psi=Key("mixture/scatters", Numbers(COMPONENTS, R, R)),
        diagonal=Key("mixture/scatter_diagonals", Numbers(COMPONENTS, R)),
        scale=Key("mixture/residual_variances", Numbers(COMPONENTS)),
        noise_df=Key("mixture/residual_variance_df", NUMBER),
    ),
)
ESTIMATE = Record(
    Estimate,
    solution=Record(
        Solution,
        alpha=Key("estimates/alpha", Numbers(K, Q)),
        beta=Key("estimates/beta", Numbers(P)),
        alpha_root=Key("estimates/alpha_root", Numbers(K, Q, Q)),
        coupling=Key("estimates/alpha_on_beta", Numbers(K, Q, P)),
        beta_root=Key("estimates/beta_root", Numbers(P, P)),
        rss=Key("estimates/residual_sum", NUMBER),
        log_det_rows=Key("estimates/log_det_covariance", NUMBER),
        log_det_normal=Key("estimates/log_det_information", NUMBER),
        null=Key("estimates/null_projectors", Numbers(K, Q, Q), "the data determine every α"),
        joint_root=Key("estimates/joint_root", Numbers(None, None), "the errors are those of GLS"),
    ),
    structure=Key("estimates/structure", STRUCTURE),
    reml=Key("estimates/reml", FLAG),
    deviance=Key("estimates/deviance", NUMBER),
    converged=Key("estimates/converged", FLAG),
    singular=Key("estimates/singular", FLAG),
)
# Where the estimates' assumptions can differ from those of the search.
FINAL_ASSUMPTIONS = Record(
    dict,
    structure=Key("estimates/assumed_structure", STRUCTURE, "the data chose the structure of Ψ"),
    psi=Key("estimates/fixed_covariance", Numbers(R, R), "Ψ was estimated"),
)
FIRST_FACTOR = Key("estimates/covariance_factor", Numbers(R, None))
MEAN_SCALE = Key("estimates/residual_variance", NUMBER)
BY_SUBGROUP = Record(
    dict,
    "the subgroups share their variances",
    re_var=Key("by_subgroup/re_var", TEXT),
    factors=Key("by_subgroup/covariance_factors", Numbers(K, R, None)),
    scales=Key("by_subgroup/residual_variances", Numbers(K)),
    own_psi=Key("by_subgroup/has_own_covariance", Integers(K)),
    own_scale=Key("by_subgroup/has_own_residual_variance", Integers(K)),
)
TRANSFER_SETS = Key("transfer/sets", Integers(K), "transfer uses the subgroups as they are")
GENERALIZED = Record(
    Generalized,
    "the response is Gaussian",
    family=Record(
        _family,
        name=Key("family/name", TEXT),
        link=Key("family/link", TEXT),
        levels=Key("family/levels", Numbers(None)),
        limits=Key("family/limits", Converted(value_to_plain, value_from_plain)),
        least=Key("family/least_amount", NUMBER, "the family has no log scale", default=0.0),
        shift=Key("family/shift", NUMBER, "nothing is added before the log", default=0.0),
    ),
    shape=Key("family/parameters", Numbers(None)),
    own_root=Key("family/parameters_root", Numbers(K, None, N)),
    psi_root=Key("family/covariance_root", Numbers(K, R, R, N)),
    posterior=Record(
        Posterior,
        mean=Key("family/effects_mean", Numbers(K, R, M)),
        covariance=Key("family/effects_covariance", Numbers(K, R, R, M)),
        third=Key("family/effects_third_moments", Numbers(K, None, M)),
    ),
    is_unbounded=Key("family/unbounded_coefficients", Numbers("coefficients", dtype="|b1")),
    is_stuck=Key("family/domains_at_an_end", Numbers(M, dtype="|b1")),
    fingerprint=Key("family/fingerprint", Numbers(ROW)),
)
VALUE = Converted(value_to_plain, value_from_plain)
STUDY = Record(
    Study,
    "there is one outcome, with no event or sampling weights",
    cohort=Record(
        Cohort,
        table=Key("study/by_domain", Frame()),
        event=Key("study/event_columns", VALUE),
        weights=Key("study/weights_column", VALUE, "there are no sampling weights"),
    ),
    responses=Key("study/responses", TEXTS),
    labels=Key("study/subgroup_of_domain", Integers("domains of the study")),
    membership=Key("study/probabilities", Numbers(K, "domains of the study")),
    prior=Key("study/prior_probabilities", Numbers(K, None)),
    information=Key("study/information", Numbers("domains of the study")),
    share_errors=Key("study/share_errors", Numbers(K)),
    llf=Key("study/log_likelihood", NUMBER),
    n_params=Key("study/parameters", COUNT),
    hazards=Record(
        Hazards,
        "there is no event",
        unit=Key("hazards/unit_of_time", NUMBER),
        params=Key("hazards/parameters", Numbers(K, "hazard parameters")),
        visits=Key("hazards/visits", Numbers("visits")),
        root=Key("hazards/parameters_root", Numbers(K, "hazard parameters", None)),
    ),
)
FIT = Record(
    Fit,
    study=STUDY,
    generalized=GENERALIZED,
    notes=Key("notes", NOTES),
    outliers=OUTLIERS,
    lag_correlation=Key("errors/lag_correlation", NUMBER, "no serial correlation was seen"),
    numbers=Key("partition/numbers", Integers(K), "no update has kept their numbers"),
    choices=Key("choices", CHOICES, "nothing was settled from the data", default=()),
    automatic=Key("options/automatic", TEXTS, "each option was given", default=()),
    first=Record(
        FirstRows,
        "no lagged response is given its initial conditions",
        weights=Key("first_rows/weights", Numbers(ROW)),
        values=Key("first_rows/combination", Numbers(M)),
        missed=Key("first_rows/missed", Numbers(ROW, M), "no allowance is made for gaps in time"),
    ),
    shared_effects=Record(
        SharedEffects,
        "there are no other groups, time effects or shocks",
        root=Key("levels/covariance_root", Numbers("coefficients", None)),
        df=Key("levels/df", Numbers(None)),
        deviance=Key("levels/deviance", NUMBER),
        n_params=Key("levels/variances", COUNT),
        n_absorbed=Key("levels/absorbed", COUNT),
    ),
    cluster_errors=Record(
        ClusterErrors,
        "no clusters were given",
        root=Key("clusters/covariance_root", Numbers("coefficients", None)),
        df=Key("clusters/df", NUMBER),
    ),
    lag_effects=Record(
        LagEffects,
        "the estimates and their errors make no allowance for a lagged response",
        correction=Key("lag/correction", Numbers("coefficients")),
        root=Key("lag/covariance_root", Numbers("coefficients", None)),
    ),
)

_PARTS = [value for value in globals().values() if isinstance(value, Key | Record)]
KEYS = {key.name: key for part in _PARTS for key in part.keys}
