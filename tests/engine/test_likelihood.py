"""The mixture's likelihood and standard errors, against one dense matrix a domain."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, logsumexp
from statsmodels.tools.numdiff import approx_fprime

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import (
    ConvergenceWarning,
    IdentificationError,
    IdentificationWarning,
    InputError,
    LimitError,
    OptionError,
)
from diffs_mixed.search import starts
from tests.dense import inverse_information, said
from tests.longitudinal import cohort

DATA = cohort(size=70, gap=5, spreads=(1, 1.6), noises=(0.5, 0.8))


def fit(formula="y ~ x | t", data=DATA, **options):
    options = {"method": "mixture", "n_subgroups": 2} | options
    return mixed_transfer(formula, data, groups="domain", **options)


class Dense:
    """The likelihood in β, α, the log odds, lower roots of Ψ, their multiple and each log σ."""

    def __init__(self, results, re_var="common", resid_var="common", **options):
        designs = [results.model.domain_design(domain) for domain in results.subgroups.index]
        self.present = np.arange(7) < np.array([[len(design.y)] for design in designs])

        def padded(name):
            rows = np.concatenate([np.asarray(getattr(design, name)) for design in designs])
            whole = np.zeros((*self.present.shape, *rows.shape[1:]))
            whole[self.present] = rows
            return whole

        self.y, self.X, self.Z, self.R, self.w = map(padded, ("y", "X", "Z", "R", "weights"))
        terms = DATA.groupby("domain").first().assign(Intercept=1.0)
        self.terms, r = terms[results.membership_params.columns].to_numpy(), self.R.shape[-1]
        diagonal = options.get("cov_structure") == "diagonal"
        self.free = np.diag_indices(r) if diagonal else np.tril_indices(r)
        psi = results.subgroup_cov_re.to_numpy().reshape(2, r, r)
        roots = [np.linalg.cholesky(each)[self.free] for each in psi]
        parts = [
            results.beta,
            results.alpha.to_numpy().ravel(),
            results.membership_params.iloc[0],
            np.concatenate(roots[: 1 + (re_var == "subgroup")]),
            [roots[1][0] / roots[0][0]] if re_var == "proportional" else [],
            np.log(results.subgroup_scale)[: 1 + (resid_var == "subgroup")] / 2,
        ]
        self.estimate, self.cuts = np.concatenate(parts), np.cumsum([*map(len, parts[:-1])])

    def joint(self, vector):
        beta, alpha, odds, roots, multiple, log_sd = np.split(vector, self.cuts)
        joint = log_softmax([np.zeros(len(self.y)), self.terms @ odds], axis=0)
        for k in range(2):
            root, size = np.zeros((self.R.shape[-1],) * 2), len(self.free[0])
            root[self.free] = roots[-size:] * multiple.prod() if k else roots[:size]
            noise = np.where(
                self.present, np.exp(2 * log_sd[-k]) / self.w.clip(1e-9), 1 / 2 / np.pi
            )
            V = self.R @ root @ root.T @ self.R.swapaxes(1, 2) + noise[..., None] * np.eye(7)
            e = self.y - self.X @ beta - self.Z @ alpha.reshape(2, -1)[k]
            squares = (e * np.linalg.solve(V, e[..., None])[..., 0]).sum(axis=1)
            joint[k] -= (np.linalg.slogdet(2 * np.pi * V)[1] + squares) / 2
        return joint

    def by_domain(self, vector):
        return logsumexp(self.joint(vector), axis=0)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x | t", {}),
        ("y ~ x | t", {"membership": "w", "weights": "weight"}),
        ("y ~ x | t", {"re_var": "proportional"}),
        ("y ~ x | t", {"resid_var": "subgroup", "cov_structure": "diagonal"}),
        ("y ~ x | t | 1", {"re_var": "subgroup", "resid_var": "subgroup"}),
        ("y ~ x + w | t | 0", {}),
        ("y ~ x + t | 1 | t", {}),
        ("y ~ x | t", {"membership": "w", "cov_type": "cluster"}),
    ],
)
def test_it_is_the_maximum_of_the_dense_likelihood_with_its_information(formula, options):
    results = fit(formula, **options)
    dense = Dense(results, **options)
    assert results.converged
    assert results.llf == pytest.approx(dense.by_domain(dense.estimate).sum(), abs=1e-7)
    posterior = np.exp(log_softmax(dense.joint(dense.estimate), axis=0))
    np.testing.assert_allclose(results.membership, posterior.T, atol=1e-8)
    assert results.bic == pytest.approx(-2 * results.llf + len(dense.estimate) * np.log(70))

    scores = approx_fprime(dense.estimate, dense.by_domain, centered=True)
    covariance = inverse_information(lambda v: dense.by_domain(v).sum(), dense.estimate)
    assert scores.sum(axis=0) @ covariance @ scores.sum(axis=0) < 1e-5
    if options.get("cov_type"):
        covariance = covariance @ scores.T @ scores @ covariance * 70 / 69
    size, errors = len(results.params), np.sqrt(np.diag(covariance))
    scaled = (results.cov_params() - covariance[:size, :size]) / np.outer(*[errors[:size]] * 2)
    assert scaled.abs().max(axis=None) < 2e-3
    np.testing.assert_allclose(results.membership_bse.iloc[0], errors[size : dense.cuts[2]], 2e-3)


@pytest.mark.parametrize("known", [False, True])
def test_the_population_mean_has_the_error_of_the_delta_method(known):
    results = fit(membership="w")
    dense, row = Dense(results), pd.DataFrame({"x": [0.5], "t": 2.0, "w": 1.5})

    def mean(vector):
        beta, alpha, odds = np.split(vector, dense.cuts)[:3]
        second = np.mean(1 / (1 + np.exp(-np.dot([1, 1.5] if known else dense.terms, odds))))
        return 0.5 * beta[0] + [1 - second, second] @ alpha.reshape(2, 2) @ [1, 2]

    covariance = inverse_information(lambda v: dense.by_domain(v).sum(), dense.estimate)
    slope = approx_fprime(dense.estimate, mean, centered=True).ravel()
    got = results.get_prediction(row if known else row.drop(columns="w"), "population")
    assert got.predicted_mean[0] == pytest.approx(mean(dense.estimate))
    assert got.se_mean[0] == pytest.approx(np.sqrt(slope @ covariance @ slope), rel=2e-3)


def test_one_subgroup_is_the_mixed_model_by_maximum_likelihood():
    mixture, plain = fit(n_subgroups=1), fit(method="gls", n_subgroups=1, reml=False)
    assert mixture.llf == pytest.approx(plain.llf, abs=1e-6)
    np.testing.assert_allclose(mixture.params, plain.params, atol=1e-4)
    assert mixture.entropy == 1


def test_given_variances_are_held_and_not_counted():
    results = fit(cov_re=0.8, scale=0.5)
    np.testing.assert_allclose(results.cov_re, 0.8 * np.eye(2), atol=1e-12)
    assert results.scale == pytest.approx(0.5)
    assert results.aic == pytest.approx(-2 * results.llf + 2 * 6)


def test_the_other_starts_find_maxima_that_the_search_misses(monkeypatch):
    def gain(data):
        with monkeypatch.context() as patch:
            patch.setattr(starts, "_other_starts", lambda *_, **__: [])
            one = fit(data=data, n_subgroups=3).llf
        many = fit(data=data, n_subgroups=3).llf
        assert many > one - 1e-3
        return many - one

    assert any(gain(cohort(seed, gap=2)) > 0.1 for seed in range(6))


@pytest.mark.parametrize(("count", "n_seeds"), [(2, 3), (4, 1)])
def test_the_selection_lists_distinct_maxima_and_the_best_was_reached_again(count, n_seeds):
    data = cohort(size=200, gap=3)
    fits = [fit(data=data, n_subgroups=count, seed=seed) for seed in range(n_seeds)]
    assert np.ptp([results.llf for results in fits]) < 0.01
    for table in (results.selection for results in fits):
        assert table["chosen"][0] and table["n_starts"][0] > 1
        assert (np.diff(np.sort(table["criterion"])) > 0.01).all()


def test_without_a_count_it_takes_the_defaults_and_says_so():
    data = cohort(gap=9)
    results = fit(data=data, n_subgroups=None)
    assert results.n_subgroups == 2
    assert "default method's" in said(results)
    assert "P>|z|" in str(results.summary())


def test_a_subgroup_of_exact_fits_does_not_pass_for_a_maximum():
    data = cohort(gap=0, size=60)
    data.loc[data["domain"] < 20, "y"] = 9.0
    with pytest.warns(ConvergenceWarning, match="No start reached"):
        assert not fit("y ~ 1 | t", data, resid_var="subgroup", re_var="proportional").converged


def test_the_bootstrap_agrees_with_the_information():
    results = fit(data=cohort(size=200))
    np.testing.assert_allclose(results.bootstrap(60).bse, results.bse, rtol=0.3)


def test_membership_terms_give_the_subgroups_their_credit():
    """A binary covariate nearly tells the subgroup, and has no effect of its own."""
    data = cohort(size=400, gap=8, odds=0)
    flips = np.random.default_rng(0).random(400) < 0.07
    data["b"] = (data["kind"] + flips[data["domain"]]) % 2
    data["y"] = data["x"] + 6 * data["kind"] + data["w"] + np.cos(37.0 * data.index)
    assert fit("y ~ x + b | 1", data, method="diffs", membership="1").beta["b"] > 4
    results = fit("y ~ x + b | 1", data, method="diffs", n_subgroups=None, membership="b")
    assert results.n_subgroups == 2
    assert abs(results.beta["b"]) < 0.8


@pytest.mark.parametrize("method", ["diffs", "mixture"])
def test_new_domains_are_placed_by_their_rows_and_their_terms(method):
    results = fit(method=method, membership="w")
    placed = results.transfer(DATA.assign(domain=DATA["domain"] + 100))
    np.testing.assert_allclose(placed.membership, results.membership, atol=1e-4)
    assert (results.membership.idxmax(axis=1) == results.subgroups).all()
    unseen = results.predict(DATA, "population")
    second = 1 / (
        1 + np.exp(-np.c_[np.ones(len(DATA)), DATA["w"]] @ results.membership_params.loc[2])
    )
    curves = [results.predict(DATA[["x", "t"]], subgroup=k) for k in (1, 2)]
    np.testing.assert_allclose(unseen, (1 - second) * curves[0] + second * curves[1])
    np.testing.assert_allclose(results.predict(level="population"), unseen)
    np.testing.assert_allclose(results.predict(DATA.drop(columns="w")), results.fittedvalues)


def test_a_term_that_separates_the_subgroups_is_named():
    with pytest.warns(IdentificationWarning, match="'kind'.*separates"):
        fit(data=cohort(gap=12), membership="w + kind")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"membership": "x"}, InputError, "'x' must have one value in each domain"),
        ({"membership": "w + I(2 * w)"}, IdentificationError, "collinear"),
        ({"membership": "0 + w"}, InputError, "drop the intercept"),
        ({"membership": "w", "method": "kmeans"}, OptionError, "fit_membership"),
        ({"subgroups": "kind", "n_subgroups": None}, OptionError, "nothing to find"),
        ({"n_subgroups": 70}, IdentificationError, "fewer"),
    ],
)
def test_refusals(options, error, words):
    with pytest.raises(error, match=words):
        fit(**options)


def test_too_many_parameters_are_refused(monkeypatch):
    monkeypatch.setattr("diffs_mixed.engine.maximise.MOST_PARAMETERS", 9)
    with pytest.raises(LimitError, match="has 10"):
        fit()
