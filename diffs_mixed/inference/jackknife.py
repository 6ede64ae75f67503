"""Dhaene and Jochmans's half-panel jackknife, for the bias of order 1/T in dynamic panels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.exceptions import IdentificationError, OptionError
from diffs_mixed.fitting.driver import run
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.reductions import Reductions
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.rows.source import Rows


def half_panel_bias(fit: Fit, spec: Encoding, rows: Rows) -> Array:
    """Of each coefficient: the mean of the fits to the two halves, less that to the whole.

    Any correction of a lag's bias is counted in, so that the jackknife takes its place.
    """
    options, sharing = fit.problem.options, fit.estimate.variances.sharing
    if fit.generalized is not None:
        raise OptionError(f"The jackknife needs family='gaussian', not {options.family!r}.")
    if spec.time is None:
        raise OptionError("The jackknife splits the rows by time. Name that column as time=.")
    options = replace(
        options,
        method="diffs",
        subgroups=dict(zip(fit.problem.domains, fit.labels.tolist(), strict=True)),
        n_subgroups=None,
        require_gap=False,
        cov_type="nonrobust",
        domain_means=not rows.layout.absorbs_intercepts and options.domain_means,
        re_var=sharing.re_var,
        resid_var="domain" if options.resid_var == "domain" else sharing.resid_var,
    )
    spec, times = replace(spec, levels=replace(spec.levels.pinned(), clusters=())), rows.times()
    if len(times) < 2:
        raise IdentificationError("The jackknife splits the times in two, but the rows have one.")

    def params(name: str, half: Array) -> Array:
        try:
            plan, part = run(spec, Reductions(rows.during(half[0], half[-1])), options)
        except IdentificationError as error:
            raise IdentificationError(
                f"The jackknife fits the formula to each half of the times, and the {name} half "
                f"cannot be fitted, as happens with a dummy for each time. {error}"
            ) from error
        if len(absent := pd.RangeIndex(len(fit.names)).difference(part.names)):
            raise IdentificationError(
                f"Subgroup {listed(fit.names[absent])} has no rows in the {name} half of the "
                "times, so the jackknife cannot estimate its bias. Use fewer subgroups."
            )
        if plan.spec.levels.n_shocks < spec.levels.n_shocks:
            raise IdentificationError(
                f"The {name} half of the times shows fewer common shocks than the whole, and the "
                "jackknife would take that for a bias. Use params, or more times."
            )
        return Coefficients(part).params - _shift_of_intercepts(fit, spec, half[0])

    halves = map(params, ("first", "second"), np.split(times, [len(times) // 2]))
    mean, whole = sum(halves) / 2, Coefficients(run(spec, Reductions(rows), options)[1]).params
    if fit.shared_effects is not None:  # which have taken up a part of the correction
        return mean - whole + Coefficients(fit).params - whole
    return mean - whole + fit.lag_correction


def _shift_of_intercepts(fit: Fit, spec: Encoding, first: float) -> Array | float:
    """Beside time effects, the intercepts of a half are those of its own `first` time."""
    if (by_time := spec.levels.by_time) is None:
        return 0.0
    shift = by_time.intercepts[np.searchsorted(by_time.times, first)]
    return fit.is_of_column(fit.problem.basis.layout.constant) * shift
