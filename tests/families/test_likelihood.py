"""The estimates are the maximum of the likelihood, and the errors its curvature."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit, logit, logsumexp
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

from tests.dense import inverse_information
from tests.families.cases import FAMILIES, fit, joint, joint_at, loglik, own_parameters, study

TWO = (0, 0), (0.5, 2.5)


@pytest.mark.parametrize(
    ("family", "link"),
    [*((f, None) for f in FAMILIES), ("binomial", "probit"), ("ordinal", "probit")],
)
def test_two_subgroups_are_the_maximum_of_the_dense_likelihood(family, link):
    centres = ((-1.5, 0), (-1, 5)) if family in ("binomial", "ordinal") else TWO
    data = study(family, centres, sd=0.7, n_domains=40, n_rows=8)
    results = fit(data, family=family, link=link, method="mixture", n_subgroups=2)
    law, first = {"link": stats.norm if link else stats.logistic}, int(family == "ordinal")

    def dense(v):
        alpha, share = np.r_[[0] * first, v[1 : 5 - first]].reshape(2, 2), expit(v[6 - first])
        return loglik(
            joint(
                family, data, v[0], alpha, v[5 - first], v[7 - first :], [share, 1 - share], **law
            )
        )

    params, errors = (np.delete(each, [1] * first) for each in (results.params, results.bse))
    others = np.sqrt(results.cov_re.iloc[0, 0]), logit(results.shares.iloc[0])
    vector = np.r_[params, others, own_parameters(results)]
    covariance = inverse_information(dense, vector)
    slopes = approx_fprime(vector, dense, centered=True)
    assert results.llf == pytest.approx(dense(vector), abs=0.01)
    assert slopes @ covariance @ slopes < 1e-3
    assert errors == pytest.approx(np.sqrt(np.diag(covariance))[: len(errors)], rel=0.02)
    logs = logsumexp(joint_at(results, data, **law), axis=1)
    assert results.membership.T.to_numpy() == pytest.approx(
        np.exp(logs - logsumexp(logs, 0)), abs=2e-3
    )


def test_wide_random_effects_get_the_nodes_that_they_need():
    data = study("binomial", sd=5, n_domains=150)
    results = fit(data, method="gls")
    assert results.cov_re.iloc[0, 0] > 12
    assert results.llf == pytest.approx(loglik(joint_at(results, data)), abs=0.01)


@pytest.mark.parametrize("r", [2, 4])
def test_several_random_terms_equal_a_linear_model_where_nothing_is_censored(r):
    rng, data = np.random.default_rng(5), study("poisson", n_domains=30, n_rows=12)
    data = data.assign(z=rng.standard_normal(len(data)))
    slopes = rng.standard_normal((30, 4))[data["domain"]]
    data["y"] = (slopes * np.c_[np.ones(360), 2 * data["t"], data[["x", "z"]]]).sum(1) + rng.normal(
        size=360
    )
    formula = "y ~ x + z | t" if r == 2 else "y ~ 1 | t + x + z"
    linear = fit(data, formula, method="mixture", n_subgroups=1, cov_structure="unstructured")
    censored = fit(data, formula, method="gls", limits=(-100, None), cov_structure="unstructured")
    assert censored.llf == pytest.approx(linear.llf, abs=1e-3)
    assert censored.params.to_numpy() == pytest.approx(linear.params.to_numpy(), abs=2e-3)
    assert censored.bse.to_numpy() == pytest.approx(linear.bse.to_numpy(), rel=0.01)
    assert censored.cov_re.to_numpy() == pytest.approx(linear.cov_re.to_numpy(), rel=0.01, abs=2e-3)


def test_variances_by_subgroup_equal_the_linear_mixture_where_nothing_is_censored():
    data = study("poisson", n_domains=50)
    rng, wide = np.random.default_rng(1), 1 + data["kind"].add(data["domain"]) % 2
    data["y"] = 9 * wide + wide * (rng.normal(size=50)[data["domain"]] + rng.normal(size=300))
    options = {
        "method": "mixture",
        "n_subgroups": 2,
        "re_var": "proportional",
        "resid_var": "subgroup",
    }
    linear, censored = fit(data, **options), fit(data, limits=(-100, None), **options)
    assert censored.llf == pytest.approx(linear.llf, abs=1e-3)
    assert censored.subgroup_scale.to_numpy() == pytest.approx(linear.subgroup_scale, rel=0.01)
    assert censored.bse.to_numpy() == pytest.approx(linear.bse.to_numpy(), rel=0.01)


def test_without_random_effects_it_is_statsmodels_glm_with_its_sandwich():
    data = study("poisson").assign(weeks=lambda d: 1 + d.index % 3)
    peer = smf.glm("y ~ x + t", data, family=sm.families.Poisson(), exposure=data["weeks"])
    clustered = peer.fit(
        cov_type="cluster", cov_kwds={"groups": data["domain"], "use_correction": False}
    )
    options = {"family": sm.families.Poisson(), "method": "gls"}
    results, order = (
        fit(data, "y ~ x | t | 0", exposure="weeks", **options),
        ["x", "Intercept", "t"],
    )
    assert results.llf == pytest.approx(clustered.llf)
    assert results.params.to_numpy() == pytest.approx(clustered.params[order], abs=1e-4)
    assert results.bse.to_numpy() == pytest.approx(peer.fit().bse[order], rel=1e-3)
    expected = clustered.bse[order] * np.sqrt(60 / 59)
    assert results.fit(cov_type="cluster").bse.to_numpy() == pytest.approx(expected, rel=1e-3)
    assert results.predict(data).to_numpy() == pytest.approx(clustered.fittedvalues, rel=1e-3)
    written = fit(data, "y ~ x + offset(np.log(weeks)) | t | 0", **options)
    assert written.llf == pytest.approx(results.llf)


def test_thresholds_are_those_of_statsmodels_also_beside_a_global_intercept():
    data = study("ordinal")
    peer = OrderedModel(data["y"], data[["x", "t"]], distr="logit").fit(method="newton", disp=False)
    for formula in "y ~ x | t | 0", "y ~ x | 0 + t | 0":
        results = fit(data, formula, family="ordinal", method="gls")
        cuts = peer.model.transform_threshold_params(peer.params)[1:-1]
        assert results.thresholds.to_numpy() == pytest.approx(cuts, abs=1e-3)
        assert results.predict(data, which="prob").to_numpy() == pytest.approx(
            peer.predict(), abs=1e-3
        )
        assert (results.params.filter(like="Intercept") == 0).all()
        assert f"{peer.bse.iloc[2]:.3f}" in str(results.summary())


def test_given_subgroups_are_a_term_like_any_other():
    data = study("poisson", TWO)
    given = fit(data, family="poisson", subgroups="kind")
    crossed = fit(data, "y ~ x + kind + kind:t | t | 1", family="poisson", method="gls")
    assert given.llf == pytest.approx(crossed.llf, abs=0.01)
    assert given.aic == pytest.approx(crossed.aic, abs=0.02)
    assert given.beta_se["x"] == pytest.approx(crossed.beta_se["x"], rel=1e-3)


def test_totals_are_their_rows_but_for_the_order_of_the_successes():
    rows = study("binomial", n_rows=12).assign(t=lambda d: d["t"].round())
    totals = rows.groupby(["domain", "t"])["y"].agg(y="sum", n="size").reset_index()
    each, summed = fit(rows, "y ~ 1 | t | 1"), fit(totals, "y ~ 1 | t | 1", trials="n")
    orders = stats.binom.logpmf(totals["y"], totals["n"], 0.5) + totals["n"] * np.log(2)
    assert summed.llf == pytest.approx(each.llf + orders.sum())
    assert summed.bse.to_numpy() == pytest.approx(each.bse.to_numpy())
    assert summed.predict(rows).to_numpy() == pytest.approx(each.fittedvalues.to_numpy())
    assert summed.resid.to_numpy() == pytest.approx(totals["y"] / totals["n"] - summed.fittedvalues)
