import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.methods.scoring import Scorer, select


def test_criterion_is_the_mixture_bic_at_the_partitions_own_estimates():
    sim = simulate(n_domains=40, n_global=0, gap=3)
    known = {"cov_re": sim.cov_re, "scale": 1.0}
    pooled = mixed_transfer(sim.formula, sim.data, groups="domain", method="gls", **known)
    designs = [pooled.model.domain_design(domain) for domain in sim.subgroups.index]
    variances = [sim.cov_re.to_numpy() + np.linalg.inv(d.Z.T @ d.Z) for d in designs]

    def by_hand(results):
        shares = results.subgroups.value_counts(normalize=True).sort_index().to_numpy()
        loglik = sum(
            logsumexp(multivariate_normal(theta, variance).logpdf(results.alpha), b=shares)
            for theta, variance in zip(results.domain_params.to_numpy(), variances, strict=True)
        )
        size = 3 * results.n_subgroups - 1
        return size * np.log(40) * 80 / (80 - size - 1) - 2 * loglik

    scorer = Scorer(pooled._fit.problem.evidence)
    truth = sim.subgroups.to_numpy() - 1
    spoiled = np.r_[(truth[:8] + 1) % 3, truth[8:]]
    for labels in truth, spoiled:
        expected = by_hand(pooled.fit(method="diffs", subgroups=dict(enumerate(labels)))) - by_hand(
            pooled
        )
        found = scorer.criterion(labels) - scorer.criterion(0 * labels)
        assert found == pytest.approx(expected, abs=0.5)  # "Gaussian" is t with many df
    assert scorer.criterion(spoiled) > scorer.criterion(truth)
    assert np.isnan(scorer.criterion(np.arange(40)))


@pytest.mark.parametrize(("wanted", "expected"), [(None, 3), (3, 1), (9, 0)])
def test_select(wanted, expected):
    path = pd.DataFrame(
        {"n_subgroups": [9, 3, 2, 2, 1], "criterion": [np.nan, 100.0, 104.5, 104.0, 106.0]}
    )
    selection, row = select(path, wanted)
    assert row == expected
    assert selection.index[selection["chosen"]].tolist() == [expected]
    assert selection["criterion"].min() == 0
