"""Labelled views of what only panels have: intercepts by domain, ρ and the jackknife."""

import pandas as pd

from diffs_mixed.class_results import ClassResults
from diffs_mixed.exceptions import OptionError
from diffs_mixed.fitting import run
from diffs_mixed.inference.jackknife import half_panel_bias
from diffs_mixed.prediction.placement import known_domains, shared_coefficients
from diffs_mixed.reductions import Reductions


class PanelResults(ClassResults):
    """The part of the results that `time`, `domain_effects` and `correlation` give."""

    @property
    def rho(self) -> float | None:
        """Under ``correlation="ar1"``, the correlation of errors that are `rho_gap` apart."""
        return None if self._fit.serial is None else self._fit.serial.decay.rho

    @property
    def rho_gap(self) -> float | None:
        """The distance in `time` that `rho` is for, in days for dates: the usual gap, often 1."""
        return None if self._fit.serial is None else self._fit.serial.decay.usual_gap

    @property
    def domain_intercepts(self) -> pd.Series | None:
        """Under ``domain_effects=True``, each domain's intercept."""
        if not self._layout.absorbs_intercepts:
            return None
        placement = known_domains(self._fit)
        values = placement.anchors("subgroup").intercepts(
            shared_coefficients(self._fit), placement.coefficients("domain")
        )
        return pd.Series(values, placement.domains.copy(), name="Intercept")

    def jackknife(self) -> pd.Series:
        """`params` less the half-panel estimate of their bias, with the partition held.

        That bias, of order 1/T, comes with an intercept for each domain beside a lagged response.
        """
        spec = self.model._spec
        if spec.time is None:
            raise OptionError("The jackknife splits the rows by time. Name that column as time=.")
        return self.params - half_panel_bias(
            self._fit,
            self.model._source,
            lambda rows, options: run(spec, Reductions(rows), options),
        )
