"""Every estimate of a fit in one table, which is joined from a small table for each part."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr, ndtri

from diffs_mixed.base.arguments import flag, number_between
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine.prior import as_terms, separating_direction
from diffs_mixed.exceptions import IdentificationError, LimitError
from diffs_mixed.inference.classification import membership_tables
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.inference.findings import Findings
from diffs_mixed.inference.survival import hazard_table

_FIGURES = ["estimate", "se", "pvalue", "lower", "upper"]
_LARGEST_LOG = 700  # of a float


@dataclass(frozen=True)
class Request:
    """What each part is made from."""

    findings: Findings
    spec: Encoding
    alpha: float

    def table(
        self, part: str, subgroup: Any, term: Any, estimate: Any, se: Any = np.nan, kind: str = ""
    ) -> pd.DataFrame:
        """With normal intervals. The `kind` "log ratio" is tested against 0 and can be
        exponentiated; "positive" and "share" keep their intervals within their range."""
        estimate, se = np.broadcast_arrays(np.ravel(estimate).astype(float), np.ravel(se))
        steps = ndtri(self.alpha / 2) * se * np.array([[1], [-1]])
        with np.errstate(all="ignore"):  # on a boundary there is no interval
            lower, upper = {
                "positive": estimate * np.exp(steps / estimate),
                "share": expit(logit(estimate) + steps / (estimate * (1 - estimate))),
            }.get(kind, estimate + steps)
            pvalue = 2 * ndtr(-np.abs(estimate / se)) if kind == "log ratio" else np.nan
        labels = pd.Series(np.nan if subgroup is None else subgroup, range(len(estimate)), object)
        names = {"part": part, "subgroup": labels, "term": term}
        figures = dict(zip(_FIGURES, (estimate, se, pvalue, lower, upper), strict=True))
        return pd.DataFrame(names | figures | {"exponentiated": kind == "log ratio"})


def _coefficients(request: Request) -> Iterator[pd.DataFrame]:
    fit, coefficients = request.findings.fit, request.findings.coefficients
    layout = fit.problem.basis.layout
    p, q = len(layout.common), len(layout.heterogeneous)
    part = ["global"] * p + ["heterogeneous"] * (q * len(fit.names))
    terms = [*layout.common, *layout.heterogeneous * len(fit.names)]
    yield _tested(request, coefficients, part, [*[np.nan] * p, *fit.names.repeat(q)], terms)
    if (pooled := request.findings.pooled) is not None:
        table = _tested(request, pooled, "total effect", None, list(pooled.names))
        yield table[table["term"].isin(layout.membership)]


def _tested(
    request: Request, of: Coefficients, part: Any, subgroup: Any, term: Any
) -> pd.DataFrame:
    """On their own degrees of freedom."""
    (lower, upper), own = of.intervals(request.alpha).T, of.fit.generalized
    is_log = own is not None and own.family.link in ("logit", "log")
    table = request.table(part, subgroup, term, of.params, of.bse)
    return table.assign(pvalue=of.pvalues, lower=lower, upper=upper, exponentiated=is_log)


def _membership(request: Request) -> Iterator[pd.DataFrame]:
    if len((fit := request.findings.fit).sizes) > 1:
        params, errors = membership_tables(fit)
        names, terms = [*params.index.repeat(params.shape[1])], [*params.columns] * len(params)
        # Where a term separates the subgroups, there are no odds ratios and no tests.
        is_finite = separating_direction(fit.prior, fit.problem.data.terms) is None
        yield request.table("membership", names, terms, params, errors, "log ratio" * is_finite)


def _shares(request: Request) -> Iterator[pd.DataFrame]:
    fit, errors = request.findings.fit, np.full(1, np.nan)
    if len(fit.sizes) > 1 and fit.study is not None:
        errors = fit.study.share_errors
    elif len(fit.sizes) > 1:
        prior, terms, size = fit.prior, fit.problem.data.terms, len(fit.labels)
        if not fit.method.maximises_likelihood:  # its own logit takes the curves as known
            with suppress(IdentificationError, LimitError):
                prior = request.findings.two_steps.logit(np.arange(size), terms)
        each, columns = prior.probabilities(terms), as_terms(terms, 1)
        own = np.einsum("kt,ktn->kn", each @ columns.T, prior.root)
        shared = np.tensordot(np.einsum("km,jm,tm->kjt", each, each, columns), prior.root, 2)
        # The membership terms are those of a sample too.
        variances = (((own - shared) / each.shape[1]) ** 2).sum(axis=1) + each.var(axis=1) / size
        errors = np.sqrt(variances)
    yield request.table("share", [*fit.names], "share", fit.population_shares, errors, "share")


def _hazards(request: Request) -> Iterator[pd.DataFrame]:
    if (hazards := hazard_table(request.findings.fit)) is not None:
        for name in ("scale", "shape"):
            figures = hazards[name], hazards[f"{name}_se"]
            yield request.table("hazard", [*hazards.index], name, *figures, "positive")


def _covariance(
    request: Request, part: str, subgroup: Any, cov: pd.DataFrame, errors: Array, prefix: str = ""
) -> Iterator[pd.DataFrame]:
    """The variances, and the covariances that are not 0."""
    names, values = cov.index, cov.to_numpy()
    terms = [f"{prefix}var({name})" for name in names]
    yield request.table(part, subgroup, terms, np.diag(values), np.diag(errors), "positive")
    at = np.nonzero(np.triu(values, 1))
    terms = [f"{prefix}cov({names[i]}, {names[j]})" for i, j in zip(*at, strict=True)]
    yield request.table(part, subgroup, terms, values[at], errors[at])


def _variances(request: Request) -> Iterator[pd.DataFrame]:
    findings, fit = request.findings, request.findings.fit
    sharing, own, names = fit.estimate.variances.sharing, fit.generalized, findings.cov_re.index
    each, to_user = findings.subgroup_cov_re, fit.estimate.assumptions.to_user
    errors = np.full(each.shape, np.nan)
    if own is not None and not fit.estimate.singular and fit.estimate.assumptions.psi is None:
        errors = np.linalg.norm(
            np.einsum("ai,kijn,bj->kabn", to_user, own.psi_root, to_user), axis=3
        )
    for k, name in enumerate([None] if sharing.re_var == "common" else fit.names):
        yield from _covariance(request, "variance", name, pd.DataFrame(each[k], names), errors[k])
    if own is None or own.family.has_scale:
        if sharing.resid_var == "common":
            yield request.table("variance", None, "var(Residual)", findings.scale)
        else:
            yield request.table("variance", [*fit.names], "var(Residual)", findings.subgroup_scale)


def _other_groups(request: Request) -> Iterator[pd.DataFrame]:
    for level in request.spec.levels.groups:
        cov, errors = level.cov_re, np.full(level.cov_re.shape, np.nan)
        yield from _covariance(request, "other groups", None, cov, errors, f"{level.column}: ")


def _family(request: Request) -> Iterator[pd.DataFrame]:
    for name, estimate, se in request.findings.family_table.itertuples():
        kind = "share" if name.endswith("share") else "positive"
        yield request.table("family", None, name, estimate, se, kind)
    if (cuts := request.findings.threshold_table(request.spec)) is not None:
        yield request.table("threshold", None, [*cuts.index], cuts["estimate"], cuts["se"])


def _correlation(request: Request) -> Iterator[pd.DataFrame]:
    if (serial := request.findings.fit.serial) is not None:
        yield request.table("correlation", None, "rho", serial.decay.rho)


_PARTS = (
    *(_coefficients, _membership, _shares, _hazards),
    *(_variances, _other_groups, _family, _correlation),
)
SHARED_PARTS = ("membership", "share", "hazard")  # by several outcomes


def tidy(request: Request, exponentiate: bool) -> pd.DataFrame:
    number_between("alpha", request.alpha, 0, 1)
    with tuned_numpy():
        tables = [table for part in _PARTS for table in part(request) if len(table)]
    table = pd.concat(tables, ignore_index=True)
    if not flag("exponentiate", exponentiate):
        return table.drop(columns="exponentiated")
    at, moved = table["exponentiated"], ["estimate", "lower", "upper"]
    logs = table.loc[at, moved]
    # Beyond floating point, a ratio would read as 0 or infinite.
    table.loc[at, moved] = np.exp(logs.where(logs.abs().max(axis=1) < _LARGEST_LOG, axis=0))
    table.loc[at, "se"] *= table.loc[at, "estimate"]
    return table
