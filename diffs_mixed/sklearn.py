"""The model as a scikit-learn regressor. This module needs the `sklearn` extra."""

from typing import Any, Self

import numpy as np
import pandas as pd

from diffs_mixed._extras import import_extra
from diffs_mixed._typing import Array
from diffs_mixed.design.formula import environment_of
from diffs_mixed.design.frames import as_frame
from diffs_mixed.exceptions import FormulaError, InputError
from diffs_mixed.model import mixed_transfer

__all__ = ["MixedTransferRegressor"]

_base = import_extra("sklearn.base", "sklearn")
_validation = import_extra("sklearn.utils.validation", "sklearn")


class MixedTransferRegressor(_base.RegressorMixin, _base.BaseEstimator):  # type: ignore[name-defined]
    """:func:`~diffs_mixed.mixed_transfer` for pipelines and grid searches.

    `X` is a frame with the formula's columns and the groups column. The columns of a plain array
    are named ``x0``, ``x1`` and so on.

    Parameters
    ----------
    formula
        ``global | heterogeneous | random``, without a response.
    groups
        The name of the domains' column, or a list of names.
    namespace
        A dict of the functions and constants that the formula uses, beyond ``np`` and ``pd``.
    **others
        As in :func:`~diffs_mixed.mixed_transfer`.

    Attributes
    ----------
    results_ : MixedTransferResults
        The fit.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    """

    def __init__(
        self,
        formula: str,
        *,
        groups: Any,
        n_subgroups: int | None = None,
        method: str = "diffs",
        time: Any = None,
        membership: str | None = None,
        domain_effects: bool = False,
        correlation: str | None = None,
        require_gap: bool = False,
        cov_structure: str = "auto",
        reml: bool = True,
        re_var: str = "auto",
        resid_var: str = "auto",
        robust: bool = False,
        missing: str = "drop",
        seed: int = 0,
        namespace: dict[str, Any] | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Rows are matched by position. `sample_weight` holds precision weights."""
        options = self.get_params(deep=False)
        formula, namespace = options.pop("formula"), options.pop("namespace")
        if not isinstance(formula, str) or "~" in formula.split('"')[0].split("'")[0]:
            raise FormulaError(
                f"The formula must be text without a response, as 'x | z', not {formula!r}."
            )
        frame, response = self._frame(X, reset=True), "y"
        while response in (*frame.columns, *frame.index.names):
            response += "_"
        y = _validation.column_or_1d(y, warn=True)
        _validation.check_consistent_length(frame, y)
        self.results_ = mixed_transfer(
            f"{response} ~ {formula}",
            frame.assign(**{response: y}),
            weights=None if sample_weight is None else np.asarray(sample_weight),
            eval_env=environment_of(namespace or {}),
            **options,
        )
        return self

    def predict(self, X: Any) -> Array:
        """As ``results_.predict``: unseen domains get the population's mean, with a warning."""
        _validation.check_is_fitted(self, "results_")
        return self.results_.predict(self._frame(X, reset=False)).to_numpy(copy=True)

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        named = hasattr(X, "columns") and all(
            isinstance(name, str) for name in getattr(X, "column_names", X.columns)
        )
        frame = as_frame(X) if named else pd.DataFrame(_validation.check_array(X)).add_prefix("x")
        if reset:
            self.n_features_in_ = frame.shape[1]
            self.__dict__.pop("feature_names_in_", None)
            if named:
                self.feature_names_in_ = frame.columns.to_numpy(object)
        elif not named and frame.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return frame
