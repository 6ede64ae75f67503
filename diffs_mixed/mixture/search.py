"""The search for the mixture: differences propose, and the likelihood decides."""

from dataclasses import dataclass, field, replace

import numpy as np

from diffs_mixed import _linalg as la
from diffs_mixed._parallel import progress
from diffs_mixed._typing import Array
from diffs_mixed.lmm import covariance
from diffs_mixed.lmm.covariance import Structure
from diffs_mixed.mixture import clumps, linkage, moves, pursuit, race
from diffs_mixed.mixture.evidence import Evidence
from diffs_mixed.mixture.model import GAUSSIAN_DF, Mixture
from diffs_mixed.mixture.posterior import nearest_distances
from diffs_mixed.mixture.tuning import TUNING

_TYPICAL = 256  # domains that set the length of a step for all


@dataclass
class Stage:
    """The best mixture of each count on one set of domains."""

    evidence: Evidence
    sample: Evidence  # in canonical order: `evidence` itself, unless that has too many domains
    best: dict[int, Mixture] = field(default_factory=dict)
    explored: set[tuple[int, int]] = field(default_factory=set)
    scores: dict[tuple[int, Structure], float] = field(default_factory=dict)  # or their bounds
    hopeless: set[tuple[int, Structure]] = field(default_factory=set)
    count_past_limit: int | None = None  # of clumps that are too many to search, and fit better

    @property
    def tolerance(self) -> float:
        return TUNING.tolerance(self.evidence.n_domains)

    def carry_over(self, start: Mixture) -> None:
        """Begin with a smaller sample's mixture. On all of many domains passes are dear, so it
        is neither moved nor scored until it has a rival."""
        if self.sample is self.evidence:
            (start,) = race.refine(self.evidence, [start], None, self.tolerance, TUNING.least_steps)
        else:
            start = replace(start, criterion=np.inf, converged=False)
        self.best[start.count] = start

    def enter(self, candidates: list[Mixture], wanted: int | None = None) -> None:
        """Refine candidates and keep those that improve on their count.

        With `wanted`, they race only each other, however many parameters they have.
        """
        rivals = {count: mixture.criterion for count, mixture in self.best.items()}
        if wanted is None:
            candidates = [
                c
                for c in candidates
                if c.count <= TUNING.most_subgroups
                and (c.count == 1 or race.admissible(self.evidence, c.count, c.structure))
            ]
        else:
            candidates = [c for c in candidates if c.count == wanted]
            rivals = {count: score for count, score in rivals.items() if count == wanted}
        steps = TUNING.steps(self.evidence.n_domains)
        for mixture in race.refine(self.evidence, candidates, rivals, self.tolerance, steps):
            kind = mixture.count, mixture.structure
            self.scores[kind] = min(mixture.criterion, self.scores.get(kind, np.inf))
            holder = self.best.get(mixture.count)
            if holder is None or mixture.criterion < holder.criterion:
                self.best[mixture.count] = mixture

    @property
    def leader(self) -> Mixture:
        return min(self.best.values(), key=lambda mixture: mixture.criterion)

    @property
    def choice(self) -> Mixture:
        """The smallest count that is within the margin of the best."""
        limit = self.leader.criterion + TUNING.margin
        return self.best[min(k for k, mixture in self.best.items() if mixture.criterion <= limit)]

    def is_contender(self, candidate: Mixture, richer: Structure, margin: float) -> bool:
        """Whether it may come within `margin` of the leader, given that it can fit no better than
        its count did under a `richer` structure."""
        count, own = candidate.count, candidate.structure
        if not richer.includes(own) or (count, richer) not in self.scores:
            return True
        bound = self.scores[count, richer] + race.penalty(self.evidence, count, own)
        bound -= race.penalty(self.evidence, count, richer)
        if bound < self.leader.criterion + margin:
            return True
        self.scores.setdefault((count, own), bound)
        return False

    def hopeless_on(self, larger: Evidence) -> set[tuple[int, Structure]]:
        """The counts and structures that lost here by more than further domains can make up.

        A loss of fit grows with the domains, and so at most does a gain. A larger count is never
        hopeless, since they may hold a subgroup that these lack.
        """
        leader, found = self.leader, set()

        def extra_price(evidence: Evidence, kind: tuple[int, Structure]) -> float:
            return race.penalty(evidence, *kind) - race.penalty(
                evidence, leader.count, leader.structure
            )

        for kind, score in self.scores.items():
            gain = leader.criterion - score + extra_price(self.evidence, kind) + TUNING.clear_loss
            gain *= larger.n_domains / self.evidence.n_domains if gain > 0 else 1
            if kind[0] <= leader.count and gain < extra_price(larger, kind):
                found.add(kind)
        return found

    def first_visit(self, mixture: Mixture) -> bool:
        """False for a mixture about as good as one of its count whose moves were tried."""
        step = 20 * self.tolerance
        place = int(mixture.criterion // step)
        fresh = all((mixture.count, place + near) not in self.explored for near in (0, 1))
        self.explored.add((mixture.count, place))
        return fresh


def search(evidence: Evidence, seed: int, wanted: int | None = None) -> tuple[Mixture, list[Stage]]:
    """The chosen mixture, and the stages that led to it; the last stage has every domain."""
    order = canonical_order(evidence, seed, round(TUNING.largest_sample / TUNING.sample_share))
    sizes = _sample_sizes(evidence.n_domains, wanted)
    stages: list[Stage] = []
    with progress("Searching for subgroups", len(sizes), "stage") as bar:
        for size in sizes:
            on_sample = size <= len(order)
            sample = evidence.take(order[:size])
            typical = None if on_sample else evidence.take(order[:_TYPICAL])
            stage = Stage(sample if on_sample else replace(evidence, typical=typical), sample)
            if not stages:
                _open(stage, wanted)
            else:
                start = stages[-1].best[wanted] if wanted else stages[-1].leader
                stage.carry_over(start)
                stage.hopeless = set() if wanted else stages[-1].hopeless_on(stage.evidence)
            if on_sample:
                _climb(stage, thorough=not stages)
                if not wanted and size == max(s for s in sizes if s <= len(order)):
                    _try_clumps(stage)
            else:
                _add_rare_subgroups(stage, stages[-1].evidence)
            if wanted and (on_sample or len(stage.best) > 1):
                _walk_to(stage, wanted, stage.evidence if on_sample else stages[-1].evidence)
            stages.append(stage)
            bar.update()
    return (stage.best[wanted] if wanted else stage.choice), stages


def canonical_order(evidence: Evidence, seed: int, most: int) -> Array:
    """Up to `most` domains in a random order that names, row order and units do not affect."""
    lengths = la.dot(evidence.theta, evidence.theta)
    vagueness = np.einsum("iim->m", evidence.noise)
    # The last term only separates domains that mirror each other.
    key = np.log(lengths + 1e-6) + 0.1 * np.log(vagueness) + 1e-9 * np.tanh(evidence.theta[0])
    ranks = np.random.default_rng(seed).choice(len(key), min(most, len(key)), replace=False)
    return _at_ranks(key, ranks)


def _at_ranks(values: Array, ranks: Array) -> Array:
    """The positions of some order statistics. Sorting values is far faster than their positions."""
    if len(values) <= 10 * len(ranks):
        return np.argsort(values)[ranks]
    ordered = np.sort(values)
    wanted = ordered[ranks]
    # A table of their last bits finds them, among a few others that do no harm.
    bits, wanted_bits = (each.view(np.int64) & (2**20 - 1) for each in (values, wanted))
    holders = np.flatnonzero(np.isin(bits, wanted_bits, kind="table"))
    holders = holders[np.argsort(values[holders])]
    among_equals = ranks - np.searchsorted(ordered, wanted)
    return holders[np.searchsorted(values[holders], wanted) + among_equals]


def _sample_sizes(n_domains: int, wanted: int | None) -> list[int]:
    samples = TUNING.first_sample, TUNING.largest_sample
    least, most = 5 * (wanted or 0), TUNING.sample_share * n_domains
    return [*(size for size in samples if least <= size < most), n_domains]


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


def _open(stage: Stage, wanted: int | None) -> None:
    evidence = stage.evidence
    structure = opening_structure(evidence)
    start = pooled_start(evidence, structure)
    pooled = race.refine(evidence, [start], most_steps=2)[0]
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
    stage.enter([pooled, *proposals])
    if wanted:
        stage.enter(proposals, wanted)


def _other_structures(stage: Stage, mixture: Mixture) -> list[Mixture]:
    evidence = stage.evidence
    return [
        moves.with_structure(evidence, mixture, structure)
        for structure in evidence.variances.structures(evidence.n_domains)
        if structure != mixture.structure
    ]


def _rivals_of_one_subgroup(stage: Stage) -> list[Mixture]:
    """One subgroup under the other structures. An unstructured Ψ may rule many out at once."""
    rivals, free = _other_structures(stage, stage.best[1]), covariance.UNSTRUCTURED
    if len(rivals) > 2 and rivals[-1].structure == free:
        stage.enter([rivals.pop()])
    return [rival for rival in rivals if stage.is_contender(rival, free, TUNING.obvious_gain)]


def _climb(stage: Stage, thorough: bool) -> None:
    """Try the moves of the leader, and of the choice, until neither changes."""
    evidence = stage.evidence
    # Partitions, told by their sizes, that have tried every structure; and their first one.
    tried: dict[tuple[float, ...], Structure] = {}
    for turn in range(TUNING.most_rounds):
        centre = next((m for m in (stage.leader, stage.choice) if stage.first_visit(m)), None)
        if centre is None:
            return
        near, leader = moves.Neighbourhood(evidence, centre), stage.leader
        candidates = near.merges(2 if thorough else 1)
        sizes = tuple(np.sort(centre.shares * evidence.n_domains).round())
        if sizes not in tried:
            candidates += _other_structures(stage, centre)
        if turn == 0:  # while the centre is the one that they lost to
            candidates = [c for c in candidates if (c.count, c.structure) not in stage.hopeless]
        if thorough and turn == 0 and centre.count > 1:
            candidates += _rivals_of_one_subgroup(stage)
        if not centre.converged:
            candidates.append(centre)
        if centre is stage.leader:
            # A score is about the root of what a split gains, but a rough guide.
            least = -np.inf if thorough else np.sqrt(race.price_of_one_more(evidence, centre)) / 5
            candidates += near.splits(2, least) + near.additions()
        if sizes in tried:  # so these are the same moves, under another structure
            candidates = [
                c for c in candidates if stage.is_contender(c, tried[sizes], TUNING.clear_loss)
            ]
        tried.setdefault(sizes, centre.structure)
        stage.enter(candidates)
        if stage.leader.count < centre.count and stage.leader is not leader:
            _descend(stage)


def _descend(stage: Stage) -> None:
    """After a merge has won, more are likely to. The other moves wait until they stop winning."""
    while (leader := stage.leader).count > 1:
        stage.enter(moves.Neighbourhood(stage.evidence, leader).merges(2))
        if stage.leader.count == leader.count:
            return


def _try_clumps(stage: Stage) -> None:
    leader = stage.leader
    if (proposal := clumps.fine_proposal(stage.evidence, leader)) is None:
        return
    if proposal.count <= TUNING.most_subgroups:
        stage.enter([proposal])
        _climb(stage, thorough=False)
        return
    evidence = stage.evidence
    (scored,) = race.refine(evidence, [proposal], most_steps=TUNING.grace_steps)
    gain = leader.criterion - race.penalty(evidence, leader.count, leader.structure)
    gain -= scored.criterion - race.penalty(evidence, scored.count, scored.structure)
    # Twice Akaike's price: a sample has too few members of each clump to pay the criterion's.
    if gain > 4 * race.n_params(evidence, scored.count, scored.structure):
        stage.count_past_limit = scored.count


def _add_rare_subgroups(stage: Stage, sample: Evidence) -> None:
    """On all of many domains, look only for subgroups that were too rare for the sample."""
    for _ in range(TUNING.rounds_on_all):
        leader = stage.leader
        distances = nearest_distances(stage.evidence, leader)
        additions = moves.additions(stage.evidence, leader, distances, isolated=True)
        if not additions:
            return
        # The leader runs along, or a rival would win just by having had more steps.
        stage.enter([leader, *additions])
        if stage.leader.count == leader.count:
            return
        # Of several added at once, some may be spare.
        while (count := stage.leader.count) > leader.count + 1:
            stage.enter(moves.Neighbourhood(sample, stage.leader).merges(1))
            if stage.leader.count == count:
                break


def _walk_to(stage: Stage, wanted: int, sample: Evidence) -> None:
    """Reach the wanted count from the leader by single splits or merges, proposed on `sample`."""
    count = stage.leader.count
    while count != wanted:
        near = moves.Neighbourhood(sample, stage.best[count])
        candidates = near.merges(2) if count > wanted else near.splits(2)
        count += 1 if count < wanted else -1
        stage.enter(candidates, count)
        if count not in stage.best:
            break
    stage.enter([stage.best[wanted], *_other_structures(stage, stage.best[wanted])], wanted)
