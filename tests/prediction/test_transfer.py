import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks.transfer import errors_by_rows_shown
from diffs_mixed import MixedTransferModel, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import MisfitWarning

TRUTH = simulate(n_domains=90, n_rows=12, gap=4, seed=3)
ALL = TRUTH.data.assign(
    w=lambda d: 0.5 + np.arange(len(d)) % 3 / 2, sector=lambda d: d["domain"] % 2
)
TRAIN, NEW = ALL[ALL["domain"] < 70], ALL[ALL["domain"] >= 70]
# From one row a domain up.
SHOWN = NEW[NEW.groupby("domain").cumcount() <= NEW["domain"] % 7]


def fit(formula=TRUTH.formula, data=TRAIN, **options):
    return mixed_transfer(formula, data, groups="domain", **options)


def designs(formula, data):
    model = MixedTransferModel.from_formula(formula, data, groups="domain", weights="w")
    for domain in np.unique(data["domain"]):
        design = model.domain_design(domain)
        yield [np.asarray(p) for p in (design.y, design.X, design.Z, design.R, design.weights)]


@pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.MisfitWarning")
@pytest.mark.parametrize("random", ["", "| 0", "| 1", "| x1 + z1"])
def test_placing_agrees_with_dense_formulas(random):
    formula = f"y ~ x1 + x2 | z1 {random}"
    results = fit(formula, weights="w", subgroups=TRUTH.subgroups)
    alpha, beta, psi = (np.asarray(part) for part in (results.alpha, results.beta, results.cov_re))
    shares = results.subgroups.value_counts(normalize=True).sort_index().to_numpy()
    membership, means, residual, nearest, statistics = [], [], [], [], []
    for y, X, Z, R, w in designs(formula, SHOWN):
        covariance = R @ psi @ R.T + np.diag(results.scale / w)
        W, gaps = np.linalg.inv(covariance), y - X @ beta - alpha @ Z.T
        density = shares * stats.multivariate_normal(cov=covariance).pdf(gaps)
        membership.append(density / density.sum())
        means.append(membership[-1] @ (y - gaps + gaps @ W @ R @ psi @ R.T))
        residual.append((gaps**2 @ w).argmin() + 1)
        steps = gaps @ W @ Z @ np.linalg.pinv(Z.T @ W @ Z, rcond=1e-10)
        nearest.append((steps**2).sum(axis=1).argmin() + 1)
        step = steps[density.argmax()]
        statistics.append(step @ Z.T @ W @ Z @ step)

    placed = results.transfer(SHOWN)
    assert_allclose(placed.membership, membership, atol=1e-9)
    assert_allclose(placed.predict(), np.concatenate(means))
    assert_allclose(placed.domains["statistic"], statistics, atol=1e-8)
    assert placed.domains["df"].tolist() == placed.domains["nobs"].clip(upper=2).tolist()
    assert placed.subgroups.tolist() == (np.argmax(membership, axis=1) + 1).tolist()
    assert results.transfer(SHOWN, "residual").subgroups.tolist() == residual
    assert results.transfer(SHOWN, "nearest").subgroups.tolist() == nearest


def test_the_published_method_places_by_each_domains_separate_fit():
    results = fit(method="diffs-paper", cov_re=TRUTH.cov_re, scale=TRUTH.scale)
    own = results.domain_params[results.alpha.columns].to_numpy()
    distances = ((own[:, None] - results.alpha.to_numpy()) ** 2).sum(axis=2)
    assert results.transfer(TRAIN, "nearest").subgroups.tolist() == list(distances.argmin(1) + 1)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (TRUTH.formula, {}),
        ("y ~ x1 + x2 + sector | z1", {}),
        ("y ~ x1 + x2 | z1 | x1 + z1", {"n_subgroups": 3}),
        (TRUTH.formula, {"method": "kmeans"}),
    ],
)
def test_training_domains_get_their_fitted_probabilities(formula, options):
    results = fit(formula, **options)
    assert results.n_subgroups > 1
    pd.testing.assert_frame_equal(results.transfer(TRAIN).membership, results.membership, atol=1e-4)


def test_the_mixtures_beta_gives_the_estimates_that_it_was_fitted_to():
    # Weighting by domain leaves x1 little variation, yet all of it lies within domains.
    noisy = TRAIN["domain"] < 10
    noise = 20 * noisy * np.random.default_rng(0).standard_normal(len(TRAIN))
    level = TRAIN["sector"] + 0.1 * TRAIN["x2"]
    data = TRAIN.assign(y=TRAIN["y"] + noise, x1=TRAIN["x1"] * noisy, level=level)
    fitted = fit("y ~ x1 + level | z1", data, resid_var="domain")._fit
    evidence, rows = fitted.problem.evidence, fitted.problem.data.with_beta(fitted.mixture_beta)
    own = np.linalg.solve(rows[:, :2].transpose(2, 0, 1), rows[:, 2:].transpose(2, 0, 1))
    expected = evidence.theta - fitted.grouping.mixture.gamma @ evidence.between_design
    assert_allclose(own[..., 0].T, expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.MisfitWarning")
def test_merged_components_add_up():
    data = simulate(n_domains=400, n_subgroups=2, gap=12, skew=0.8, seed=0).data
    results = fit(data=data, require_gap=True)
    assert results._fit.grouping.mixture.count > results.n_subgroups > 1
    pd.testing.assert_frame_equal(results.transfer(data).membership, results.membership, atol=1e-4)


@pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")
@pytest.mark.parametrize("method", ["diffs", "diffs-paper", "kmeans", "cd-fusion", "metag", "gls"])
def test_every_method_predicts_better_for_seeing_a_few_rows(method):
    results, hidden = fit(data=TRAIN[TRAIN["domain"] < 30], method=method), NEW.drop(SHOWN.index)
    blind = np.mean((hidden["y"] - results.predict(hidden, "population")) ** 2)
    for rule in ("likelihood", "residual", "nearest"):
        table = results.transfer(SHOWN, rule).get_prediction(hidden).summary_frame()
        assert np.isfinite(table).all(axis=None)
        assert np.mean((hidden["y"] - table["mean"]) ** 2) < blind


def test_a_domain_is_placed_alike_alone_and_among_many():
    results = fit(resid_var="domain")
    rows = SHOWN[SHOWN["domain"] == 73]
    many = NEW.sample(30_000, replace=True, random_state=0).assign(domain=100 + np.arange(30_000))
    crowd = pd.concat([many, rows], ignore_index=True)
    alone = results.transfer(rows).get_prediction().summary_frame()
    among = results.transfer(crowd).get_prediction(rows).summary_frame()
    pd.testing.assert_frame_equal(alone, among)


def test_a_transfer_also_predicts_the_fits_own_domains_and_leaves_the_fit_alone():
    results = fit()
    before = results.predict(TRAIN)
    placed = results.transfer(pd.concat([SHOWN, TRAIN.head(1)]))
    afresh = TRAIN["domain"] == 0
    assert_allclose(placed.predict(TRAIN)[~afresh], before[~afresh])
    assert_allclose(
        placed.predict(TRAIN[afresh]), results.transfer(TRAIN[:1]).predict(TRAIN[afresh])
    )
    pd.testing.assert_series_equal(results.predict(TRAIN), before)


def test_a_hard_rule_predicts_with_its_subgroup_alone():
    results = fit()
    placed = results.transfer(SHOWN, "residual")
    alpha = results.alpha.loc[placed.subgroups[NEW["domain"]]].to_numpy()
    expected = NEW[["x1", "x2"]] @ results.beta + alpha[:, 0] + alpha[:, 1] * NEW["z1"]
    assert_allclose(placed.predict(NEW, "subgroup"), expected)


def test_a_domain_that_fits_no_subgroup_is_flagged():
    rows = SHOWN.assign(y=SHOWN["y"] + 40 * (SHOWN["domain"] == 75))
    with pytest.warns(MisfitWarning, match="1 new domain: 75"):
        table = fit().transfer(rows).domains
    assert table.index[table["fits_none"]].tolist() == [75]


def test_subgroups_help_most_when_few_rows_are_shown():
    truth = simulate(n_domains=300, n_subgroups=5, n_heterogeneous=4, n_rows=120, seed=4)
    known = truth.data["domain"] < 150
    table = errors_by_rows_shown(truth.formula, "domain", truth.data[known], truth.data[~known], 0)
    few = table.loc[[2, 3, 6]]
    assert (few["transfer"] < few["no subgroups"]).all()
    assert (few["no subgroups"] < few["own fit"]).all()
    assert_allclose(table.loc[100], truth.scale, rtol=0.15)


@pytest.mark.parametrize("shift", [30, 60, 5000])
@pytest.mark.parametrize("formula", ["y ~ x1 + x2 | z1", "y ~ x1 + x2 | z1 | 0"])
def test_a_domain_that_fits_no_subgroup_is_predicted_by_its_own_rows(formula, shift):
    data = simulate(n_domains=120, n_subgroups=2, n_rows=20, seed=4).data
    results = mixed_transfer(formula, data.query("domain < 60"), groups="domain", n_subgroups=2)
    new = data.query("domain >= 60").assign(y=lambda d: d["y"] + shift)
    shown = new.groupby("domain").cumcount() < 5
    with pytest.warns(MisfitWarning):
        prediction = results.transfer(new[shown]).get_prediction(new[~shown])
    (low, high), y = prediction.conf_int(obs=True).T, new["y"][~shown]
    assert ((low < y) & (y < high)).mean() > 0.9
    assert np.median(high - low) < 8 * results.scale**0.5
