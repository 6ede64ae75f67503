"""Labelled views of new domains that were placed among a fit's subgroups."""

from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import one_of
from diffs_mixed.base.copies import independent_copy
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.base.text import counted, listed
from diffs_mixed.base.typing import Array
from diffs_mixed.base.warn import warn
from diffs_mixed.exceptions import MisfitWarning
from diffs_mixed.prediction.assignment import place
from diffs_mixed.prediction.predictor import SCALES
from diffs_mixed.prediction.results import PredictionResults
from diffs_mixed.rows.source import Rows


class TransferResults:
    """New domains, placed by :meth:`MixedTransferResults.transfer`.

    Attributes
    ----------
    assign : str
        The rule that chose their subgroups.
    nobs : int
        The number of rows used.
    """

    _prediction: type[PredictionResults] = PredictionResults

    def __init__(self, predictor: Any, source: Rows, assign: str, others: Array | None) -> None:
        with tuned_numpy():
            self._placement, self._misfit = self._place(predictor, source, assign, others)
        self._predictor = predictor.including(self._placement, source)
        self._names = predictor.fit.names
        self.assign, self.nobs = assign, source.nobs
        strangers = source.domains[self._misfit["fits_none"]]
        if len(strangers):
            warn(
                f"No subgroup fits {counted(len(strangers), 'new domain')}: {listed(strangers)}. "
                "The farther they lie, the more their own rows predict them. Check "
                "those rows, or refit with them included; see the column 'fits_none' of domains.",
                MisfitWarning,
            )

    def _place(
        self, predictor: Any, source: Rows, assign: str, others: Array | None
    ) -> tuple[Any, dict[str, Array]]:
        return place(predictor.fit, source, assign, others)

    def __repr__(self) -> str:
        count = len(self._placement.domains)
        return f"TransferResults(domains={count}, rows={self.nobs}, assign={self.assign!r})"

    @property
    def subgroups(self) -> pd.Series:
        """The subgroup of each new domain."""
        placement = self._placement
        return pd.Series(
            self._names.take(placement.labels), placement.domains.copy(), name="subgroup"
        )

    @property
    def membership(self) -> pd.DataFrame:
        """The probability of each subgroup, by new domain. It is the same under every rule."""
        placement = self._placement
        return independent_copy(
            pd.DataFrame(placement.membership, self._names, placement.domains).T
        )

    @property
    def domains(self) -> pd.DataFrame:
        """By new domain: its subgroup, rows, probability, and χ² distance from the subgroup.

        ``fits_none`` marks those whose p-value for even the closest subgroup is below the fit's
        ``nu`` over the number of new domains.
        """
        placement, labels = self._placement, self._placement.labels
        assert placement.membership is not None
        columns = {
            "subgroup": self._names.take(labels),
            "nobs": placement.data.row_counts,
            "probability": placement.membership[labels, np.arange(len(labels))],
        }
        return independent_copy(pd.DataFrame(columns | self._misfit, placement.domains))

    @property
    def domain_intercepts(self) -> pd.Series | None:
        """Under ``domain_effects=True``, each new domain's intercept."""
        return self._predictor.domain_intercepts()

    def predict(
        self, data: Any = None, level: str = "domain", *, groups: Any = None, which: str = "mean"
    ) -> pd.Series:
        """As :meth:`MixedTransferResults.predict`, for the new domains as well as the fit's own.

        Without `data`, for the rows that placed them.
        """
        return self._predictor.predict(data, level, groups, one_of("which", which, SCALES))

    def get_prediction(
        self, data: Any = None, level: str = "domain", *, groups: Any = None, weights: Any = None
    ) -> PredictionResults:
        """`predict` with standard errors and intervals."""
        return self._prediction(self._predictor, data, level, groups, weights)
