"""Intervals for β and α that allow for wrong labels, by a studentized bootstrap."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import number_between
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import IdentificationError, OptionError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.inference.family_draws import ByQuadrature
from diffs_mixed.inference.refits import AsFitted, Refit, UncertainLabels, WholeDomains
from diffs_mixed.inference.resampling import DrawFailed, Draws
from diffs_mixed.search.order import canonical_order

_LEAST_DRAWS = 2  # for a standard error; an interval needs more
_STABLE = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapResults:
    """The result of :meth:`MixedTransferResults.bootstrap`.

    Attributes
    ----------
    params : Series
        β and α, named as in the fit, without the bias that wrong labels cause.
    bse : Series
        Their standard errors.
    bias : Series
        The fit's own `params` less these.
    stability : Series
        By domain, the share of draws in which it keeps its subgroup when its own estimate is
        moved by its sampling error and the subgroups are those estimated from the draw. For a
        family other than the Gaussian, only the subgroups move.
    draws : DataFrame
        For each draw that succeeded, `params` plus its studentized error.
    n_boot, n_failed : int
        The draws asked for, and those left out.
    notes : tuple of str
    """

    params: pd.Series
    bse: pd.Series
    bias: pd.Series
    stability: pd.Series
    draws: pd.DataFrame
    n_boot: int
    n_failed: int
    notes: tuple[str, ...]

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Symmetric bootstrap-t intervals of level 1 − `alpha`."""
        alpha = number_between("alpha", alpha, 0, 1)
        needed = _draws_needed(alpha)
        if len(self.draws) < needed:
            raise OptionError(
                f"alpha={alpha:g} needs at least {needed:,} draws, but there are "
                f"{len(self.draws):,}. Raise n_boot."
            )
        # The quantile at (draws + 1)(1 − alpha) has that coverage however few the draws.
        half = np.quantile((self.draws - self.params).abs(), 1 - alpha, axis=0, method="weibull")
        return pd.DataFrame({0: self.params - half, 1: self.params + half})

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`."""
        return self.draws.cov()

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row a coefficient: estimate, standard error, interval and the bias removed."""
        low, high = self.conf_int(alpha).to_numpy().T
        limits = {f"[{alpha / 2:g}": low, f"{1 - alpha / 2:g}]": high}
        return pd.DataFrame({"coef": self.params, "std err": self.bse, **limits, "bias": self.bias})

    def __repr__(self) -> str:
        unstable = int((self.stability < _STABLE).sum())
        remarks = [
            f"Stability: mean {self.stability.mean():.2f}; below {_STABLE} in {unstable:,} of "
            f"{len(self.stability):,} domains",
            *(f"Note: {note}" for note in self.notes),
        ]
        enough = len(self.draws) >= _draws_needed(0.05)
        table = self.summary_frame() if enough else self.params.to_frame("coef")
        lines = [
            f"Bootstrap, {len(self.draws):,} draws",
            table.to_string(float_format="{:.4g}".format, max_rows=120),
            *(textwrap.fill(remark, 88, subsequent_indent="    ") for remark in remarks),
        ]
        return "\n".join(lines)


def _draws_needed(alpha: float) -> int:
    return int(np.ceil(1 / alpha - 1 - 1e-9))


def bootstrap(fit: Fit, params: pd.Series, n_boot: int, seed: int) -> BootstrapResults:
    """`params` are the fit's own, which give the names."""
    runs: Draws[Refit] = Draws(n_boot, seed, least=_LEAST_DRAWS)
    _require_supported(fit)
    problem, clustered = fit.problem, fit.problem.options.cov_type == "cluster"
    with tuned_numpy():
        order = canonical_order(problem.evidence, len(problem.domains))
        model: ByQuadrature | AsFitted | UncertainLabels
        draw: Callable[[np.random.Generator], Refit]
        if fit.generalized is None:
            model = _model_to_draw_from(fit, order)
            draw = WholeDomains(model) if clustered else model
        else:
            draw = model = ByQuadrature.of(fit, order, clustered)
    refits, kept = [], np.zeros(len(order))
    for refit in runs.run(draw, "Bootstrapping"):
        refits.append(refit.coefficients)
        kept[order] += refit.kept_label

    truth = model.truth
    estimates, rough_se = np.swapaxes(refits, 0, 1)
    # GLS for fixed labels is unbiased, so a correction would only add simulation noise.
    centre = truth.params if _has_fixed_labels(fit) else estimates.mean(axis=0)
    corrected = pd.Series(2 * truth.params - centre, params.index).where(params.notna())
    if isinstance(model, UncertainLabels):  # which has estimated afresh
        corrected += fit.lag_correction
    # Studentizing allows for the error in Ψ, and for its shrinkage by maximum likelihood.
    errors = (estimates - centre) * truth.rough_se / rough_se
    # The draws hold the lags and the other levels' effects as they are, and so miss those parts.
    if held := [part.root for part in (fit.lag_effects, fit.shared_effects) if part is not None]:
        root = fit.in_user_units(np.hstack(held))
        errors += np.random.default_rng(seed).standard_normal((len(errors), root.shape[1])) @ root.T
    if clustered:  # a domain that is alone in its subgroup is in every draw
        lone = problem.data.p + np.flatnonzero(np.repeat(fit.sizes == 1, problem.data.q))
        errors[:, lone] = np.nan
        if "cov_type" in fit.automatic:  # the model's errors stand in, as they do in the fit
            normal = np.random.default_rng(seed).standard_normal((len(errors), len(lone)))
            errors[:, lone] = normal * Coefficients(fit).bse[lone]
    return BootstrapResults(
        params=corrected,
        bse=pd.Series(errors.std(axis=0, ddof=1), params.index).where(params.notna()),
        bias=params - corrected,
        stability=pd.Series(kept / len(refits), problem.domains.copy(), name="stability"),
        draws=pd.DataFrame(errors + corrected.to_numpy(), columns=params.index),
        n_boot=runs.n_boot,
        n_failed=runs.n_failed,
        notes=(*runs.notes, *_scope_notes(fit)),
    )


def _has_fixed_labels(fit: Fit) -> bool:
    is_held = fit.grouping.mixture is None or fit.grouping.probabilities is not None
    return not fit.method.maximises_likelihood and (fit.is_certain or is_held)


def _model_to_draw_from(fit: Fit, order: Array) -> AsFitted | UncertainLabels:
    if fit.method.maximises_likelihood or _has_fixed_labels(fit):
        return AsFitted.of(fit, order)
    try:
        return UncertainLabels.of(fit, order)
    except (DrawFailed, np.linalg.LinAlgError) as error:
        raise IdentificationError(
            f"The data do not support {len(fit.sizes)} subgroups once their labels may be wrong: "
            "one of them is left without domains. Use fewer subgroups."
        ) from error


def _require_supported(fit: Fit) -> None:
    options = fit.problem.options
    fit.require_no_clusters("bootstrap", "Use conf_int()")
    if not fit.method.follows_mixture:
        raise OptionError(
            f"bootstrap draws from the default method's mixture, and method={options.method!r} "
            f"fits none. Use results.fit(method='diffs', n_subgroups={len(fit.sizes)}).bootstrap()."
        )


def _scope_notes(fit: Fit) -> list[str]:
    notes = []
    if fit.grouping.names is not None:
        notes.append("The partition was given, so every draw keeps it.")
    else:
        notes.append(f"The count of subgroups is held at {len(fit.sizes)}.")
    if _has_fixed_labels(fit) and not fit.is_certain:
        remedy = " With domain_effects=True in place of dummies they are not."
        notes.append("So are the labels." + remedy * (fit.grouping.mixture is None))
    if fit.problem.options.cov_type == "cluster":
        errors = "the model's" if "cov_type" in fit.automatic else "no"
        lone = f" A subgroup of one domain has {errors} errors." * bool((fit.sizes == 1).any())
        notes.append(f"Whole domains are drawn with replacement, within each subgroup.{lone}")
    if fit.serial is not None:
        notes.append("The errors' correlation is held at its estimate.")
    if fit.error_model.estimates_weights:
        notes.append("The ratios of the domains' residual variances are held at their estimates.")
    return notes
