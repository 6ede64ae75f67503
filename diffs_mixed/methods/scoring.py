"""Choose among the partitions on a baseline's path by the default method's criterion."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from diffs_mixed.base import linalg as la
from diffs_mixed.base.parallel import progress
from diffs_mixed.base.typing import Array
from diffs_mixed.engine.block_arrow import eliminate
from diffs_mixed.methods.base import TOO_FEW_DOMAINS, Grouping
from diffs_mixed.search import race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.linkage import shrunk_estimates
from diffs_mixed.search.model import Mixture
from diffs_mixed.search.search import opening_structure, pooled_start
from diffs_mixed.search.tuning import TUNING

_RIDGE = 1e-4  # holds a coefficient in place if no domain of its subgroup can see it


class Scorer:
    """The mixture's criterion at the parameters that a hard partition gives.

    No label moves: with EM's help, every baseline would become the default method.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        start = pooled_start(evidence, opening_structure(evidence))
        self.pooled = race.refine(evidence, [start], most_steps=5)[0]
        self.own = shrunk_estimates(evidence, self.pooled)
        self._scores: dict[bytes, float] = {}

    def can_score(self, count: int) -> bool:
        return count < max(self.evidence.n_domains, 2) and race.admissible(self.evidence, count)

    def criterion(self, labels: Array) -> float:
        """NaN for a partition with more parameters than the domains can support."""
        if not self.can_score(int(labels.max()) + 1):
            return np.nan
        key = np.unique(labels, return_index=True)[1][labels].tobytes()
        if key not in self._scores:
            self._scores[key] = self._best_over_structures(labels)
        return self._scores[key]

    def _best_over_structures(self, labels: Array) -> float:
        evidence, shares = self.evidence, np.bincount(labels) / len(labels)
        count = len(shares)
        structures = evidence.variances.structures(evidence.n_domains - count + 1)
        structures[1:] = [s for s in structures[1:] if race.admissible(evidence, count, s)]

        # About their subgroups' means the domains are one component, whose Ψ and tails EM can fit.
        alpha, gamma = _subgroup_means(evidence, labels, self.pooled)
        centred = _centre(evidence, alpha[labels], gamma)
        spreads = race.refine(centred, [pooled_start(centred, s) for s in structures], {})
        spread = min(spreads, key=lambda mixture: mixture.criterion)
        alpha, gamma = _subgroup_means(evidence, labels, spread)

        return race.criterion(evidence, replace(spread, alpha=alpha, shares=shares, gamma=gamma))

    def choose(
        self,
        partitions_of: Callable[[int], Iterable[tuple[Array, dict[str, Any]]]],
        wanted: int | None,
        patience: int,
    ) -> Grouping:
        """Among the labels that each count gives, with their settings, up to `patience` counts
        beyond the best."""
        every = range(1, TUNING.most_subgroups + 1)
        counts = [wanted] if wanted else list(filter(self.can_score, every))
        rows, partitions, best = [], [], (np.inf, counts[0])
        with progress("Trying counts", unit="count") as bar:
            for count in counts:
                if count > best[1] + patience:
                    break
                for labels, settings in partitions_of(count):
                    score = self.criterion(labels)
                    rows.append({"n_subgroups": count, "criterion": score, **settings})
                    partitions.append(labels)
                    best = min(best, (score, count))
                bar.update()
        selection, row = select(pd.DataFrame(rows), wanted)
        notes = () if wanted or len(counts) > 1 else (TOO_FEW_DOMAINS,)
        return Grouping(partitions[row], selection, notes=notes)


def _centre(evidence: Evidence, alpha_by_domain: Array, gamma: Array) -> Evidence:
    theta = evidence.theta - gamma @ evidence.between_design
    theta[: evidence.q] -= alpha_by_domain.T
    return replace(evidence, theta=theta)


def _subgroup_means(evidence: Evidence, labels: Array, spread: Mixture) -> tuple[Array, Array]:
    """GLS for α (K, q) and γ, given the variances of `spread`."""
    q, design = evidence.q, evidence.variances.design
    variance = spread.scale * evidence.noise + (design @ spread.psi @ design.T)[..., None]
    precision = la.invert(variance)[0]
    columns = np.concatenate([evidence.between_design, evidence.theta[:, None]], axis=1)
    weighted = la.matmul(precision, columns)
    normal, cross = (
        la.domains_first(la.sum_by_label(stack, labels, int(labels.max()) + 1))
        for stack in (precision[:q, :q], weighted[:q])
    )
    corner = np.einsum("ufm,ugm->fg", columns, weighted)
    corner[:-1, :-1] += np.diag(evidence.between_information / spread.scale + _RIDGE)
    return eliminate(normal + _RIDGE * np.eye(q), cross, corner)[:2]


def select(path: pd.DataFrame, wanted: int | None) -> tuple[pd.DataFrame, int]:
    """The selection table and its chosen row, from columns `n_subgroups`, `criterion` and others.

    The count is `wanted`, which must occur, or else the smallest within the margin of the best.
    """
    counts, scores = path["n_subgroups"], path["criterion"] - path["criterion"].min()
    count = wanted or counts[scores <= TUNING.margin].min()
    row = int(scores[counts == count].fillna(np.inf).idxmin())
    selection = path.assign(criterion=scores)
    selection.insert(2, "chosen", selection.index == row)
    return selection, row
