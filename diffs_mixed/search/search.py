"""The search for the mixture: differences propose, and the likelihood decides."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from diffs_mixed.base.parallel import progress
from diffs_mixed.base.typing import Array
from diffs_mixed.engine import covariance
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.search import clumps, linkage, moves, pursuit, race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import GAUSSIAN_DF, Mixture
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.posterior import nearest_distances
from diffs_mixed.search.table import Candidate, Table
from diffs_mixed.search.tuning import TUNING


@dataclass(frozen=True)
class Search:
    """The tables of mixtures with shared variances, on ever more of the domains."""

    tables: list[Table]
    sample: Evidence  # in canonical order: that of the last table, unless it has too many domains
    whole: Table | None = None  # the last table, before any counts were ruled out

    @property
    def last(self) -> Table:
        """On all the domains."""
        return self.tables[-1]

    @property
    def rare(self) -> Array:
        """(C,) of the chosen components, the clumps that were too rare for the sample to find."""
        found = self.last.choice.mixture.alpha
        rare = np.full(len(found), self.sample is not self.last.evidence)
        if rare.any():
            before = self.tables[-2].leader.alpha
            rare[((before[:, None] - found) ** 2).sum(axis=2).argmin(axis=1)] = False
        return rare

    def only(self, counts: Iterable[int]) -> "Search":
        """With no other counts to choose from."""
        return replace(self, tables=[*self.tables[:-1], self.last.only(counts)], whole=self.last)


def search(evidence: Evidence, wanted: int | None = None) -> Search:
    """With `wanted`, the last table has that count too."""
    order = canonical_order(evidence, TUNING.whole_sample)
    sample = evidence.take(order)
    tables: list[Table] = []
    sizes = [
        size
        for size in (TUNING.first_sample, TUNING.largest_sample)
        if 5 * (wanted or 0) <= size < evidence.n_domains * 2 / 3
    ]
    samples = [sample.take(np.arange(size)) for size in sizes]
    samples += [sample] * (len(order) == evidence.n_domains)
    with progress("Searching for subgroups", len(sizes) + 1, "stage") as bar:
        for some in samples:
            table = Table(some)
            if tables:
                start, stop = _carried(tables[-1], wanted), TUNING.stop(some.n_domains)
                (end,) = race.refine(some, [start], None, stop, TUNING.least_steps)
                table.add(Candidate.of(end))
            else:
                _open(table, wanted)
            _climb(table, thorough=not tables)
            if wanted:
                _walk_to(table, wanted, some)
            elif some is samples[-1]:
                _try_clumps(table)
            tables.append(table)
            bar.update()
        if len(order) < evidence.n_domains:
            typical = sample.take(np.arange(TUNING.patch))
            tables.append(_on_all(replace(evidence, typical=typical), tables[-1], wanted))
    return Search(tables, sample)


def _carried(table: Table, wanted: int | None) -> Mixture:
    return table.plain[wanted] if wanted else table.leader


def pooled_start(evidence: Evidence, structure: Structure) -> Mixture:
    """One subgroup, at a rough Ψ."""
    variances = evidence.variances
    psi, df = variances.psi, GAUSSIAN_DF
    if psi is None:
        informed = np.einsum("iim->m", evidence.noise) * evidence.scale < 1
        resid = variances.to_effects @ evidence.theta[:, informed]
        psi = np.diag((resid**2).sum(axis=1) / max(informed.sum(), 1)).clip(0, 1)
        psi += 1e-3 * evidence.scale * np.eye(variances.r)
    return Mixture(
        alpha=np.zeros((1, evidence.q)),
        shares=np.ones(1),
        psi=psi,
        diagonal=covariance.initial_diagonal(psi, structure, variances.template),
        gamma=np.zeros(evidence.between_design.shape[1]),
        scale=evidence.scale,
        df=df,
        structure=structure,
    )


def opening_structure(evidence: Evidence) -> Structure:
    """For first proposals: the richest that costs little beside the number of domains."""
    structures = evidence.variances.structures(evidence.n_domains)
    r = evidence.variances.r
    if len(structures) == 1 or evidence.n_domains >= 8 * covariance.UNSTRUCTURED.n_params(r):
        return structures[-1]
    return covariance.DIAGONAL if evidence.total_rank > 12 * r else covariance.ISOTROPIC


def _open(table: Table, wanted: int | None) -> None:
    evidence = table.evidence
    structure = opening_structure(evidence)
    start = pooled_start(evidence, structure)
    # The trees need only its centre, and γ, which waits on a step in Ψ. The race does the rest.
    pooled = race.refine(evidence, [start], most_steps=2 if start.gamma.size else 1)[0]
    starts = [pooled]
    if (gamma := pursuit.clustered_gamma(evidence, pooled)) is not None:
        starts.append(replace(pooled, gamma=gamma))
    if evidence.idle_gamma is not None:  # a covariate may act through the membership alone
        starts.append(replace(pooled, gamma=evidence.idle_gamma))
    proposals = [
        proposal
        for start in starts
        for proposal in linkage.tree_proposals(
            evidence, start, structure, TUNING.most_subgroups // 2, wanted
        )
    ]
    table.enter([pooled, *proposals])
    if wanted:
        table.enter(proposals, wanted)


def _other_structures(table: Table, mixture: Mixture, near: bool = False) -> list[Mixture]:
    """With `near`, only the two next simpler and richer ones."""
    evidence, own = table.evidence, mixture.structure
    structures = evidence.variances.structures(evidence.n_domains)
    if near and own in structures:
        structures = structures[max(structures.index(own) - 2, 0) : structures.index(own) + 3]
    return [moves.with_structure(evidence, mixture, other) for other in structures if other != own]


def _climb(table: Table, thorough: bool) -> None:
    """Try the moves of every count that may yet be chosen, until each has had its own tried."""
    evidence, reach = table.evidence, (1 + thorough) * TUNING.margin
    gain = 10 * TUNING.stop(evidence.n_domains)  # after which a count is worth another look
    expanded: dict[int, float] = {}  # by count, the criterion at which it was
    last_bold = np.inf
    while True:
        limit = table.leader.criterion + reach
        waiting = [
            mixture
            for count, mixture in table.plain.items()
            if mixture.criterion < min(limit, expanded.get(count, np.inf) - gain)
        ]
        if not waiting:
            return
        centre = min(waiting, key=lambda mixture: mixture.criterion)
        # Long moves, to another structure or many more subgroups, fare alike from like centres.
        bold = centre.criterion < last_bold - TUNING.obvious_gain
        last_bold = centre.criterion if bold else last_bold
        around = moves.Neighbourhood(evidence, centre)
        # A score is about the root of what a split gains, but a rough guide.
        least = -np.inf if thorough else np.sqrt(race.price_of_one_more(evidence, centre)) / 5
        # Moves back toward the leader's count would mostly find again what led here.
        beyond = centre.count - table.leader.count
        starts = around.merges(1 + thorough) if beyond <= 0 else []
        starts += around.splits(2, least) + around.additions() if beyond >= 0 else []
        if bold:  # a count that has had every structure keeps to those near its best
            starts += _other_structures(table, centre, not thorough or centre.count in expanded)
        else:
            starts = [start for start in starts if start.count <= centre.count + 1]
        if thorough and not expanded and centre.count > 1:  # one subgroup can win from far behind
            starts += _other_structures(table, table.plain[1])
        expanded[centre.count] = centre.criterion
        table.enter(starts + [centre] * (not centre.converged))


def _try_clumps(table: Table) -> None:
    leader = table.leader
    if (proposal := clumps.fine_proposal(table.evidence, leader)) is None:
        return
    if proposal.count <= TUNING.most_subgroups:
        table.enter([proposal])
        _climb(table, thorough=False)
        return
    evidence = table.evidence
    (scored,) = race.refine(evidence, [proposal], most_steps=TUNING.grace_steps)
    gain = leader.criterion - race.penalty(evidence, leader.count, leader.structure)
    gain -= scored.criterion - race.penalty(evidence, scored.count, scored.structure)
    # Twice Akaike's price: a sample has too few members of each clump to pay the criterion's.
    if gain > 4 * race.n_params(evidence, scored.count, scored.structure):
        table.count_past_limit = scored.count


def _on_all(evidence: Evidence, sampled: Table, wanted: int | None) -> Table:
    """On all of many domains, look only for subgroups that were too rare for the sample.

    Passes are dear, so the sample's mixture is neither moved nor scored until it has a rival.
    """
    table = Table(evidence, count_past_limit=sampled.count_past_limit)
    table.add(Candidate.of(replace(_carried(sampled, wanted), criterion=np.inf, converged=False)))
    while True:
        leader = table.leader
        distances = nearest_distances(evidence, leader)
        if additions := moves.additions(evidence, leader, distances, isolated=True):
            table.enter([leader, *additions])  # or a rival would win by having had more steps
        if table.leader.count == leader.count:
            break
        # Of several added at once, some may be spare.
        while (count := table.leader.count) > leader.count + 1:
            table.enter(moves.Neighbourhood(sampled.evidence, table.leader).merges(1))
            if table.leader.count == count:
                break
    if wanted and len(table.rows) > 1:
        _walk_to(table, wanted, sampled.evidence)
    return table


def _walk_to(table: Table, wanted: int, sample: Evidence) -> None:
    """Reach the wanted count from the leader by single splits or merges, proposed on `sample`."""
    count = table.leader.count
    while count != wanted:
        near = moves.Neighbourhood(sample, table.plain[count])
        candidates = near.merges(2) if count > wanted else near.splits(2)
        count += 1 if count < wanted else -1
        table.enter(candidates, count)
        if count not in table.plain:
            break
    table.enter([table.plain[wanted], *_other_structures(table, table.plain[wanted])], wanted)
