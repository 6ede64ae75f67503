from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from diffs_mixed.datasets import simulate
from diffs_mixed.search import race, unequal
from tests import dense

DESIGN = {"gap": 10, "spreads": [0.4, 1, 2], "noises": [1.5, 0.5, 1]}


def fitted(re_var, resid_var, n_rows=(1, 15), n_domains=90):
    truth = simulate(n_domains=n_domains, n_rows=n_rows, **DESIGN, seed=0)
    results = dense.fit(truth, n_subgroups=3, re_var=re_var, resid_var=resid_var)
    return truth, results, results._fit.problem.evidence, results._fit.grouping.mixture


def criterion(evidence, mixture):
    return unequal.refine(evidence, mixture, tolerance=0, most_steps=0).criterion


def scipy_loglik(data, evidence, mixture):
    """Multivariate t densities of the reduced rows, times F densities of the mean squares."""
    design, own, total = evidence.variances.design, mixture.variances, 0
    for i, rows in enumerate(np.moveaxis(data.with_beta(data.within_fit.beta), -1, 0)):
        rows, df, logs = rows[np.diag(rows) != 0], evidence.residual_df[i], []
        local, response = rows[:, :-1], rows[:, -1]
        for alpha, psi, scale in zip(mixture.alpha, own.psi, own.scale, strict=True):
            shape = local @ design @ psi @ design.T @ local.T + scale * np.eye(len(rows))
            logs.append(stats.multivariate_t(local @ alpha, shape, mixture.df).logpdf(response))
            law = stats.f(df, own.noise_df, scale=df * scale * (1 - 2 / own.noise_df))
            logs[-1] += law.logpdf(evidence.residual_sums[i]) if df else 0
        total += special.logsumexp(logs, b=mixture.shares)
    return total


def test_likelihood_ratios_equal_scipys_for_domains_of_any_rank():
    _, results, evidence, first = fitted("subgroup", "subgroup")
    first = replace(first, unequal=replace(first.unequal, noise_df=9.0))
    own = replace(
        first.unequal, psi=first.unequal.psi[::-1], scale=first.unequal.scale * [2, 1, 0.7]
    )
    second, data = (
        replace(first, alpha=0.9 * first.alpha, unequal=own, df=5.0),
        results._fit.problem.data,
    )
    expected = scipy_loglik(data, evidence, first) - scipy_loglik(data, evidence, second)
    found = (criterion(evidence, second) - criterion(evidence, first)) / 2
    assert found == pytest.approx(expected, abs=2e-2)


def test_equal_variances_score_as_in_the_race():
    _, _, evidence, mixture = fitted("common", "common")
    assert criterion(evidence, mixture) == pytest.approx(race.criterion(evidence, mixture))


@pytest.mark.parametrize("re_var", ["common", "proportional", "subgroup"])
def test_em_converges_near_a_maximum(re_var):
    _, _, evidence, start = fitted(re_var, "subgroup", n_domains=600)
    best = unequal.refine(evidence, start, tolerance=1e-6, most_steps=100)
    assert best.converged
    for change in 0.7, 1.4:  # wide enough for the pull of the imagined member
        one = np.array([1, change, 1])
        psi = best.unequal.psi * (change if re_var == "common" else one[:, None, None])
        for own in (
            replace(best.unequal, psi=psi),
            replace(best.unequal, scale=best.unequal.scale * one),
        ):
            assert criterion(evidence, replace(best, unequal=own)) > best.criterion


@pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.MisfitWarning")
def test_a_domain_placed_again_gets_its_own_probabilities():
    truth, results, _, _ = fitted("subgroup", "subgroup")
    pd.testing.assert_frame_equal(
        results.transfer(truth.data).membership, results.membership, atol=1e-3
    )
