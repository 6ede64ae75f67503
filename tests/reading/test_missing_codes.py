"""Declared codes for "missing" are NaN, and undeclared ones are refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed import MixedTransferModel, load, mixed_transfer
from diffs_mixed.design.columns import number_column
from diffs_mixed.design.missing_codes import Spread
from diffs_mixed.exceptions import InputError, InputTypeError
from tests.longitudinal import cohort
from tests.reading.frames import fit, panel

DATA = panel().assign(t=lambda d: d.index % 12, n=lambda d: d.index % 5)
HOLES = DATA.index % 31 == 5
MAKERS = pytest.mark.parametrize("make", [pd.DataFrame, lambda d: dd.from_pandas(d, 3)])


def coded(column, code, data=DATA):
    values = data[column].astype(object) if isinstance(code, str) else data[column]
    return data.assign(**{column: values.mask(HOLES, code)})


@MAKERS
@pytest.mark.parametrize("term", ["x", "center(x)", "np.exp(x / 500)", "I(x > 0)", "diff(x)"])
def test_an_undeclared_code_is_refused_and_both_remedies_work(term, make):
    data, formula = make(coded("x", 999)), f"y ~ {term}"
    with pytest.raises(InputError, match=r"'x' holds 999.*na_values=\{'x': \[999\]\}"):
        fit(data, formula, time="t")
    want = fit(coded("x", np.nan), formula, time="t").llf
    assert fit(data, formula, time="t", na_values={"x": [999]}).llf == pytest.approx(want)
    assert fit(data, formula, time="t", na_values={"x": []}).llf != pytest.approx(want)


@pytest.mark.parametrize(
    ("data", "column", "codes"),
    [
        (coded("y", -99), "y", -99),
        (coded("n", -9), "n", ["-9"]),
        (coded("w", -1), "w", [-1]),
        (coded("kind", "-99"), "kind", [-99]),
        (coded("x", "."), "x", [".", "n/a"]),
        (coded("x", -99.99).astype({"x": "float32"}), "x", [-99.99]),
        (coded("g", 99), "g", {"g": 99}),
    ],
)
def test_declared_codes_are_missing_in_the_fit_and_in_new_rows(data, column, codes, tmp_path):
    formula, clean = "y ~ x + C(n) + kind", coded(column, np.nan)
    got, want = fit(data, formula, weights="w", na_values=codes), fit(clean, formula, weights="w")
    assert (got.nobs, got.llf) == pytest.approx((want.nobs, want.llf))
    got.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    np.testing.assert_allclose(loaded.predict(data), want.predict(clean), atol=1e-5)
    assert loaded.transfer(data).nobs == want.nobs


def test_a_list_leaves_the_ids_and_the_callers_frame_alone():
    data = coded("x", 7)
    before = data.copy()
    assert len(fit(data, na_values=[7]).subgroups) == 20
    pd.testing.assert_frame_equal(data, before)
    with pytest.raises(InputTypeError, match="na_values"):
        fit(data, na_values=[[7]])


def test_one_new_row_is_judged_by_the_fitted_ones(tmp_path):
    fit(DATA).save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    for use, column in (loaded.predict, "x"), (loaded.transfer, "y"), (loaded.update, "y"):
        with pytest.raises(InputError, match=f"'{column}' holds -99"):
            use(DATA[:1].assign(**{column: -99}))


@pytest.mark.parametrize("formula", ["y ~ C(n)", "y ~ n + I(n == 99)", "y ~ n.replace(99, np.nan)"])
def test_a_formula_may_deal_with_a_code_itself(formula):
    assert fit(coded("n", 99), formula).converged


def test_arrays():
    arrays = DATA["y"], coded("x", -999)["x"], np.ones(240), DATA["g"]
    with pytest.raises(InputError, match="'x' holds -999"):
        MixedTransferModel(*arrays)
    assert MixedTransferModel(*arrays, na_values=[-999]).fit().nobs == (~HOLES).sum()


def test_robust_must_mend_all_codes_in_the_response():
    assert len(fit(coded("y", -99), robust=True).outliers) == HOLES.sum()
    with pytest.raises(InputError, match=r"-99.*could not set all"):
        fit(DATA.assign(y=DATA["y"].mask(DATA["t"] > 5, -99)), robust=True)


def test_later_outcomes_and_membership_terms():
    data = cohort().assign(outcome=lambda d: d["outcome"].mask(d["domain"] < 4, 999))
    blank, options = data.replace(999, np.nan), {"groups": "domain", "n_subgroups": 2}
    plain = mixed_transfer("y ~ x | t", data, **options)
    declared = mixed_transfer("y ~ x | t", data, na_values=[999], **options)
    for ask in (
        lambda results, rows: results.compare_outcome("outcome", rows).means,
        lambda results, rows: results.fit_membership("outcome", rows).params,
    ):
        for rows in None, data:
            np.testing.assert_allclose(ask(declared, rows), ask(plain, blank))
            with pytest.raises(InputError, match="'outcome' holds 999"):
                ask(plain, rows)
    got = plain.compare_outcome("outcome", na_values=[999]).means
    np.testing.assert_allclose(got, declared.compare_outcome("outcome").means)
    with pytest.raises(InputError, match="'outcome' holds 999"):
        mixed_transfer("y ~ x | t", data, membership="outcome", **options)


def test_a_membership_term_may_be_given_at_the_first_visit_only():
    data, options = cohort(), {"groups": "domain", "membership": "w", "n_subgroups": 2}
    first = data.assign(w=data["w"].where(data["wave"] == 0))
    got, want = (mixed_transfer("y ~ x | t", rows, **options) for rows in (first, data))
    pd.testing.assert_frame_equal(got.membership_params, want.membership_params)
    np.testing.assert_allclose(got.predict(first), want.fittedvalues)
    scattered = dd.from_pandas(first.sort_values("wave", ignore_index=True), 3)
    with pytest.raises(InputError, match="'w' is missing in some rows"):
        mixed_transfer("y ~ x | t", scattered, **options)


@pytest.mark.parametrize("size", [200, 20_000])
@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize(
    ("low", "high", "codes"),
    [
        (18, 90, [-99, 999]),
        (1, 6, [98, 99]),
        (0, 2, [9999]),
        (1990, 2020, [-99]),
        (0, 100_000, [-999]),
        (0, 9, [-88888, 9999998]),
    ],
)
def test_which_values_are_codes(low, high, codes, share, size):
    rng = np.random.default_rng(0)
    values, count = rng.integers(low, high, size), int(share * size) + 2
    values[rng.choice(size, count, replace=False)] = np.resize(codes, count)
    assert Spread.of(number_column(values)).codes() == codes


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(3, 1.5, n).round(),
        lambda rng, n: rng.zipf(2.2, n),
        lambda rng, n: rng.negative_binomial(0.2, 0.02, n),
        lambda rng, n: (10 * rng.standard_t(3, n)).round(),
        lambda rng, n: rng.integers(0, 100, n),
        lambda rng, n: 999 * (np.arange(n) == 7),
    ],
)
def test_a_long_tail_that_ends_on_a_code_is_not_refused(draw):
    rng = np.random.default_rng(0)
    spreads = [Spread.of(number_column(draw(rng, 300))) for _ in range(1000)]
    assert any(spread.suspects for spread in spreads)
    assert not any(spread.codes() for spread in spreads)
