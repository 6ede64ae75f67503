"""A family as the options and the response describe it, and the responses that it allows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.options import FAMILY_LINKS, FitOptions
from diffs_mixed.base.text import listed
from diffs_mixed.base.typing import Array
from diffs_mixed.design.columns import example_of
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.layout import INTERCEPT
from diffs_mixed.design.terms import lagged_responses
from diffs_mixed.engine.families import FAMILIES
from diffs_mixed.engine.families.base import Family
from diffs_mixed.engine.families.log_censored import LogCensored
from diffs_mixed.engine.responses import Responses
from diffs_mixed.exceptions import InputError, LimitError, OptionError
from diffs_mixed.methods.registry import METHODS
from diffs_mixed.reduce.table import ResponseTable

MOST_CATEGORIES = 50
_FOR_TRIALS = ("binomial", "beta-binomial")
_PILE_SHARE = 0.05
_LEAST_PILE = 5  # rows
_CODE = 9  # beside a short scale; in other columns it is too ordinary a value to be refused


def gaussian_only(spec: Encoding, options: FitOptions, family: str = "") -> str | None:
    """What the call asks for that this family lacks, or with none named that all but one do."""
    has_scale = family in ("censored", "two-part")
    asked = {
        f"method={options.method!r}": not METHODS[options.method].follows_mixture,
        "weights=": spec.weighted,
        "domain_effects=True": spec.layout.absorbs_intercepts,
        "common_shocks=True": options.common_shocks is True,
        "correlation='ar1'": options.correlation == "ar1",
        f"robust={options.robust!r}": options.robust not in ("auto", False),
        "scale=": options.scale is not None and family != "censored",
        f"resid_var={options.resid_var!r}": options.resid_var
        not in ("auto", "common", "subgroup" * has_scale),
        # Any family takes these two, but they were most likely written for a linear model.
        "cov_re=": options.cov_re is not None and not family,
        "a lagged response": not family and bool(lagged_responses(spec)),
    }
    return next((what for what, is_asked in asked.items() if is_asked), None)


def require_suitable(spec: Encoding, options: FitOptions) -> None:
    """Refuse what the options' family cannot do. It needs no rows."""
    name, response = options.family, spec.layout.response
    if spec.trials is not None and name not in _FOR_TRIALS:
        raise OptionError(f"trials are those of family='binomial', not of {name!r}. Drop one.")
    if spec.trials is None and name == "beta-binomial":
        raise OptionError(
            "family='beta-binomial' needs the column of trials=. For a response of two values, use "
            "family='binomial'."
        )
    if spec.response_labels is not None and name not in ("binomial", "ordinal"):
        raise InputError(
            f"The response must be numeric for family={name!r}, but {response!r} holds labels such "
            f"as {example_of(spec.response_labels)!r}. Convert it to numbers."
        )
    if options.link not in (None, *FAMILY_LINKS[name]):
        raise OptionError(f"link={options.link!r} does not suit family={name!r}. Drop it.")
    if name != "gaussian" and (what := gaussian_only(spec, options, name)):
        remedy = " For a row's size use trials= or exposure=." * (what == "weights=")
        raise OptionError(
            f"{what} needs a Gaussian response, but {response!r} has family={name!r}. Drop it, or "
            f"pass family='gaussian'.{remedy}"
        )
    if name != "gaussian" and (spec.levels.groups or spec.levels.has_time_effects):
        raise OptionError(
            f"other_groups and time_effects need a Gaussian response, but {response!r} has "
            f"family={name!r}. Use clusters= for the standard errors and C(...) in the formula for "
            "times, or pass family='gaussian'."
        )
    if name == "ordinal" and not has_fixed_intercept(spec):
        raise OptionError(
            "family='ordinal' needs an intercept in the formula, which the thresholds replace. "
            "Leave out the 0 or -1."
        )


def has_fixed_intercept(spec: Encoding) -> bool:
    return INTERCEPT in (*spec.layout.heterogeneous, *spec.layout.common)


def value_counts(rows: Responses) -> tuple[Array, Array]:
    """The response's values in order, and how often each occurs."""
    values, codes = np.unique(rows.y, return_inverse=True)
    counts = np.bincount(codes, rows.frequency)
    return values[counts > 0], counts[counts > 0]


def piled_ends(rows: Responses) -> tuple[float | None, float | None]:
    """Those that hold many rows, or twice as many as the value beside them."""
    values, counts = value_counts(rows)
    least = np.minimum(_PILE_SHARE * counts.sum(), 2 * counts[[1, -2]]).clip(_LEAST_PILE)
    lower, upper = (float(values[j]) if counts[j] >= least[j] else None for j in (0, -1))
    return lower, upper


def described(spec: Encoding, options: FitOptions, rows: Responses) -> Family:
    """The options' family, with the levels or limits that the response has."""
    name, response, values = options.family, spec.layout.response, value_counts(rows)[0]
    family = FAMILIES[name](options.link or FAMILY_LINKS[name][0])
    if len(values) < 2:
        raise InputError(
            f"The response {response!r} is the same in every row or trial, so there is nothing to "
            "model. Check that column."
        )
    if name == "binomial" and len(values) > 2:
        raise InputError(
            f"family='binomial' needs a response of two values, but {response!r} has "
            f"{listed([f'{value:g}' for value in values[:4]], 3)}. For counts of successes, name "
            "the column of trials=; for grades, use family='ordinal'."
        )
    if name == "ordinal" and len(values) > MOST_CATEGORIES:
        raise LimitError(
            f"family='ordinal' is limited to {MOST_CATEGORIES} categories, and {response!r} has "
            f"{len(values):,}. Merge some, or use family='censored'."
        )
    if name == "ordinal" and values[-1] == _CODE > values[-2] + 3 and not _is_declared(spec):
        raise InputError(
            f"{response!r} holds {_CODE}, a usual code for a missing value, while its other "
            f"values end at {values[-2]:g}. Set it to NaN, or pass na_values={{{response!r}: "
            f"[{_CODE}]}}; if it is a real grade, pass na_values={{{response!r}: []}}."
        )
    if name in (*_FOR_TRIALS, "ordinal"):
        return replace(family, levels=tuple(values.tolist()))
    if name == "two-part" and (values[0] > 0 or np.sum(values > 0) < 2):
        raise InputError(
            f"family='two-part' needs zeros and amounts that vary, which {response!r} lacks. "
            "Without zeros, fit its log; with two values, use family='binomial'."
        )
    if name == "two-part":
        return replace(family, shift=float(np.log(values[values > 0]).mean()))
    if name != "censored":
        return family
    lower, upper = options.limits or piled_ends(rows)
    if lower is None and upper is None:
        raise InputError(
            f"The values of {response!r} pile up at neither end, so family='censored' cannot tell "
            "its limits. Give them as limits=(lower, upper), or use family='gaussian'."
        )
    limits = -np.inf if lower is None else lower, np.inf if upper is None else upper
    if np.isin(_at_limits(values, limits), limits).all():
        raise InputError(f"Every value of {response!r} is at a limit. Use family='binomial'.")
    if family.link != "log":
        return replace(family, limits=limits)
    if lower is None:
        raise InputError(
            f"link='log' measures {response!r} from a lower limit, and it has none. Give one, as "
            "in limits=(0, None), or drop the link."
        )
    # The least amount stands for all that would be rounded to it.
    amounts = _at_limits(values, limits) - lower
    first, second = np.r_[amounts[amounts > 0], np.inf][:2]
    return LogCensored("log", limits=limits, least=first - min(second - first, first) / 2)


def _is_declared(spec: Encoding) -> bool:
    return not spec.factors[-1].bare or spec.na_values.has_none(spec.factors[-1].columns[0])


def _at_limits(y: Array, limits: tuple[float, float]) -> Array:
    """A limit such as 0.1 is another number in single precision, and is censored all the same."""
    for limit in limits:
        with np.errstate(over="ignore"):
            single = np.float32(limit)
        y = np.where(np.isin(y, [float(single), float(str(single))]), limit, y)
    return y


def coded(family: Family, y: Array, response: str) -> Array:
    """The family's own form of the responses `y`, each of which must be possible."""
    if family.levels:
        positions = np.searchsorted(family.levels, y).clip(max=len(family.levels) - 1)
        wrong, y = y[np.array(family.levels)[positions] != y], 1.0 * positions
        allowed = f"the fit's values, {listed([f'{level:g}' for level in family.levels], 8)}"
    elif family.is_discrete:
        wrong, allowed = y[(y < 0) | (y % 1 != 0)], "counts, which are whole numbers from 0"
    else:
        y = _at_limits(y, family.limits)
        wrong = y[(y < family.limits[0]) | (y > family.limits[1])]
        allowed = "values within its limits of {:g} and {:g}".format(*family.limits)
    if len(wrong):
        remedy = " For a rate, give the count with exposure=." * family.has_rate
        raise InputError(
            f"The response {response!r} holds {wrong[0]:g}, but family={family.name!r} allows only "
            f"{allowed}. Correct those rows, or use another family.{remedy}"
        )
    return y


def coded_rows(family: Family, table: ResponseTable, response: str) -> Responses:
    if family.takes_totals and table.totals.trials is not None:
        return table.totals
    return replace(table.rows, y=coded(family, table.rows.y, response))


def has_several_trials(rows: Responses) -> bool:
    """Whether any row has. Extra variance cannot show otherwise."""
    return rows.trials is not None and bool(rows.trials.max() > 1)


def level_names(spec: Encoding, family: Family) -> pd.Index:
    """The categories as the user has them."""
    if spec.response_labels is not None:
        return spec.response_labels[np.array(family.levels, int)]
    return pd.Index([int(level) if level % 1 == 0 else level for level in family.levels])


def is_stuck(family: Family, rows: Responses) -> Array:
    """(M,) whether all of a domain's responses are at one end of their range."""
    return np.any([rows.sums(1.0 * (rows.y != end)) == 0 for end in family.ends], axis=0)
