"""From a fit to the value of each key, and back."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.options import FitOptions, checked_options, known_covariance
from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.formula import Namespace
from diffs_mixed.design.layout import Layout
from diffs_mixed.engine.covariance import SHARED, Sharing, VarianceModel
from diffs_mixed.engine.gls import Solution
from diffs_mixed.engine.prior import Prior
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.engine.reml import Estimate
from diffs_mixed.engine.unequal_variances import VariancePrior
from diffs_mixed.engine.variances import Variances
from diffs_mixed.exceptions import DiffsMixedWarning
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.methods.base import Grouping, Problem
from diffs_mixed.methods.registry import method_for
from diffs_mixed.prediction.hedging import transfer_sets
from diffs_mixed.reduce.basis import Basis
from diffs_mixed.reduce.error_models import DomainErrors, ErrorModel, IndependentErrors, error_model
from diffs_mixed.reduce.robust import Outliers, Screen
from diffs_mixed.rows.absent import AbsentRows
from diffs_mixed.rows.serial import Decay, LastRows, SerialErrors
from diffs_mixed.rows.source import Dropped, Rows
from diffs_mixed.search.model import ComponentVariances, Mixture
from diffs_mixed.storage import keys
from diffs_mixed.storage.archive import open_archive, write_archive
from diffs_mixed.storage.kinds import Reading

Values = dict[str, Any]  # by key


def write_fit(path: Any, fit: Fit, spec: Encoding, source: Rows) -> None:
    document, arrays = keys.write_values(_values(fit, source))
    write_archive(path, {"encoding": spec.to_dict(), **document}, arrays)
    if left_out := spec.unsaved_data():
        warn(
            f"The formula's {quoted(left_out)} was not saved, as it is no plain data or has a "
            "value for each row. To predict or transfer, define the same where the fit is loaded.",
            DiffsMixedWarning,
        )


def _values(fit: Fit, source: Rows) -> Values:
    problem, grouping, estimate, errors = fit.problem, fit.grouping, fit.estimate, fit.error_model
    data, variances, solution = problem.data, problem.variances, estimate.solution
    options = problem.options.as_dict()
    options["cov_re"] = known_covariance(options["cov_re"], problem.basis.layout.random)
    values = {
        "domains": problem.domains,
        "dropped/incomplete_rows": source.dropped.missing_rows,
        "dropped/zero_weight_rows": source.dropped.zero_weight_rows,
        "dropped/domains": source.dropped.domains,
        "time_spans": source.spans,
        "lone_domains": source.lone,
        "reading_notes": source.notes,
        "notes": fit.notes,
        **{f"options/{name}": value for name, value in options.items() if name != "subgroups"},
        "transform": problem.basis.transform,
        "summaries/triangles": data.rows,
        "summaries/ranks": data.rank,
        "summaries/row_counts": data.counts,
        "summaries/remainder": data.within,
        "summaries/remainder_by_domain": data.within_by_domain,
        "summaries/log_weight_sum": data.log_weight_sum,
        "summaries/weights_and_means": data.absorbed,
        "membership/transform": problem.basis.terms_map,
        "membership/terms": data.terms,
        "errors/residual_sums": errors.residual_sums,
        "errors/lag_correlation": fit.lag_correlation,
        "assumptions/effects_to_local": variances.design,
        "assumptions/effects_to_user": variances.to_user,
        "assumptions/isotropic_diagonal": variances.template,
        "assumptions/structure": variances.structure,
        "assumptions/fixed_covariance": variances.psi,
        "assumptions/fixed_residual_variance": variances.scale,
        "partition/subgroup_of_domain": grouping.labels,
        "partition/given_names": grouping.names,
        "partition/numbers": fit.numbers,
        "partition/selection": grouping.selection,
        "partition/subgroup_of_component": grouping.components,
        "partition/penalized_coefficients": grouping.penalized_params,
        "partition/sharing": grouping.sharing,
        "partition/probabilities": grouping.probabilities,
        "partition/converged": grouping.converged,
        "partition/notes": grouping.notes,
        "estimates/alpha": solution.alpha,
        "estimates/beta": solution.beta,
        "estimates/alpha_root": solution.alpha_root,
        "estimates/alpha_on_beta": solution.coupling,
        "estimates/beta_root": solution.beta_root,
        "estimates/residual_sum": solution.rss,
        "estimates/log_det_covariance": solution.log_det_rows,
        "estimates/log_det_information": solution.log_det_normal,
        "estimates/null_projectors": solution.null,
        "estimates/joint_root": solution.joint_root,
        "estimates/assumed_structure": estimate.assumptions.structure,
        "estimates/fixed_covariance": estimate.assumptions.psi,
        "estimates/structure": estimate.structure,
        "estimates/covariance_factor": estimate.variances.factors[0],
        "estimates/residual_variance": estimate.scale,
        "estimates/reml": estimate.reml,
        "estimates/deviance": estimate.deviance,
        "estimates/converged": estimate.converged,
        "estimates/singular": estimate.singular,
    }
    if (fitted := estimate.variances).sharing != SHARED:
        values |= {
            "by_subgroup/re_var": fitted.sharing.re_var,
            "by_subgroup/covariance_factors": fitted.factors,
            "by_subgroup/residual_variances": fitted.scales,
            "by_subgroup/has_own_covariance": fitted.own_psi,
            "by_subgroup/has_own_residual_variance": fitted.own_scale,
        }
    if (sets := transfer_sets(fit)).max() + 1 < len(sets):
        values["transfer/sets"] = sets
    if (prior := grouping.prior) is not None:
        values |= {"membership/logits": prior.logits, "membership/logits_root": prior.root}
    if (serial := fit.serial) is not None:
        values |= {
            "serial/correlation": serial.decay.correlation,
            "serial/step": serial.decay.step,
            "serial/beat": serial.decay.beat,
            "serial/usual_gap": serial.decay.usual_gap,
            "serial/products": serial.products,
            "serial/last_times": serial.last.times,
        }
    if (outliers := fit.outliers) is not None:
        values |= {
            "outliers/rows": outliers.index,
            "outliers/transform": outliers.screen.transform,
            "outliers/beta": outliers.screen.beta,
            "outliers/centre": outliers.screen.centre,
            "outliers/spread": outliers.screen.spread,
            "outliers/sd": outliers.screen.sd,
        }
    if isinstance(errors, DomainErrors):
        values |= {
            "errors/ratios": errors.ratios,
            "errors/log_mean": errors.prior.centre,
            "errors/log_sd": errors.prior.spread,
            "errors/common_variance": errors.prior.scale,
        }
    if (mixture := grouping.mixture) is not None:
        values |= {
            "mixture/centres": mixture.alpha,
            "mixture/shares": mixture.shares,
            "mixture/scatter": mixture.psi,
            "mixture/scatter_diagonal": mixture.diagonal,
            "mixture/beta": fit.mixture_beta,
            "mixture/residual_variance": mixture.scale,
            "mixture/tail_df": mixture.df,
            "mixture/structure": mixture.structure,
            "mixture/criterion": mixture.criterion,
            "mixture/converged": mixture.converged,
        }
    if mixture is not None and (own := mixture.unequal) is not None:
        values |= {
            "mixture/sharing": own.sharing,
            "mixture/scatters": own.psi,
            "mixture/scatter_diagonals": own.diagonal,
            "mixture/residual_variances": own.scale,
            "mixture/residual_variance_df": own.noise_df,
        }
    return values


def read_fit(path: Any, namespace: Namespace) -> tuple[Fit, Encoding, AbsentRows]:
    with open_archive(path, known_keys={"encoding", *keys.KEYS}) as (document, arrays):
        spec = Encoding.from_dict(document["encoding"], namespace)
        reading = Reading(arrays, _sizes(spec.layout))
        reading.require_size(keys.D, len(spec.recipes) - len(spec.layout.membership), "encoding")
        saved = keys.read_values(document, reading)
        problem = _problem(saved, spec.layout)
        grouping, estimate = _grouping(saved, problem), _estimate(saved, problem)
        fit = Fit(
            problem,
            grouping,
            estimate,
            _error_model(saved, problem),
            saved["notes"],
            _outliers(saved),
            _serial(saved),
            saved["errors/lag_correlation"],
            np.arange(estimate.n_subgroups)
            if saved["transfer/sets"] is None
            else saved["transfer/sets"],
            saved["partition/numbers"],
        )
        _require_consistent(fit)
    dropped = Dropped(
        missing_rows=saved["dropped/incomplete_rows"],
        zero_weight_rows=saved["dropped/zero_weight_rows"],
        domains=saved["dropped/domains"],
    )
    nobs, notes = int(problem.data.row_counts.sum()), saved["reading_notes"]
    return (
        fit,
        spec,
        AbsentRows(
            spec.layout,
            problem.domains,
            nobs,
            dropped,
            notes,
            spans=saved["time_spans"],
            lone=saved["lone_domains"],
        ),
    )


def _sizes(layout: Layout) -> dict[str, int]:
    return {
        keys.Q: len(layout.heterogeneous),
        keys.P: len(layout.common),
        keys.R: len(layout.random),
        keys.U: len(layout.local),
        keys.D: len(layout.columns),
        keys.REST: len(layout.common) + 1,
        keys.T: len(layout.membership) + 1,
    }


def _options(saved: Values) -> FitOptions:
    given = {k.removeprefix("options/"): v for k, v in saved.items() if k.startswith("options/")}
    if (names := saved["partition/given_names"]) is not None:
        labels = pd.Categorical.from_codes(saved["partition/subgroup_of_domain"], names)
        given["subgroups"] = pd.Series(labels, saved["domains"])
    options = checked_options(given)
    method_for(options)
    return options


def _problem(saved: Values, layout: Layout) -> Problem:
    data = Reduced(
        rows=saved["summaries/triangles"],
        rank=saved["summaries/ranks"],
        counts=saved["summaries/row_counts"],
        within=saved["summaries/remainder"],
        within_by_domain=saved["summaries/remainder_by_domain"],
        q=len(layout.heterogeneous),
        log_weight_sum=saved["summaries/log_weight_sum"],
        terms=saved["membership/terms"],
        absorbed=saved["summaries/weights_and_means"],
    )
    variances = VarianceModel(
        design=saved["assumptions/effects_to_local"],
        to_user=saved["assumptions/effects_to_user"],
        template=saved["assumptions/isotropic_diagonal"],
        structure=saved["assumptions/structure"],
        psi=saved["assumptions/fixed_covariance"],
        scale=saved["assumptions/fixed_residual_variance"],
    )
    basis = Basis(layout, saved["transform"], saved["membership/transform"])
    return Problem(data, basis, variances, saved["domains"], _options(saved))


def _error_model(saved: Values, problem: Problem) -> ErrorModel:
    sums = saved["errors/residual_sums"]
    if saved["errors/ratios"] is None:
        return IndependentErrors.learn(problem.data, sums)
    prior = VariancePrior(
        centre=saved["errors/log_mean"],
        spread=saved["errors/log_sd"],
        scale=saved["errors/common_variance"],
    )
    return DomainErrors(sums, saved["errors/ratios"], prior)


def _outliers(saved: Values) -> Outliers | None:
    if saved["outliers/rows"] is None:
        return None
    screen = Screen(
        transform=saved["outliers/transform"],
        beta=saved["outliers/beta"],
        centre=saved["outliers/centre"],
        spread=saved["outliers/spread"],
        sd=saved["outliers/sd"],
    )
    return Outliers(screen, saved["outliers/rows"])


def _serial(saved: Values) -> SerialErrors | None:
    if saved["serial/correlation"] is None:
        return None
    last = LastRows.at(saved["serial/last_times"], len(saved["transform"]))
    if saved["serial/last_rows"] is not None:
        last = LastRows(last.times, saved["serial/last_weights"], saved["serial/last_rows"])
    return SerialErrors(
        Decay(*(saved[f"serial/{name}"] for name in Decay._fields)), last, saved["serial/products"]
    )


def _grouping(saved: Values, problem: Problem) -> Grouping:
    logits = saved["membership/logits"]
    return Grouping(
        labels=saved["partition/subgroup_of_domain"],
        selection=saved["partition/selection"],
        mixture=None if saved["mixture/centres"] is None else _mixture(saved, problem),
        components=saved["partition/subgroup_of_component"],
        names=saved["partition/given_names"],
        penalized_params=saved["partition/penalized_coefficients"],
        sharing=saved["partition/sharing"],
        converged=saved["partition/converged"],
        prior=None if logits is None else Prior(logits, saved["membership/logits_root"]),
        probabilities=saved["partition/probabilities"],
        notes=saved["partition/notes"],
    )


def _mixture(saved: Values, problem: Problem) -> Mixture:
    return Mixture(
        alpha=saved["mixture/centres"],
        shares=saved["mixture/shares"],
        psi=saved["mixture/scatter"],
        diagonal=saved["mixture/scatter_diagonal"],
        gamma=problem.evidence.gamma_at(saved["mixture/beta"]),
        scale=saved["mixture/residual_variance"],
        df=saved["mixture/tail_df"],
        structure=saved["mixture/structure"],
        criterion=saved["mixture/criterion"],
        converged=saved["mixture/converged"],
        unequal=None if saved["mixture/sharing"] is None else _component_variances(saved),
    )


def _component_variances(saved: Values) -> ComponentVariances:
    return ComponentVariances(
        sharing=saved["mixture/sharing"],
        psi=saved["mixture/scatters"],
        diagonal=saved["mixture/scatter_diagonals"],
        scale=saved["mixture/residual_variances"],
        noise_df=saved["mixture/residual_variance_df"],
    )


def _estimate(saved: Values, problem: Problem) -> Estimate:
    solution = Solution(
        alpha=saved["estimates/alpha"],
        beta=saved["estimates/beta"],
        alpha_root=saved["estimates/alpha_root"],
        coupling=saved["estimates/alpha_on_beta"],
        beta_root=saved["estimates/beta_root"],
        rss=saved["estimates/residual_sum"],
        log_det_rows=saved["estimates/log_det_covariance"],
        log_det_normal=saved["estimates/log_det_information"],
        null=saved["estimates/null_projectors"],
        joint_root=saved["estimates/joint_root"],
    )
    assumptions = replace(
        problem.variances,
        structure=saved["estimates/assumed_structure"],
        psi=saved["estimates/fixed_covariance"],
    )
    return Estimate(
        labels=saved["partition/subgroup_of_domain"],
        solution=solution,
        assumptions=assumptions,
        structure=saved["estimates/structure"],
        variances=_variances(saved, assumptions.design),
        reml=saved["estimates/reml"],
        deviance=saved["estimates/deviance"],
        converged=saved["estimates/converged"],
        singular=saved["estimates/singular"],
    )


def _variances(saved: Values, design: Array) -> Variances:
    scale, re_var = saved["estimates/residual_variance"], saved["by_subgroup/re_var"]
    if re_var is None:
        count = len(saved["estimates/alpha"])
        return Variances.common(design, saved["estimates/covariance_factor"], scale, count)
    if re_var not in ("common", "proportional", "subgroup"):
        raise ValueError(f"by_subgroup/re_var has the unknown value {re_var!r}")
    own_scale = saved["by_subgroup/has_own_residual_variance"] != 0
    return Variances(
        design=design,
        factors=saved["by_subgroup/covariance_factors"],
        scales=saved["by_subgroup/residual_variances"],
        scale=scale,
        own_psi=saved["by_subgroup/has_own_covariance"] != 0,
        own_scale=own_scale,
        sharing=Sharing(re_var, "subgroup" if own_scale.any() else "common"),
    )


def _require_consistent(fit: Fit) -> None:
    """What the shapes do not show, and would otherwise fail later and obscurely."""
    data, grouping, every = fit.problem.data, fit.grouping, np.arange(fit.estimate.n_subgroups)
    components = every if grouping.components is None else grouping.components
    options, errors, layout = fit.problem.options, fit.error_model, fit.problem.basis.layout
    by_domain = errors.needs_products_by_domain or options.cov_type == "cluster"
    by_domain |= bool(fit.estimate.variances.own_scale.any())
    checks = {
        "subgroups": np.array_equal(np.unique(fit.labels), every),
        "components": np.isin(components, every).all()
        and (grouping.mixture is None or grouping.components is not None),
        "sets": np.isin(transfer_sets(fit), every).all(),
        "numbers": fit.numbers is None or (np.diff(fit.numbers, prepend=0) > 0).all(),
        "domains": fit.problem.domains.is_unique,
        "row counts": ((data.rank >= 0) & (data.rank <= data.u) & (data.row_counts >= 1)).all(),
        "intercepts": _length(data.absorbed)
        == (len(layout.columns) + 1) * layout.absorbs_intercepts,
        "membership terms": (data.terms is not None) == bool(layout.membership),
        "errors of the mixture": _length(fit.estimate.solution.joint_root)
        == (data.p + data.q * len(every)) * fit.method.maximises_likelihood,
        "serial errors": (fit.serial is None) == (options.correlation is None),
        "summaries": data.within_by_domain is not None or not by_domain,
        "coordinates": np.diag(fit.problem.basis.transform).all(),
        "residual variances": 0 < fit.estimate.scale < np.inf
        and (fit.estimate.variances.scales > 0).all()
        and type(errors) is error_model(options),
    }
    for what, holds in checks.items():
        if not holds:
            raise ValueError(f"its {what} are inconsistent")


def _length(array: Array | None) -> int:
    return 0 if array is None else len(array)
