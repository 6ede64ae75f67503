"""The simulation that decides among a dozen domains or fewer."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from diffs_mixed.datasets import simulate
from diffs_mixed.engine.draws import draw_own_estimates, draw_response
from diffs_mixed.search import few_domains
from diffs_mixed.search.evidence import gather_evidence
from diffs_mixed.search.search import search
from diffs_mixed.search.tuning import TUNING
from tests import dense


def problem_of(formula=None, **design):
    return dense.fit(simulate(**design), formula, n_subgroups=1)._fit.problem


def test_ward_cuts_equal_scipys():
    points = np.random.default_rng(0).normal(size=(5, 11, 3))
    distances = np.array([squareform(pdist(each)) ** 2 for each in points])
    cuts = few_domains._ward_cuts(distances + np.diag(np.full(11, np.inf)))
    for draw, each in enumerate(points):
        for count in 1, 2, 3, 4:
            labels = cuts[count - 1, draw]
            assert set(labels) == set(range(count))
            assert dense.agreement(labels, fcluster(linkage(each, "ward"), count, "maxclust")) == 1


def test_estimates_are_drawn_as_those_of_drawn_responses():
    problem = problem_of("y ~ x1 + x2 | z1 | 0", n_domains=5, n_subgroups=1, n_rows=(3, 6), seed=3)
    data, rng, local = problem.data, np.random.default_rng(0), np.zeros((2000, 2, 5))
    slow = []
    for effects in local:
        drawn = draw_response(data, effects, np.zeros(data.p), 0.5, rng)
        evidence = gather_evidence(drawn, problem.variances)
        slow.append(evidence.theta * np.sqrt(0.5 / evidence.scale))
    quick = draw_own_estimates(data, problem.evidence.noise, local, 0.5, True, rng)
    np.testing.assert_allclose(quick.std(axis=0), np.std(slow, axis=0), rtol=0.08)


@pytest.mark.parametrize("q", [2, 6])
def test_the_brief_search_gains_about_what_the_full_one_does(q):
    for seed in range(4):
        design = {"n_subgroups": 2, "n_heterogeneous": q, "gap": 12}
        evidence = problem_of(n_domains=10, seed=seed, **design).evidence
        best = search(evidence, wanted=2).last.plain
        full = best[1].criterion - min(m.criterion for count, m in best.items() if count > 1)
        (brief,) = few_domains.gains(evidence, best[1], evidence.theta[None])
        assert brief == pytest.approx(full, abs=TUNING.margin)
