"""The search for the mixture: differences propose, and the likelihood decides."""

from dataclasses import replace

import numpy as np

from diffs_mixed.base.parallel import progress
from diffs_mixed.engine import covariance
from diffs_mixed.engine.covariance import Structure
from diffs_mixed.search import clumps, linkage, moves, pursuit, race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.model import GAUSSIAN_DF, Mixture
from diffs_mixed.search.order import canonical_order
from diffs_mixed.search.posterior import nearest_distances
from diffs_mixed.search.stage import Stage
from diffs_mixed.search.tuning import TUNING

_TYPICAL = 256  # domains that set the length of a step for all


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
                last_sample = size == max(s for s in sizes if s <= len(order))
                _climb(stage, thorough=not stages, last=last_sample)
                if not wanted and last_sample:
                    _try_clumps(stage)
            else:
                _add_rare_subgroups(stage, stages[-1].evidence)
            if wanted and (on_sample or len(stage.best) > 1):
                _walk_to(stage, wanted, stage.evidence if on_sample else stages[-1].evidence)
            stages.append(stage)
            bar.update()
    return (stage.best[wanted] if wanted else stage.choice), stages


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


def _climb(stage: Stage, thorough: bool, last: bool = True) -> None:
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
        # Where a tree's larger count has lost, the next sample will show more of what it lacks.
        may_wait = not last and turn == 0 and centre.count + 1 in stage.best
        if centre is stage.leader and not may_wait:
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
