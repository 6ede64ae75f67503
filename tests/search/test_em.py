from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from diffs_mixed.datasets import simulate
from diffs_mixed.engine.covariance import UNSTRUCTURED
from diffs_mixed.search import em
from diffs_mixed.search.model import LEAST_DF, Batch
from diffs_mixed.search.race import refine
from diffs_mixed.search.search import pooled_start
from tests import dense


def loglik(evidence, mixture):
    batch = Batch.of([mixture])
    return em.loglik(evidence, batch, em.moments(evidence, batch))[0]


def scipy_loglik(data, evidence, mixture):
    """Multivariate t densities of each domain's reduced rows."""
    design, total = evidence.variances.design, 0
    for rows in np.moveaxis(data.with_beta(data.within_fit.beta), -1, 0):
        rows = rows[np.diag(rows) != 0]
        local, response = rows[:, :-1], rows[:, -1]
        shape = local @ design @ mixture.psi @ design.T @ local.T + mixture.scale * np.eye(
            len(rows)
        )
        logs = [
            stats.multivariate_t(local[:, : data.q] @ alpha, shape, mixture.df).logpdf(response)
            for alpha in mixture.alpha
        ]
        total += special.logsumexp(logs, b=mixture.shares)
    return total


@pytest.mark.parametrize("random", ["z1", "1", "x1 + z1"])
def test_likelihood_ratios_equal_scipys_for_domains_of_any_rank(random):
    truth = simulate(n_domains=40, n_rows=(1, 15), seed=0)
    fit = dense.fit(truth, f"y ~ x2 | z1 | {random}", n_subgroups=3)._fit
    data, evidence, first = fit.problem.data, fit.problem.evidence, fit.grouping.mixture
    second = replace(
        first, alpha=first.alpha[:2] * 0.8, shares=np.r_[0.3, 0.7], psi=first.psi * 2, df=4.0
    )
    expected = scipy_loglik(data, evidence, first) - scipy_loglik(data, evidence, second)
    assert loglik(evidence, first) - loglik(evidence, second) == pytest.approx(expected, abs=1e-2)


def test_em_stops_at_a_maximum_in_every_parameter():
    truth = simulate(n_domains=300, n_rows=(1, 4), tail_df=4, gap=8, seed=1)
    truth.data["sector"] = np.sin(truth.data["domain"])
    fit = dense.fit(
        truth, "y ~ x1 + x2 + sector | z1", n_subgroups=3, cov_structure="unstructured"
    )._fit
    evidence = fit.problem.evidence
    assert evidence.free_scale and evidence.between_design.shape[1]
    (best,) = refine(evidence, [fit.grouping.mixture], tolerance=1e-8, most_steps=500)
    for name in ("alpha", "psi", "gamma", "scale", "df"):
        for change in (0.97, 1.03):
            moved = replace(best, **{name: getattr(best, name) * change})
            if moved.df >= LEAST_DF:
                assert loglik(evidence, moved) < loglik(evidence, best), name


def test_em_converges_when_most_domains_lack_rank():
    # The steps in Ψ overshoot unless they allow for the domains' unequal precisions.
    truth = simulate(n_domains=400, n_subgroups=1, n_heterogeneous=4, n_rows=(1, 4), seed=0)
    evidence = dense.fit(truth, n_subgroups=1)._fit.problem.evidence
    (fitted,) = refine(evidence, [pooled_start(evidence, UNSTRUCTURED)])
    assert fitted.converged


@pytest.mark.parametrize("moved", ["alpha", "psi", "scale"])
def test_kept_precisions_change_no_likelihood(moved):
    fit = dense.fit(simulate(n_domains=40, seed=0), n_subgroups=3)._fit
    evidence, mixture = fit.problem.evidence, fit.grouping.mixture
    neighbour = replace(mixture, **{moved: getattr(mixture, moved) * 1.2})
    evidence.kept_precisions.clear()
    fresh = loglik(evidence, neighbour)
    em.expect_one(evidence, mixture)
    assert loglik(evidence, neighbour) == pytest.approx(fresh, rel=1e-12)


def test_tails_and_psi_settle_together_in_a_few_steps():
    fit = dense.fit(simulate(n_domains=1000, n_heterogeneous=3, gap=8, seed=0), n_subgroups=3)._fit
    evidence = fit.problem.evidence
    (best,) = refine(evidence, [fit.grouping.mixture], tolerance=1e-6)
    (near,) = refine(evidence, [replace(best, df=15.0)], tolerance=0, most_steps=3)
    assert near.criterion - best.criterion < 0.05


def test_a_scored_mixture_finds_its_tails_beside_a_fresh_proposal():
    evidence = dense.fit(simulate(n_domains=200, n_subgroups=1, tail_df=3))._fit.problem.evidence
    start = pooled_start(evidence, UNSTRUCTURED)
    (gaussian,) = refine(replace(evidence, gaussian=True), [start], tolerance=1e-6)
    (alone,), (beside, _) = refine(evidence, [gaussian]), refine(evidence, [gaussian, start])
    assert beside.criterion == pytest.approx(alone.criterion, abs=0.1)
    assert beside.criterion < gaussian.criterion - 10
