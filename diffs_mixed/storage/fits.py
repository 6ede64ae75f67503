"""From a fit to the sections of a file, and back."""

from dataclasses import replace
from importlib.metadata import version
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from diffs_mixed._text import quoted
from diffs_mixed._typing import Array
from diffs_mixed._warn import warn
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.layout import Layout
from diffs_mixed.exceptions import DiffsMixedWarning
from diffs_mixed.fit import Fit
from diffs_mixed.lmm.basis import Basis
from diffs_mixed.lmm.error_models import DomainErrors, IndependentErrors
from diffs_mixed.lmm.reduced import Reduced
from diffs_mixed.lmm.reml import Estimate
from diffs_mixed.methods.base import Grouping, Problem
from diffs_mixed.methods.registry import method_for
from diffs_mixed.mixture.em import Mixture
from diffs_mixed.options import checked_options, known_covariance
from diffs_mixed.rows.source import Rows
from diffs_mixed.storage import schema
from diffs_mixed.storage.archive import open_archive, write_archive
from diffs_mixed.storage.kinds import Reading
from diffs_mixed.storage.saved_rows import SavedRows


def write_fit(path: Any, fit: Fit, spec: Encoding, source: Rows) -> None:
    problem, errors = fit.problem, fit.error_model
    sections = {
        "domains": problem.domains,
        "dropped": source.dropped,
        "reading_notes": source.notes,
        "options": problem.options,
        "known_covariance": known_covariance(problem.options.cov_re, spec.layout.random),
        "transform": problem.basis.transform,
        "summaries": problem.data,
        "assumptions": problem.variances,
        "result": SimpleNamespace(
            **vars(fit),
            residual_sums=errors.residual_sums,
            residual_ratios=errors.ratios if isinstance(errors, DomainErrors) else None,
            residual_prior=errors.prior if isinstance(errors, DomainErrors) else None,
        ),
        "mixture_beta": None if fit.grouping.mixture is None else fit.mixture_beta,
    }
    arrays: dict[str, Array] = {}
    document = {"written_by": version("diffs_mixed"), "encoding": spec.to_dict()}
    for key, kind in schema.SECTIONS.items():
        document[key] = kind.write(sections[key], key, arrays)
    write_archive(path, document, arrays)
    if left_out := spec.unsaved_names():
        warn(
            f"The formula's {quoted(left_out)} could not be saved as plain data. To predict or "
            "transfer, define the same where the fit is loaded, or use a number, list, dict or "
            "array in the formula.",
            DiffsMixedWarning,
        )


def read_fit(path: Any, env: EvalEnvironment) -> tuple[Fit, Encoding, SavedRows]:
    with open_archive(path) as archive:
        document = archive.document
        spec = Encoding.from_dict(document["encoding"], env)
        reading = Reading(archive.array, _sizes(spec.layout))
        reading.require_size(schema.D, len(spec.encoder.coding.recipes), "encoding")
        parts = {k: kind.read(document[k], k, reading) for k, kind in schema.SECTIONS.items()}
        fit = _assembled(parts, spec.layout)
        _require_consistent(fit)
    domains, nobs = fit.problem.domains, fit.problem.data.nobs
    rows = SavedRows(spec.layout, domains, nobs, parts["dropped"], parts["reading_notes"])
    return fit, spec, rows


def _sizes(layout: Layout) -> dict[str, int]:
    return {
        schema.Q: len(layout.heterogeneous),
        schema.P: len(layout.common),
        schema.R: len(layout.random),
        schema.U: len(layout.local),
        schema.D: len(layout.columns),
        schema.REST: len(layout.common) + 1,
    }


def _assembled(parts: dict[str, Any], layout: Layout) -> Fit:
    """The saved attributes, with those that the schema lists as derived."""
    result, domains, variances = parts["result"], parts["domains"], parts["assumptions"]
    data = Reduced(**parts["summaries"], q=len(layout.heterogeneous))
    grouping = result["grouping"]
    given: dict[str, Any] = {
        "subgroups": _given_partition(grouping, domains),
        "cov_re": parts["known_covariance"],
    }
    options = checked_options(parts["options"] | given)
    problem = Problem(data, Basis(layout, parts["transform"]), variances, domains, options)
    if grouping.mixture is not None:
        gamma = problem.evidence.gamma_at(parts["mixture_beta"])
        grouping = replace(grouping, mixture=Mixture(**grouping.mixture, gamma=gamma))
    estimate = Estimate(**result["estimate"], labels=grouping.labels)
    sums, ratios, prior = (result[f"residual_{key}"] for key in ("sums", "ratios", "prior"))
    if (ratios is None) != (prior is None):
        raise ValueError("its residual variances are inconsistent")
    errors = (
        IndependentErrors.learn(data, sums) if prior is None else DomainErrors(sums, ratios, prior)
    )
    method_for(options)
    return Fit(problem, grouping, estimate, errors, result["notes"])


def _given_partition(grouping: Grouping, domains: pd.Index) -> pd.Series | None:
    if grouping.names is None:
        return None
    return pd.Series(pd.Categorical.from_codes(grouping.labels, grouping.names), domains)


def _require_consistent(fit: Fit) -> None:
    """What the shapes do not show, and would otherwise fail later and obscurely."""
    data, grouping, every = fit.problem.data, fit.grouping, np.arange(fit.estimate.n_subgroups)
    components = every if grouping.components is None else grouping.components
    weighted = fit.problem.options.resid_var == "domain"
    by_domain = weighted or fit.problem.options.cov_type == "cluster"
    checks = {
        "subgroups": np.array_equal(np.unique(fit.labels), every),
        "components": np.isin(components, every).all()
        and (grouping.mixture is None or grouping.components is not None),
        "domains": fit.problem.domains.is_unique,
        "row counts": ((data.rank >= 0) & (data.rank <= data.u) & (data.counts >= 1)).all(),
        "summaries": data.within_by_domain is not None or not by_domain,
        "coordinates": np.diag(fit.problem.basis.transform).all(),
        "residual variances": 0 < fit.estimate.scale < np.inf
        and weighted == isinstance(fit.error_model, DomainErrors),
    }
    for what, holds in checks.items():
        if not holds:
            raise ValueError(f"its {what} are inconsistent")
