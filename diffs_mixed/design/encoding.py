"""The learned encoding: everything needed to read new rows, and no training rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.design.coding import Recipe, conform
from diffs_mixed.design.expression import parse_expression
from diffs_mixed.design.factors import Evaluated, Factor, stored_columns
from diffs_mixed.design.formula import Namespace
from diffs_mixed.design.frames import Arguments
from diffs_mixed.design.layout import Layout
from diffs_mixed.design.levels import Levels, Where
from diffs_mixed.design.missing_codes import NaValues, Spread
from diffs_mixed.design.model_frame import ModelFrame
from diffs_mixed.design.plain import (
    labels_from_plain,
    labels_to_plain,
    value_from_plain,
    value_to_plain,
)
from diffs_mixed.design.probes import Probe
from diffs_mixed.design.scope import Scope, is_code
from diffs_mixed.design.time import Clock, Times
from diffs_mixed.exceptions import StorageError

SHARED_EFFECTS = "(shared effects)"  # among the factors' values; see `Levels.offset`


@dataclass(frozen=True, eq=False)
class Encoding:
    factors: tuple[Factor, ...]  # the response is the last
    layout: Layout
    recipes: tuple[Recipe, ...]  # one for each of the layout's columns, then of its membership
    scope: Scope
    formula: str | None  # None for a model made from arrays
    groups_name: str  # for display
    groups: Any  # a column name, a list of them, or None if the labels were passed
    weights: Any  # a column name or None
    missing: str
    arguments: Arguments | None = None  # of a model made from arrays
    offsets: tuple[str, ...] = ()  # the factors whose coefficient is 1
    weighted: bool = False  # whether weights were given, by name or as values
    time: Any = None  # a column name or None
    clock: Clock | None = None
    na_values: NaValues = field(default_factory=NaValues)
    spreads: Mapping[str, Spread] = field(default_factory=dict)  # by column, roughly
    forms: Mapping[str, str] = field(default_factory=dict)  # by column; see `labels.form_of`
    probes: Mapping[str, Probe] = field(default_factory=dict)  # by factor
    looked_up: tuple[str, ...] = ()  # the names that a loaded fit took from where it was loaded
    tries_membership: bool = False  # whether its terms, if it has any, are left to the fit
    trials: str | None = None  # the factor that counts a binomial response's
    has_exposure: bool = False  # among the offsets, which says that the response is a count
    levels: Levels = field(default_factory=Levels)

    @property
    def response_labels(self) -> pd.Index | None:
        """If it has labels, for which their positions stand."""
        return self.factors[-1].levels

    def require_reusable(self, response: bool) -> None:
        """Refuse if the terms, or with `response` that too, cannot be computed as they were."""
        for factor in self.factors if response else self.factors[:-1]:
            factor.require_rowwise("computed for new data")
            if factor.code in self.probes:
                self.probes[factor.code].require_same(factor, self.scope)

    def judged(self, spreads: Mapping[str, Spread]) -> dict[str, Spread]:
        """Those that hold codes for "missing", when taken together with the fit's own rows."""
        both = {n: s + self.spreads[n] if n in self.spreads else s for n, s in spreads.items()}
        return {name: spread for name, spread in both.items() if spread.codes()}

    def membership_only(self) -> tuple[str, ...]:
        """The columns that no other term reads."""
        others = stored_columns(self.without_membership().factors)
        return tuple({*stored_columns(self.factors)}.difference(others))

    def require_no_rows(self) -> None:
        for factor in self.factors:
            if not self.scope.pickled(factor.states):
                raise StorageError(
                    f"What {factor.code} learned holds a value for each training row, or cannot "
                    "be copied. Compute the term as a column first, and fit again."
                )

    def conform(self, data: ModelFrame, evaluated: Mapping[str, Evaluated]) -> dict[str, Array]:
        """The values that `build` takes, for those factors that were evaluated."""
        factors = (factor for factor in self.factors if factor.code in evaluated)
        return {factor.code: conform(evaluated[factor.code], factor, data) for factor in factors}

    def build(self, values: Mapping[str, Array], positions: Array | slice, count: int) -> Array:
        """(d, count) the transposed design of some rows.

        The last is the response less the offset, where the response is 0 if not in `values`.
        """
        design = _build(self.recipes[: len(self.layout.columns)], values, positions, count)
        if self.offsets or SHARED_EFFECTS in values:
            design[-1] -= self.offset(values, positions)
        return design

    def build_membership(
        self, values: Mapping[str, Array], positions: Array | slice, count: int
    ) -> Array:
        """(columns, count) the membership's columns in some rows."""
        return _build(self.recipes[len(self.layout.columns) :], values, positions, count)

    def offset(self, values: Mapping[str, Array], positions: Array | slice) -> Array | float:
        """The part of some rows' means that has no coefficient."""
        shared = values[SHARED_EFFECTS][0, positions] if SHARED_EFFECTS in values else 0.0
        return sum((values[code][positions].astype(float) for code in self.offsets), shared)

    def with_shared_effects(
        self,
        values: Mapping[str, Array],
        n: int,
        column: Callable[[Any], pd.Series | None],
        times: Times | None,
        domains: tuple[Array, pd.Index] | None,
    ) -> dict[str, Array]:
        """The `values` of a frame's n rows, with what the other levels add to them."""
        own = {code: value for code, value in values.items() if code != SHARED_EFFECTS}
        if not self.levels.has_offset:
            return own

        def term(name: str) -> Array:
            return _build([self.recipes[self.layout.columns.index(name)]], own, slice(None), n)[0]

        def labels(name: Any) -> pd.Series | None:
            """Also of a column of the groups that new rows have under another name."""
            names = self.groups if isinstance(self.groups, list) else []
            if (series := column(name)) is not None or name not in names or domains is None:
                return series
            codes, index = domains
            if index.nlevels != len(names):
                return None
            return pd.Series(index.get_level_values(names.index(name))).reindex(codes)

        where = Where(labels, term, None if times is None else times.values, domains)
        with np.errstate(invalid="ignore"):  # in rows that are not used
            return own | {SHARED_EFFECTS: self.levels.offset(where, n)}

    def without_columns(self, positions: Collection[int]) -> "Encoding":
        """Without some columns of the stacked design, and the factors that only they use."""
        layout, q, u = self.layout, len(self.layout.heterogeneous), len(self.layout.local)
        z, e, x = (
            tuple(layout.columns[at] for at in part if at not in positions)
            for part in (range(q), range(q, u), range(u, len(layout.columns) - 1))
        )
        random = tuple(name for name in layout.random if name in (*z, *e))
        recipes = tuple(recipe for at, recipe in enumerate(self.recipes) if at not in positions)
        layout = replace(layout, heterogeneous=z, extra=e, common=x, random=random)
        return self._with_recipes(layout, recipes)

    def with_membership(self, names: Sequence[str]) -> "Encoding":
        """With some of the global columns as those of the membership, and no others."""
        layout, u = self.layout, len(self.layout.local)
        own = (self.recipes[u + layout.common.index(name)] for name in names)
        recipes = (*self.recipes[: len(layout.columns)], *own)
        return self._with_recipes(replace(layout, membership=tuple(names)), recipes)

    def without_membership(self) -> "Encoding":
        return self.with_membership([])

    def without_trials(self) -> "Encoding":
        return replace(self, trials=None)._with_recipes(self.layout, self.recipes)

    def _with_recipes(self, layout: Layout, recipes: tuple[Recipe, ...]) -> "Encoding":
        used = {code for recipe in recipes for code, _ in recipe} | {*self.offsets, self.trials}
        factors = tuple(factor for factor in self.factors if factor.code in used)
        return replace(self, layout=layout, recipes=recipes, factors=factors)

    def domain_dummies(self) -> list[int]:
        """The positions of the global columns that code the domains themselves."""
        coded = {
            factor.code
            for factor in self.factors
            if factor.levels is not None
            and factor.columns == (self.groups,)
            and (factor.bare or factor.expression.categorized)
        }
        common = range(len(self.layout.local), len(self.layout.columns) - 1)
        return [j for j in common if len(self.recipes[j]) == 1 and self.recipes[j][0][0] in coded]

    def _names(self) -> set[str]:
        """What new rows need of the caller's."""
        names = (f.outside_names(self.scope.parts) for f in self.factors if f.rowwise)
        return set(filter(self.scope.has_own, set().union(*names)))

    def _is_saved(self, name: str) -> bool:
        return name not in self.looked_up and self.scope.is_constant(name)

    def _unsaved_names(self, data_only: bool = False) -> set[str]:
        """Those from which a loaded fit must work out what `to_dict` leaves out."""
        names: set[str] = set()
        for name in self._names():
            if not self._is_saved(name) and not (data_only and is_code(self.scope.value(name))):
                code = parse_expression(name)
                names |= {*code.variables, *(() if data_only else code.functions)}
        return names

    def unsaved_data(self) -> list[str]:
        """The caller's data that new rows need and `to_dict` leaves out."""
        return sorted(self._unsaved_names(data_only=True) - {"np", "pd"})

    def to_dict(self) -> dict[str, Any]:
        """JSON-able data from which `from_dict` makes the same encoding."""
        self.require_no_rows()
        constants = sorted(filter(self._is_saved, self._names()))
        return {
            "formula": self.formula,
            "groups_name": self.groups_name,
            "groups": value_to_plain(self.groups),
            "weights": value_to_plain(self.weights),
            "missing": self.missing,
            "arguments": value_to_plain(self.arguments),
            "layout": {key: value_to_plain(names) for key, names in asdict(self.layout).items()},
            "factors": [_factor_to_plain(factor) for factor in self.factors],
            "recipes": [
                [[code, _selector_to_plain(selector)] for code, selector in recipe]
                for recipe in self.recipes
            ],
            "offsets": list(self.offsets),
            "weighted": self.weighted,
            "time": value_to_plain(self.time),
            "clock": None if self.clock is None else list(self.clock),
            "na_values": value_to_plain(self.na_values.given),
            "spreads": [[name, spread.to_plain()] for name, spread in self.spreads.items()],
            "forms": [*map(list, self.forms.items())],
            "constants": {name: value_to_plain(self.scope.value(name)) for name in constants},
            "looked_up": sorted({*self.looked_up, *self._unsaved_names()}),
            "lengths": list(self.scope.lengths),
            "probes": {code: probe.to_plain() for code, probe in self.probes.items()},
            "tries_membership": self.tries_membership,
            "trials": self.trials,
            "has_exposure": self.has_exposure,
            "levels": self.levels.to_plain(),
        }

    @classmethod
    def from_dict(cls, plain: dict[str, Any], namespace: Namespace) -> "Encoding":
        """Runs none of the formula's code. `namespace` supplies its functions for later."""
        factors = tuple(map(_factor_from_plain, plain["factors"]))
        layout = Layout(**{key: value_from_plain(v) for key, v in plain["layout"].items()})
        recipes = tuple(
            tuple((code, _selector_from_plain(selector)) for code, selector in recipe)
            for recipe in plain["recipes"]
        )
        scope = Scope.capture(plain["looked_up"], namespace, plain["lengths"])
        constants = {name: value_from_plain(value) for name, value in plain["constants"].items()}
        return cls(
            factors,
            layout,
            recipes,
            scope.including(constants),
            plain["formula"],
            plain["groups_name"],
            value_from_plain(plain["groups"]),
            value_from_plain(plain["weights"]),
            plain["missing"],
            value_from_plain(plain["arguments"]),
            tuple(plain["offsets"]),
            bool(plain["weighted"]),
            value_from_plain(plain["time"]),
            None if plain["clock"] is None else Clock(*plain["clock"]),
            NaValues.checked(value_from_plain(plain["na_values"])),
            {name: Spread.from_plain(spread) for name, spread in plain["spreads"]},
            dict(plain["forms"]),
            {code: Probe.from_plain(probe) for code, probe in plain["probes"].items()},
            tuple(plain["looked_up"]),
            bool(plain.get("tries_membership")),
            plain.get("trials"),
            bool(plain.get("has_exposure")),
            Levels.from_plain(plain.get("levels")),
        )


def _build(
    recipes: Sequence[Recipe], values: Mapping[str, Array], positions: Array | slice, count: int
) -> Array:
    taken: dict[str, Array] = {}
    design = np.empty((len(recipes), count))
    for out, recipe in zip(design, recipes, strict=True):
        if not recipe or recipe[0][0] not in values:
            out[:] = 0.0 if recipe else 1.0
            continue
        for piece, (code, selector) in enumerate(recipe):
            if code not in taken:
                whole = values[code]
                if isinstance(positions, np.ndarray) and whole.flags.c_contiguous:
                    part = whole.take(positions, axis=0, mode="wrap")  # faster than indexing
                else:
                    part = whole[positions]
                taken[code] = part if isinstance(selector, int) else part.astype(np.intp)
            part = taken[code]
            if not isinstance(selector, int):
                part = selector.take(part, mode="wrap", out=None if piece else out)
            elif part.ndim == 2:
                part = part[:, selector]
            if piece:
                with np.errstate(over="ignore"):  # refused later, by name
                    out *= part
            elif part is not out:
                out[:] = part
    return design


def _selector_to_plain(selector: Any) -> Any:
    """Contrasts are mostly zeros, so only the rest is kept."""
    if isinstance(selector, int):
        return selector
    at = np.flatnonzero(selector)
    return {"length": len(selector), "at": at.tolist(), "values": selector[at].tolist()}


def _selector_from_plain(plain: Any) -> Any:
    if isinstance(plain, int):
        return plain
    selector = np.zeros(plain["length"])
    selector[plain["at"]] = plain["values"]
    return selector


def _factor_to_plain(factor: Factor) -> dict[str, Any]:
    return {
        "code": factor.code,
        "columns": list(factor.columns),
        "bare": factor.bare,
        "states": value_to_plain(list(factor.states)),
        "rowwise": factor.rowwise,
        "levels": None if factor.levels is None else labels_to_plain(factor.levels),
        "width": factor.width,
        "lags": [[code, list(columns)] for code, columns in factor.lags],
    }


def _factor_from_plain(plain: dict[str, Any]) -> Factor:
    return Factor(
        plain["code"],
        tuple(plain["columns"]),
        plain["bare"],
        tuple(value_from_plain(plain["states"])),
        plain["rowwise"],
        None if plain["levels"] is None else labels_from_plain(plain["levels"]),
        plain["width"],
        tuple((code, tuple(columns)) for code, columns in plain["lags"]),
    )
