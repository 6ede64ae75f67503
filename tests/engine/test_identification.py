import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import IdentificationError, IdentificationWarning, OutlierWarning
from tests.dense import said

TRUTH = simulate(n_domains=40, n_subgroups=2, n_rows=10, gap=10, seed=0)
DATA = TRUTH.data.assign(kind=TRUTH.subgroups[TRUTH.data["domain"]].to_numpy())


def fit(data=DATA, formula=TRUTH.formula, **options):
    return mixed_transfer(formula, data, groups="domain", **options)


def is_finite(results):
    str(results.summary())
    return np.isfinite([*results.params, *results.bse, *results.pvalues, results.llf]).all()


@pytest.mark.parametrize(
    ("data", "formula", "options", "message"),
    [
        (DATA.assign(y=3.0), TRUTH.formula, {}, "'y' is constant"),
        (DATA.eval("y = 1e6 + 2 * x1 - z1"), TRUTH.formula, {}, "fit it exactly"),
        (DATA.eval("y = x1 + domain * z1"), TRUTH.formula, {}, "Within each domain"),
        (DATA.groupby("domain").head(1), TRUTH.formula, {}, "one row in every domain"),
        (
            DATA.eval("x3 = 1 - x1 - x2"),
            "y ~ x1 + x2 + x3 | z1",
            {},
            "'x3'.*'Intercept', 'x1', 'x2'",
        ),
        (DATA.assign(x3=0.0), "y ~ x3 | z1", {}, "'x3' is zero"),
        (DATA.eval("x3 = 2 * x1"), "y ~ x1 | z1 | x1 + x3", {}, "random column 'x3'"),
        (DATA.eval("c = kind * 2"), "y ~ c | z1", {"subgroups": "kind"}, "global column 'c'"),
        (DATA.head(3), TRUTH.formula, {}, "collinear"),
    ],
)
def test_what_cannot_be_estimated_is_explained(data, formula, options, message):
    with pytest.raises(IdentificationError, match=message):
        fit(data, formula, **options)


@pytest.mark.parametrize(("n_domains", "options"), [(1, {}), (40, {"n_subgroups": 40})])
def test_a_subgroup_for_every_domain_is_the_fixed_effects_fit(n_domains, options):
    data = DATA[DATA["domain"] < n_domains]
    with pytest.warns(IdentificationWarning, match="its own subgroup") as caught:
        results = fit(data, **options)
    dummies = np.eye(n_domains)[data["domain"]]
    design = np.c_[data[["x1", "x2"]], dummies, dummies * data[["z1"]].to_numpy()]
    np.testing.assert_allclose(results.beta, np.linalg.lstsq(design, data["y"], rcond=None)[0][:2])
    assert is_finite(results)
    assert str(caught[0].message) in results.summary().notes


def test_two_domains_get_one_subgroup_and_a_note():
    results = fit(DATA[DATA["domain"] < 2])
    assert is_finite(results)
    assert "too few domains" in said(results)


def test_a_heterogeneous_term_may_be_constant_within_each_domain():
    results = fit(DATA.eval("c = domain % 3"), "y ~ x1 + x2 + z1 | c | z1")
    assert is_finite(results)
    assert (results.domains["df"] == 1).all()


def test_a_random_column_within_the_span_of_the_heterogeneous_ones():
    data = DATA.assign(side=np.where(DATA["z1"] > 0, "a", "b"))
    options = {"subgroups": "kind", "reml": False}
    cells, contrasts = (fit(data, f"y ~ x1 | {z} | 1", **options) for z in ("0 + side", "side"))
    assert cells.llf == pytest.approx(contrasts.llf)
    assert is_finite(fit(data, "y ~ x1 | 0 + side | 1"))


@pytest.mark.parametrize("cheap_entries", [2**23, 0])
def test_wild_rows_are_traced_to_their_domains(monkeypatch, cheap_entries):
    monkeypatch.setattr("diffs_mixed.reduce.reduction._CHEAP_ENTRIES", cheap_entries)
    data = DATA.assign(y=DATA["y"] + 300 * (DATA.index == 75))
    with pytest.warns(OutlierWarning, match=r"domains?: 7\b"):
        fit(data, "y ~ x1 * x2 + I(x1**2) | z1", robust=False)
