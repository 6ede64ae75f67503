"""From a fit to the records of `keys.py`, and back: what those cannot do field by field."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.options import (
    AUTOMATIC,
    WILD_CUTOFF,
    FitOptions,
    checked_options,
    known_covariance,
)
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.formula import Namespace
from diffs_mixed.design.layout import Layout
from diffs_mixed.engine.covariance import SHARED
from diffs_mixed.engine.variances import Variances
from diffs_mixed.exceptions import DiffsMixedWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.methods.base import Grouping, Problem
from diffs_mixed.methods.registry import method_for
from diffs_mixed.prediction.hedging import transfer_sets
from diffs_mixed.reduce.error_models import DomainErrors, IndependentErrors, error_model
from diffs_mixed.rows.serial import LastRows, SerialErrors
from diffs_mixed.rows.source import Rows
from diffs_mixed.search.model import Mixture
from diffs_mixed.storage import keys
from diffs_mixed.storage.archive import open_archive, write_archive
from diffs_mixed.storage.kinds import Contents

Saved = tuple[Fit, Encoding, Rows]  # of one outcome


def write_fits(path: Any, outcomes: Sequence[Saved]) -> None:
    files = []
    for j, (fit, spec, source) in enumerate(outcomes):
        files.append(file := Contents({"encoding": spec.to_dict()}, folder=f"{j + 1}/" * bool(j)))
        keys.SOURCE.write(source, file)
        _write(fit, file)
    write_archive(path, *files)
    if left_out := [*dict.fromkeys(chain(*(spec.unsaved_data() for _, spec, _ in outcomes)))]:
        warn(
            f"The formula's {quoted(left_out)} was not saved, as it is no plain data or has a "
            "value for each row. To predict or transfer, define the same where the fit is loaded.",
            DiffsMixedWarning,
        )


def _write(fit: Fit, file: Contents) -> None:
    problem, variances = fit.problem, fit.estimate.variances
    cov_re = known_covariance(problem.options.cov_re, problem.basis.layout.random)
    keys.FIT.write(fit, file)
    keys.DOMAINS.write(problem.domains, file)
    keys.OPTIONS.write(problem.options, file, cov_re=cov_re, robust=bool(problem.options.robust))
    keys.BASIS.write(problem.basis, file)
    keys.DOMAIN_COLUMNS.write(problem.domain_columns, file)
    keys.SUMMARIES.write(problem.data, file)
    keys.ASSUMPTIONS.write(problem.variances, file)
    keys.RESIDUAL_SUMS.write(fit.error_model.residual_sums, file)
    keys.PARTITION.write(fit.grouping, file)
    keys.ESTIMATE.write(fit.estimate, file)
    keys.FINAL_ASSUMPTIONS.write(fit.estimate.assumptions, file)
    keys.FIRST_FACTOR.write(variances.factors[0], file)
    keys.MEAN_SCALE.write(variances.scale, file)
    if variances.sharing != SHARED:
        keys.BY_SUBGROUP.write(variances, file, re_var=variances.sharing.re_var)
    if fit.generalized is None and (sets := transfer_sets(fit)).max() + 1 < len(sets):
        keys.TRANSFER_SETS.write(sets, file)
    if fit.serial is not None:
        keys.SERIAL.write(fit.serial, file, last_times=fit.serial.last.times)
    if isinstance(fit.error_model, DomainErrors):
        keys.DOMAIN_ERRORS.write(fit.error_model, file)
    if fit.grouping.mixture is not None:
        keys.MIXTURE.write(fit.grouping.mixture, file, beta=fit.mixture_beta)


def read_fits(path: Any, namespace: Namespace) -> list[Saved]:
    with open_archive(path, known_keys={"encoding", *keys.KEYS}) as files:
        return [_read_outcome(file, namespace) for file in files]


def _read_outcome(file: Contents, namespace: Namespace) -> Saved:
    spec = Encoding.from_dict(file.document["encoding"], namespace)
    columns = keys.DOMAIN_COLUMNS.read(file)
    layout = spec.layout if columns is None else columns.widened(spec.layout)
    file.sizes |= _sizes(layout, spec.layout)
    file.require_size(keys.ROW, len(spec.recipes) - len(layout.membership), "encoding")
    fit = _read(file, layout)
    _require_consistent(fit)
    domains, nobs = fit.problem.domains, int(fit.problem.data.row_counts.sum())
    return fit, spec, keys.SOURCE.read(file, layout=spec.layout, domains=domains, nobs=nobs)


def _sizes(layout: Layout, of_rows: Layout) -> dict[str, int]:
    return {
        keys.Q: len(layout.heterogeneous),
        keys.P: len(layout.common),
        keys.R: len(layout.random),
        keys.U: len(layout.local),
        keys.D: len(layout.columns),
        keys.REST: len(layout.common) + 1,
        keys.ROW: len(of_rows.columns),
        keys.ROW_P: len(of_rows.common),
        keys.T: len(layout.membership) + 1,
    }


def _read(file: Contents, layout: Layout) -> Fit:
    domains, grouping = keys.DOMAINS.read(file), keys.PARTITION.read(file)
    problem = Problem(
        keys.SUMMARIES.read(file, q=len(layout.heterogeneous)),
        keys.BASIS.read(file, layout=layout),
        keys.ASSUMPTIONS.read(file),
        domains,
        _options(file, domains, grouping),
        keys.DOMAIN_COLUMNS.read(file),
    )
    if (mixture := keys.MIXTURE.read(file)) is not None:
        gamma = problem.evidence.gamma_at(mixture.pop("beta"))
        grouping = replace(grouping, mixture=Mixture(**mixture, gamma=gamma))
    count = len(np.unique(grouping.labels))
    estimate = keys.ESTIMATE.read(
        file,
        labels=grouping.labels,
        assumptions=replace(problem.variances, **keys.FINAL_ASSUMPTIONS.read(file)),
        variances=_variances(file, problem.variances.design, count),
    )
    sums, sets = keys.RESIDUAL_SUMS.read(file), keys.TRANSFER_SETS.read(file)
    by_domain = keys.DOMAIN_ERRORS.read(file, residual_sums=sums)
    return keys.FIT.read(
        file,
        problem=problem,
        grouping=grouping,
        estimate=estimate,
        error_model=by_domain or IndependentErrors.learn(problem.data, sums),
        serial=_serial(file),
        transfer_sets=np.arange(count) if sets is None else sets,
    )


def _options(file: Contents, domains: pd.Index, grouping: Grouping) -> FitOptions:
    given = keys.OPTIONS.read(file)
    if grouping.names is not None:
        labels = pd.Categorical.from_codes(grouping.labels, grouping.names)
        given["subgroups"] = pd.Series(labels, domains)
    if given["robust"] and (cutoff := keys.OUTLIERS.read(file).screen.cutoff) != WILD_CUTOFF:
        given["robust"] = cutoff
    options = checked_options(given)
    method_for(options)
    return options


def _serial(file: Contents) -> SerialErrors | None:
    if (serial := keys.SERIAL.read(file)) is None:
        return None
    last = LastRows.at(serial.pop("last_times"), file.sizes[keys.ROW])
    return SerialErrors(**serial, last=replace(last, **keys.LAST_ROWS.read(file) or {}))


def _variances(file: Contents, design: Array, count: int) -> Variances:
    factor, scale = keys.FIRST_FACTOR.read(file), keys.MEAN_SCALE.read(file)
    if (own := keys.BY_SUBGROUP.read(file)) is None:
        return Variances.common(design, factor, scale, count)
    own |= {name: own[name] != 0 for name in ("own_psi", "own_scale")}
    resid_var = "subgroup" if own["own_scale"].any() else "common"
    sharing = keys.checked_sharing(own.pop("re_var"), resid_var)
    return Variances(**own, design=design, scale=scale, sharing=sharing)


def _require_consistent(fit: Fit) -> None:
    """What the shapes do not show, and would otherwise fail later and obscurely."""
    data, grouping, every = fit.problem.data, fit.grouping, np.arange(fit.estimate.n_subgroups)
    components = every if grouping.components is None else grouping.components
    options, errors, basis = fit.problem.options, fit.error_model, fit.problem.basis
    layout = basis.layout
    by_domain = errors.needs_products_by_domain or options.cov_type == "cluster"
    by_domain |= bool(fit.estimate.variances.own_scale.any())
    by_domain &= fit.generalized is None  # whose errors are saved, not worked out from these
    columns, lag, study = fit.problem.domain_columns, fit.lag_effects, fit.study
    checks = {
        "domain columns": columns is None
        or (
            len(columns.values) == len(columns.names)
            and len(columns.names) - len(columns.sources) in (0, fit.first is not None)
            and np.isin(columns.sources, np.arange(len(layout.columns) - len(columns.names))).all()
        ),
        "corrections": lag is None or len(lag.root) == len(fit.coefficient_names),
        "subgroups": np.array_equal(np.unique(fit.labels), every),
        "components": np.isin(components, every).all()
        and (grouping.mixture is None) == (grouping.components is None),
        "unsure domains": grouping.doubt is None
        or np.isin(grouping.doubt.domains, np.arange(data.n_domains)).all(),
        "options": {*fit.automatic} <= {*AUTOMATIC}
        and all(getattr(options, name) != "auto" for name in AUTOMATIC),
        "sets": np.isin(transfer_sets(fit), every).all(),
        "numbers": fit.numbers is None or (np.diff(fit.numbers, prepend=0) > 0).all(),
        "domains": fit.problem.domains.is_unique,
        "row counts": ((data.rank >= 0) & (data.rank <= data.u) & (data.row_counts >= 1)).all(),
        "intercepts": _length(data.absorbed)
        == (len(layout.columns) + 1) * layout.absorbs_intercepts,
        "membership terms": all(
            (part is not None) == bool(layout.membership) for part in (data.terms, basis.terms_map)
        ),
        "errors of the mixture": _length(fit.estimate.solution.joint_root)
        == (data.p + data.q * len(every)) * fit.method.maximises_likelihood,
        "families": options.family
        == (fit.generalized.family.name if fit.generalized else "gaussian"),
        "serial errors": (fit.serial is None) == (options.correlation is None),
        "summaries": data.within_by_domain is not None or not by_domain,
        "study's domains": study is None
        or (
            fit.domains.isin(study.domains).all()
            and len(study.domains) == len(study.labels)
            and np.array_equal(np.unique(study.labels), every)
            and (study.hazards is not None) == bool(study.cohort.event)
        ),
        "coordinates": np.diag(basis.transform).all(),
        "residual variances": 0 < fit.estimate.scale < np.inf
        and (fit.estimate.variances.scales > 0).all()
        and type(errors) is error_model(options),
    }
    for what, holds in checks.items():
        if not holds:
            raise ValueError(f"its {what} are inconsistent")


def _length(array: Array | None) -> int:
    return 0 if array is None else len(array)
