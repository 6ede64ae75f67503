"""The options of a fit, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Family
from statsmodels.genmod.families.links import Link

from diffs_mixed.base.arguments import flag, number_between, one_of, whole_number
from diffs_mixed.base.copies import independent_copy
from diffs_mixed.base.extras import is_dask
from diffs_mixed.exceptions import InputTypeError, OptionError

_CHOICES = {
    "cov_structure": ("auto", "unstructured", "diagonal", "isotropic"),
    "cov_type": ("auto", "nonrobust", "cluster"),
    "re_var": ("auto", "common", "proportional", "subgroup"),
    "resid_var": ("auto", "common", "subgroup", "domain"),
}
# The options that the default method settles from the data, and what "auto" means for the others.
AUTOMATIC: dict[str, Any] = {
    "robust": False,
    "correlation": None,
    "cov_type": "nonrobust",
    "domain_means": False,
    "common_shocks": False,
}
# Each family's links, of which the first is the default.
FAMILY_LINKS = {
    "gaussian": ("identity",),
    "binomial": ("logit", "probit"),
    "beta-binomial": ("logit", "probit"),
    "poisson": ("log",),
    "negative-binomial": ("log",),
    "zero-inflated-poisson": ("log",),
    "ordinal": ("logit", "probit"),
    "censored": ("identity", "log"),
    "two-part": ("log",),
}
WILD_CUTOFF = 5.0  # standard deviations; one Gaussian row in two million lies beyond


@dataclass(frozen=True, eq=False)
class FitOptions:
    """What the user asked of a fit. The method checks those options that bear on it."""

    method: str = "diffs"
    nu: float = 0.001  # the level of the χ² threshold
    n_subgroups: int | None = None
    require_gap: bool = False
    subgroups: Any = None  # a known partition: a column name, a dict or a Series
    cov_structure: str = "auto"  # of Ψ
    cov_re: Any = None  # a known Ψ
    scale: float | None = None  # a known σ²
    reml: bool = True
    cov_type: str = "auto"  # of the coefficients
    re_var: str = "auto"  # whether the subgroups share Ψ
    resid_var: str = "auto"
    robust: bool | float | str = "auto"  # a number is the cutoff, in standard deviations
    correlation: str | None = "auto"  # of the errors
    domain_means: Any = "auto"  # False, or a tuple of terms
    seed: int = 0
    common_shocks: bool | str = "auto"
    family: str = "auto"
    link: str | None = None
    limits: tuple[float | None, float | None] | None = None  # of a censored response

    def as_dict(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def but(self, changes: Mapping[str, Any]) -> "FitOptions":
        """With some changed, and checked. A link and limits go with their family."""
        is_other = "family" in changes and changes["family"] != self.family
        dropped = {"link": None, "limits": None} if is_other else {}
        return checked_options(self.as_dict() | dropped | {**changes})


def checked_options(given: Mapping[str, Any]) -> FitOptions:
    """Options that are valid alone and together, and that share nothing with the caller's."""
    values = FitOptions().as_dict()
    for name in given.keys() - values.keys():
        one_of("option", name, values)
    values |= given
    for name, choices in _CHOICES.items():
        one_of(name, values[name], choices)
    if values["correlation"] is not None:
        one_of("correlation", values["correlation"], ("auto", "ar1"))
    for name in ("require_gap", "reml"):
        values[name] = flag(name, values[name])
    values["robust"] = _robust(values["robust"])
    values["domain_means"] = _terms(values["domain_means"])
    if not (isinstance(values["common_shocks"], str) and values["common_shocks"] == "auto"):
        values["common_shocks"] = flag("common_shocks, unless 'auto',", values["common_shocks"])
    values["seed"] = whole_number("seed", values["seed"], least=0)
    values["nu"] = number_between("nu", values["nu"], 0, 1)
    if values["n_subgroups"] is not None:
        values["n_subgroups"] = whole_number("n_subgroups", values["n_subgroups"], least=1)
    if values["scale"] is not None:
        values["scale"] = number_between("scale", values["scale"], 0, np.inf)
    values["subgroups"] = _own_partition(values["subgroups"])
    values["cov_re"] = _own_matrix(values["cov_re"])
    values["family"], values["link"] = _family(values["family"], values["link"])
    values["limits"] = _limits(values["limits"], values["family"])
    options = FitOptions(**values)
    refuse_conflicts(_conflicts(options))
    return options


def _family(family: Any, link: Any) -> tuple[str, str | None]:
    """By name, also where they are objects of statsmodels."""
    family = family() if isinstance(family, type) and issubclass(family, Family) else family
    if isinstance(family, Family):
        link = family.link if link is None else link
        family = type(family).__name__.replace("NegativeB", "negative-b").lower()
    link = type(link).__name__.lower() if isinstance(link, Link) else link
    one_of("family", family, ("auto", *FAMILY_LINKS))
    known = FAMILY_LINKS.get(family) or dict.fromkeys(chain(*FAMILY_LINKS.values()))
    return family, None if link is None else one_of(f"link for family={family!r}:", link, known)


def _limits(limits: Any, family: str) -> tuple[float | None, float | None] | None:
    if limits is None:
        return None
    if family not in ("auto", "censored"):
        raise OptionError(f"limits are those of family='censored', not of {family!r}. Drop one.")
    if not isinstance(limits, list | tuple | np.ndarray) or len(limits) != 2:
        raise InputTypeError(f"limits must be (lower, upper), as in (0, None), not {limits!r}.")
    lower, upper = (
        None if end is None or end == infinite else number_between("Each of limits", end)
        for end, infinite in zip(limits, (-np.inf, np.inf), strict=True)
    )
    is_reversed = lower is not None and upper is not None and lower >= upper
    if is_reversed or (lower is None and upper is None):
        raise OptionError(f"limits needs a lower end, an upper, or both in order, not {limits!r}.")
    return lower, upper


def _robust(value: Any) -> bool | float | str:
    if isinstance(value, str):
        return one_of("robust, unless True, False or a cutoff,", value, ("auto",))
    if isinstance(value, int | float | np.number) and value > 1:
        if value < WILD_CUTOFF:
            raise OptionError(f"A cutoff for robust must be at least {WILD_CUTOFF:g}, not {value}.")
        return number_between("robust", value, 0, np.inf)
    return flag("robust", value)


def _terms(value: Any) -> Any:
    if isinstance(value, str):
        return value if value == "auto" else (value,)
    if isinstance(value, bool | np.bool_) and not value:
        return False
    if isinstance(value, list | tuple | pd.Index) and all(isinstance(term, str) for term in value):
        return tuple(value) or False
    raise InputTypeError(
        f"domain_means must be 'auto', False or a list of the formula's terms, not {value!r}."
    )


def _own_partition(subgroups: Any) -> Any:
    if isinstance(subgroups, pd.Series):
        return independent_copy(subgroups)
    if isinstance(subgroups, Mapping):
        return dict(subgroups)
    if is_dask(subgroups):
        raise InputTypeError(
            "subgroups cannot be a Dask Series. Make it a column of the frame and pass its name."
        )
    if subgroups is None or pd.api.types.is_scalar(subgroups):
        return subgroups
    raise InputTypeError(
        "subgroups must be a column name, or a dict or Series from domain to label, not "
        f"{type(subgroups).__name__}."
    )


def _own_matrix(cov_re: Any) -> Any:
    try:
        if isinstance(cov_re, pd.DataFrame):
            return cov_re.astype(float).copy()
        return None if cov_re is None else np.array(cov_re, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputTypeError("cov_re must be a number or a square matrix of numbers.") from error


def refuse_conflicts(conflicts: Mapping[str, bool]) -> None:
    """Raise the first reason that holds."""
    for reason, holds in conflicts.items():
        if holds:
            raise OptionError(f"{reason}. Drop one of the two options.")


def _conflicts(options: FitOptions) -> dict[str, bool]:
    known, fixed_count = options.subgroups is not None, options.n_subgroups is not None
    return {
        "subgroups gives the partition, so n_subgroups cannot be set": known and fixed_count,
        "require_gap merges found subgroups, but subgroups gives them": known
        and options.require_gap,
        "require_gap may merge subgroups, but n_subgroups fixes their count": (
            fixed_count and options.require_gap
        ),
        "cov_re fixes the covariance, so cov_structure cannot be set": (
            options.cov_re is not None and options.cov_structure != "auto"
        ),
        f"cov_re fixes one covariance, but re_var={options.re_var!r} asks for many": (
            options.cov_re is not None and options.re_var not in ("auto", "common")
        ),
        f"scale fixes one residual variance, but resid_var={options.resid_var!r} asks for many": (
            options.scale is not None and options.resid_var not in ("auto", "common")
        ),
    }


def known_covariance(cov_re: Any, names: tuple[str, ...]) -> np.ndarray | None:
    """`cov_re` as a matrix over the random columns. One number means that multiple of I."""
    if cov_re is None:
        return None
    if isinstance(cov_re, pd.DataFrame) and not isinstance(cov_re.columns, pd.RangeIndex):
        if not sorted(map(str, cov_re.index)) == sorted(map(str, cov_re.columns)) == sorted(names):
            raise OptionError(f"The rows and columns of cov_re must be named {list(names)}.")
        cov_re = cov_re.rename(index=str, columns=str).loc[list(names), list(names)]
    matrix, r = np.asarray(cov_re, dtype=float), len(names)
    if matrix.ndim == 0:
        matrix = np.diag(np.full(r, matrix))
    if matrix.shape != (r, r):
        raise OptionError(
            f"cov_re has shape {matrix.shape}, but the random columns {list(names)} need {(r, r)}."
        )
    valid = np.isfinite(matrix).all() and (np.diag(matrix) >= 0).all()
    if valid and r:
        deviations = np.sqrt(np.where(np.diag(matrix) > 0, np.diag(matrix), 1))
        scaled = matrix / np.outer(deviations, deviations)
        valid = np.allclose(scaled, scaled.T) and np.linalg.eigvalsh(scaled)[0] > -1e-8
    if not valid:
        raise OptionError("cov_re must be finite, symmetric and positive semidefinite.")
    return matrix
