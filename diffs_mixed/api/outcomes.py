"""Several outcomes that share the subgroups: their model, and their results."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import pandas as pd

from diffs_mixed.api.results import MixedTransferResults, _plots
from diffs_mixed.base.arguments import flag, one_of
from diffs_mixed.base.extras import import_extra, is_dask
from diffs_mixed.base.options import FitOptions
from diffs_mixed.base.text import quoted
from diffs_mixed.design.factors import stored_columns
from diffs_mixed.exceptions import FormulaError, OptionError, naming_outcome
from diffs_mixed.fitting.notes import warn_of
from diffs_mixed.fitting.study.driver import mixtures_by_count, run
from diffs_mixed.inference.counts import compare_counts
from diffs_mixed.prediction.kinds import borrowing
from diffs_mixed.prediction.study import NewDomains
from diffs_mixed.report.render import Summary
from diffs_mixed.report.summary import summarize
from diffs_mixed.report.tidy import SHARED_PARTS
from diffs_mixed.storage.fits import write_fits

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from diffs_mixed.api.model import MixedTransferModel

_BY_LIST = ("family", "link", "trials", "offset", "exposure")
_BY_DICT = (
    *_BY_LIST,
    *("limits", "weights", "robust", "correlation", "domain_means", "re_var", "resid_var"),
    *("cov_structure", "cov_re", "scale"),
)
# What every outcome's results say of the whole study.
_SHARED = {
    *("subgroups", "n_subgroups", "membership", "shares", "entropy", "classification_table"),
    *("membership_params", "membership_bse", "fit_membership", "compare_outcome"),
    *("n_separated", "gap_verdict", "selection", "plot_selection", "hazards", "plot_survival"),
    *("method", "llf", "aic", "bic", "converged"),
}


def outcomes_of(formula: Any) -> tuple[list[str], list[str]]:
    """The formulas, and their responses as they are written."""
    formulas = [*formula] if isinstance(formula, list | tuple) and formula else [formula]
    responses = [str(each).partition("~")[0].strip() for each in formulas]
    if len({"".join(each.split()) for each in responses}) < len(responses):
        raise FormulaError(
            f"Each formula needs its own response, but they have {quoted(responses)}."
        )
    return formulas, responses


def by_outcome(arguments: Mapping[str, Any], responses: Sequence[str]) -> list[dict[str, Any]]:
    """Some may be a dict by response, or a list in the order of the formulas."""
    keys = ["".join(response.split()) for response in responses]
    each: list[dict[str, Any]] = [{} for _ in responses]
    for name, value in arguments.items():
        if name in _BY_LIST and isinstance(value, list | tuple):
            if len(value) != len(responses):
                raise OptionError(f"{name} lists {len(value)}, for {len(responses)} formulas.")
            value = dict(zip(responses, value, strict=True))
        elif not (name in _BY_DICT and isinstance(value, Mapping)):
            value = dict.fromkeys(responses, value)
        for response, own in value.items():
            key = one_of(f"response in {name}:", "".join(str(response).split()), keys)
            each[keys.index(key)][name] = own
    return each


class MultiOutcomeModel:
    """From :meth:`MixedTransferModel.from_formula` with a list of formulas."""

    def __init__(self, models: Sequence["MixedTransferModel"]) -> None:
        self._models = models

    def fit(self, **options: Any) -> "MultiOutcomeResults":
        """As :meth:`MixedTransferModel.fit`."""
        return self._fit([model._described for model in self._models], options)

    def _fit(self, before: list[FitOptions], changes: Mapping[str, Any]) -> "MultiOutcomeResults":
        models = self._models
        each = zip(
            models, before, by_outcome(changes, [m.endog_names for m in models]), strict=True
        )
        fitted = run([m._asked(options.but(own)) for m, options, own in each], models[0]._cohort)
        warn_of(*(fit for _, fit in fitted))
        return MultiOutcomeResults(
            [m._results(*own) for m, own in zip(models, fitted, strict=True)]
        )


class MultiOutcomeResults:
    """From :func:`mixed_transfer` with a list of formulas.

    What concerns the subgroups is as in :class:`MixedTransferResults`: ``subgroups``,
    ``membership``, ``shares``, ``llf``, ``bic``, ``hazards``, ``compare_outcome`` and the like.

    Attributes
    ----------
    outcomes : dict
        By response, the :class:`MixedTransferResults` with its coefficients and predictions.
    """

    def __init__(self, each: Sequence[MixedTransferResults]) -> None:
        self.outcomes = {results.model.endog_names: results for results in each}
        self._each, self._widest = each, max(each, key=lambda results: len(results._fit.labels))

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED:
            return getattr(self._widest, name)
        if name.startswith("_") or not hasattr(MixedTransferResults, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        example = f"results.outcomes[{next(iter(self.outcomes))!r}].{name}"
        raise AttributeError(f"Each outcome has its own {name}, as in {example}.")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_SHARED]

    @property
    def model(self) -> MultiOutcomeModel:
        """With the rows, unless the fit was loaded."""
        return MultiOutcomeModel([results.model for results in self._each])

    @property
    def choices(self) -> pd.DataFrame:
        """As for one outcome. Where the outcomes differ, the value is a dict by response."""
        table = pd.concat({name: each.choices for name, each in self.outcomes.items()})
        rows = {}
        for name, own in table.groupby(level="argument", sort=False):
            values, reasons = (own[column].droplevel("argument") for column in own)
            is_alike = len({*map(repr, values)}) == 1
            is_one = is_alike and (len(values) == len(self._each) or name not in _BY_DICT)
            reason = "; ".join(f"{response}: {text}" for response, text in reasons.items())
            rows[name] = (values.iloc[0] if is_one else values.to_dict(), reason)
        names = pd.Index([*rows], name="argument")
        return pd.DataFrame([*rows.values()], names, ["value", "reason"], dtype=object)

    def fit(self, **options: Any) -> "MultiOutcomeResults":
        """Refit with these options replaced and the others kept; with none, this same fit."""
        return (
            self.model._fit([each._fit.asked for each in self._each], options) if options else self
        )

    def update(
        self, data: Any, *, groups: Any = None, subgroups: Any = None
    ) -> "MultiOutcomeResults":
        """As :meth:`MixedTransferResults.update`. The `data` need rows of every outcome."""
        updates = [each._read_update(data, groups, None, subgroups) for each in self._each]
        pairs = zip(self._each, updates, strict=True)
        models = [each.model._with(own.spec, own.reductions) for each, own in pairs]
        first, new_rows = models[0], [own.new_rows for own in updates]
        first._cohort = first._cohort.read(data, groups, first._spec, new_rows)
        return MultiOutcomeModel(models)._fit([own.options for own in updates], {})

    def compare_counts(self, counts: Iterable[int] = range(1, 6), n_boot: int = 0) -> pd.DataFrame:
        """As :meth:`MixedTransferResults.compare_counts`."""
        if n_boot:
            self._widest._fit.require_no_study("n_boot")
        asked, cohort = [each._settled for each in self._each], self._widest.model._cohort
        return compare_counts(mixtures_by_count(asked, cohort), counts, 0, 0)

    def predict(self, data: Any = None, level: str = "domain", **options: Any) -> pd.DataFrame:
        """A column for each outcome; see :meth:`MixedTransferResults.predict`."""
        each = self.outcomes.items()
        return _side_by_side({name: own.predict(data, level, **options) for name, own in each})

    def transfer(self, data: Any, *, groups: Any = None) -> "MultiOutcomeTransfer":
        """Place new domains by whichever outcomes they have, and by the event."""
        return MultiOutcomeTransfer(self, self._new(data, groups))

    def predict_event(self, data: Any, start: Any, horizon: Any, *, groups: Any = None) -> Any:
        """As :meth:`MixedTransferResults.predict_event`, from every outcome's rows."""
        self._widest._fit.require_event("predict_event")
        return self._new(data, groups).event_chances(start, horizon)

    def _new(self, data: Any, groups: Any) -> NewDomains:
        return NewDomains([each._predictor for each in self._each], data, groups)

    def summary(
        self, alpha: float = 0.05, *, title: str | None = None, omit: str | Iterable[str] = ()
    ) -> Summary:
        """As :meth:`MixedTransferResults.summary`, with each outcome's tables in turn."""
        return summarize([each._shown for each in self._each], alpha, title, omit)

    def tidy(self, alpha: float = 0.05, exponentiate: bool = False) -> pd.DataFrame:
        """As :meth:`MixedTransferResults.tidy`, with an ``outcome`` column, which is missing in
        the rows that all share."""
        tables = {name: each.tidy(alpha, exponentiate) for name, each in self.outcomes.items()}
        table = pd.concat(tables, names=["outcome"]).reset_index("outcome")
        is_shared = table["part"].isin(SHARED_PARTS)
        shared = table[is_shared & (table["outcome"] == next(iter(tables)))].drop(columns="outcome")
        return pd.concat([table[~is_shared], shared], ignore_index=True)

    def plot_trajectories(
        self, x: Any = None, data: Any = None, *, at: Any = None, panels: bool = False
    ) -> "Figure":
        """As :meth:`MixedTransferResults.plot_trajectories`, with panels for each outcome."""
        used = [stored_columns(each.model._spec.factors[:-1]) for each in self._each]
        curves = []
        for each, own in zip(self._each, used, strict=True):
            others = {*chain(*used)} - {*own}
            held = (
                {k: v for k, v in at.items() if k not in others} if isinstance(at, Mapping) else at
            )
            with naming_outcome(each.model.endog_names, len(used)):
                curves.append(each._curves(x, data, held))
        return _plots().plot_trajectories(curves, flag("panels", panels))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the outcomes, without their rows, as one file for :func:`load`."""
        write_fits(path, [each._parts for each in self._each])

    def remove_data(self) -> None:
        """Let go of the rows, so that a pickle holds none."""
        for each in self._each:
            each.remove_data()


class MultiOutcomeTransfer:
    """New domains, placed by :meth:`MultiOutcomeResults.transfer`.

    Attributes
    ----------
    outcomes : dict
        The :class:`TransferResults` of each outcome that the new rows have.
    membership : DataFrame
        The probability of each subgroup, by new domain.
    subgroups : Series
        The most probable one.
    """

    def __init__(self, results: MultiOutcomeResults, new: NewDomains) -> None:
        self.outcomes, membership = new.transfers("likelihood"), new.membership
        self.membership = pd.DataFrame(membership.T, new.domains, results.shares.index)
        self.subgroups = self.membership.idxmax(axis=1).rename("subgroup")
        self._predictors = {
            name: borrowing(each._predictor, new.domains, membership)
            for name, each in (results.outcomes | self.outcomes).items()
        }

    def predict(self, data: Any, level: str = "domain", *, groups: Any = None) -> pd.DataFrame:
        """A column for each outcome. One that a domain lacks is predicted from its subgroup."""
        each = self._predictors.items()
        return _side_by_side({name: own.predict(data, level, groups) for name, own in each})


def _side_by_side(columns: Mapping[str, Any]) -> Any:
    """Of Series, which may be Dask's."""
    first, *others = (column.rename(name) for name, column in columns.items())
    concat = import_extra("dask.dataframe", "dask").concat if is_dask(first) else pd.concat
    return concat([first, *others], axis=1)
