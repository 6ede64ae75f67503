"""Offsets, polynomials, splines past their range and contrasts by position."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose

from diffs_mixed import load
from diffs_mixed.exceptions import DiffsMixedWarning, FormulaError
from diffs_mixed.rows.reading import encode_new
from tests.reading.frames import assert_same_summaries, fit, panel, read

pytestmark = pytest.mark.filterwarnings("error::diffs_mixed.exceptions.DiffsMixedWarning")
DATA = panel()
SMALL = panel(8, 2).assign(x=[1, 2, 2, 4, 7, 11, 16, 22])


def columns(encoding, frame):
    return encode_new(encoding, frame).design[:, 1:-1]


@pytest.mark.parametrize(
    "right",
    ["x + offset(np.log(w)) + offset(2 * x) | z", "x | offset(2 * x + np.log(w)) + z"],
)
def test_an_offset_moves_every_prediction(right, tmp_path):
    data = DATA.assign(w=DATA["w"].mask(DATA.index == 3))
    offset = 2 * data["x"] + np.log(data["w"])
    got, want = fit(data, f"y ~ {right}"), fit(data.assign(y=data["y"] - offset))
    assert_allclose(got.params, want.params)
    assert_allclose(got.resid, want.resid, atol=1e-9)
    assert_allclose(got.fittedvalues, want.fittedvalues + offset.dropna())
    assert_allclose(got.get_prediction().predicted_mean, got.fittedvalues)

    new = data.drop(columns="y")
    got.save(tmp_path / "fit")
    for results in got, load(tmp_path / "fit"):
        for level in "domain", "subgroup", "population":
            assert_allclose(results.predict(new, level), want.predict(new, level) + offset)
        ends = [r.get_prediction(new).conf_int(obs=True) for r in (results, want)]
        assert_allclose(ends[0], ends[1] + offset.to_numpy()[:, None], atol=1e-7)

    fresh = data[12:24].assign(g=99)
    moved = want.transfer(fresh.assign(y=fresh["y"] - offset)).predict()
    assert_allclose(got.transfer(fresh).predict(), moved + offset[12:24])

    lazy = fit(dd.from_pandas(data, 3), f"y ~ {right}")
    assert_allclose(lazy.fittedvalues.compute(), got.fittedvalues, atol=1e-6)
    assert_allclose(lazy.predict(dd.from_pandas(new, 2)).compute(), got.predict(new), atol=1e-6)


def test_the_callers_own_offset_and_poly_keep_their_meaning(tmp_path):
    offset = poly = np.square  # noqa: F841
    results = fit(DATA, "y ~ offset(x) + poly(w)")
    assert_allclose(results.beta, fit(DATA, "y ~ I(x**2) + I(w**2)").beta)
    fit(DATA, "y ~ poly(w)").save(tmp_path / "fit")
    with pytest.raises(FormulaError, match="another function named poly"):
        load(tmp_path / "fit", patsy.EvalEnvironment([{}])).predict(DATA)


@pytest.mark.parametrize("partitions", [0, 1, 4])
@pytest.mark.parametrize(("origin", "unit"), [(0, 1), (1.7e9, 3600), (0, 1e-100)])
def test_poly_is_rs(partitions, origin, unit):
    """predict(poly(x, 3), c(1, 7, 30)) in R."""
    want = [
        [-0.35322738463128, 0.34997205983484, -0.38578727590283],
        [-0.05577274494178, -0.37836255169817, 0.45835396429098],
        [1.084470040535, 2.663321553562, 8.009225242859],
    ]
    data = SMALL.assign(x=origin + unit * SMALL["x"])
    encoding, _ = read(dd.from_pandas(data, partitions) if partitions else data, "y ~ poly(x, 3)")
    new = data[:3].assign(x=origin + unit * np.array([1, 7, 30]))
    assert_allclose(columns(encoding, new), want, rtol=1e-8)


@pytest.mark.parametrize("true", ["TRUE", "True"])
def test_raw_poly(true):
    encoding, _ = read(SMALL, f"y ~ poly(x, degree=2, raw={true})")
    assert_allclose(columns(encoding, SMALL), np.c_[SMALL["x"], SMALL["x"] ** 2])


@pytest.mark.parametrize(
    "term",
    [
        "poly(x, 4)",
        "poly(center(w), 2)",
        "cr(x, knots=[0], lower_bound=-3, upper_bound=3, constraints='center')",
    ],
)
def test_terms_merge_over_partitions_and_are_saved(term, tmp_path):
    data, formula = DATA.sort_values("x", ignore_index=True), f"y ~ {term}"
    assert_same_summaries(read(dd.from_pandas(data, 7), formula)[1], read(data, formula)[1])
    results = fit(data, formula)
    results.save(tmp_path / "fit")
    assert_allclose(load(tmp_path / "fit").predict(data[:2]), results.fittedvalues[:2])


@pytest.mark.parametrize(
    ("term", "want"),
    [
        (
            "bs(x, df=5)",
            [
                [-24.15844970414, 3.295460693153, -0.08901098901099, 0, 0],
                [0, -0.005392091598988, 0.13366407119822, -1.049895575438, 1.921623595838],
            ],
        ),
        ("bs(x, df=3, degree=1)", [[-1.8, 0, 0], [0, -0.2432432432432, 1.243243243243]]),
    ],
)
def test_bs_extrapolates_as_r_does(term, want):
    """predict(splines::bs(x, ...), c(-2, 25)) in R."""
    encoding, _ = read(SMALL, f"y ~ {term}")
    with pytest.warns(DiffsMixedWarning, match="beyond its bounds, 1 and 22"):
        assert_allclose(columns(encoding, SMALL[:2].assign(x=[-2, 25])), want, atol=1e-9)


@pytest.mark.parametrize("categorical", [False, True])
@pytest.mark.parametrize(
    ("contrast", "kept"),
    [
        ("Treatment(2)", [0, 2]),
        ("Treatment(-2)", [0, 2]),
        ("Treatment", [1, 2]),
        ("Sum(2)", [0, 2]),
        ("Poly", [0, 1]),
        ("Poly([1, 2, 4, 8])", [0, 1]),
        ("[[1, 0], [5, 5], [0, 1], [2, 2]]", [0, 1]),
        ("patsy.ContrastMatrix(np.eye(4)[:, 1:], ['n', 'b', 'c'])", [1, 2]),
    ],
)
def test_contrasts_count_the_declared_levels(contrast, kept, categorical):
    levels = ["a", "none", "b", "c"]
    data = DATA.astype({"kind": pd.CategoricalDtype(levels) if categorical else object})
    term = f"C(kind, {contrast})" if categorical else f"C(kind, {contrast}, levels={levels})"
    encoding, want = read(data, f"y ~ {term}")[0], patsy.dmatrix(term, data)
    assert_allclose(columns(encoding, data), want[:, 1:][:, kept], atol=1e-12)


def test_a_reference_level_without_rows_is_refused():
    with pytest.raises(FormulaError, match=r"'none', which has no usable row. Name one of 'a'"):
        fit(DATA, "y ~ C(kind, Treatment(0), levels=['none', 'a', 'b', 'c'])")


@pytest.mark.parametrize("term", ["summed(kind)", "patsy.builtins.C(kind, Sum)", "C(C(kind, Sum))"])
def test_categories_from_any_route_to_patsy(term):
    import patsy

    def summed(values):
        return patsy.builtins.C(values, patsy.Sum)

    assert_allclose(fit(DATA, f"y ~ {term}").params, fit(DATA, "y ~ C(kind, Sum)").params)


@pytest.mark.parametrize(
    "term",
    ["rows", "matrix", "center(matrix)", "mixed", "Q(name)", "pd.get_dummies(kind).mul(1)"],
)
def test_what_patsy_takes_as_a_term(term):
    matrix = DATA[["x", "w"]].to_numpy()
    rows, name, mixed = matrix.tolist(), "w", DATA[["x"]].assign(big=DATA["w"] > 1)  # noqa: F841
    design = read(DATA, f"y ~ {term}")[1].encoded().design[:, :-1]
    assert_allclose(design, patsy.dmatrix(term.replace("mixed", "I(1 * mixed)"), DATA), atol=1e-12)
