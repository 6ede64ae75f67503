"""Values given beside the data meet the right rows."""

import numpy as np
import pandas as pd
import pytest

from diffs_mixed.exceptions import (
    DiffsMixedError,
    FormulaError,
    InputError,
)
from tests.reading.frames import fit, panel

DATA = panel().assign(s=lambda frame: frame["g"] % 2)
SHUFFLED = DATA.sample(frac=1, random_state=0)


@pytest.mark.parametrize("data", [DATA, SHUFFLED, DATA.set_index("g", drop=False)])
def test_subgroups_as_a_series_on_the_rows(data):
    assert fit(data, subgroups=data["s"]).subgroups.tolist() == [0, 1] * 10


def test_subgroups_by_index_and_by_domain():
    wide = pd.Series(np.arange(1000) % 2)
    for given in DATA["s"], wide[:20], wide[:30], wide.to_dict(), wide.rename_axis("g"):
        assert fit(SHUFFLED, subgroups=given).subgroups.tolist() == [0, 1] * 10
    for data, given in (DATA[3:], DATA["s"]), (DATA, DATA["s"][:200]), (DATA, wide):
        with pytest.raises(InputError, match="rows or the domains"):
            fit(data, subgroups=given)


def test_subgroups_with_two_group_columns():
    labels = {(g, g % 2): g % 2 for g in range(20)}
    for given in labels, pd.Series(labels), DATA["s"]:
        results = fit(DATA, groups=["g", "s"], subgroups=given)
        assert results.subgroups.tolist() == [0, 1] * 10
    assert len(results.pairwise_tests([(0, 0), (1, 1)])) == 1
    longer = {(*key, 0): label for key, label in labels.items()}
    for given in longer, pd.Series(longer), {(g,): 1 for g in range(20)}, {k: [1] for k in labels}:
        with pytest.raises(DiffsMixedError, match="subgroups"):
            results.fit(subgroups=given)
    for domains in [(0, 0, 0), (1, 1, 1)], [(0,), (1,)], [[0, 0]], 3, pd.Timestamp(0):
        with pytest.raises(DiffsMixedError, match="domains are"):
            results.pairwise_tests(domains)


@pytest.mark.parametrize("data", [SHUFFLED, DATA.assign(y=DATA["y"].mask(DATA.index == 5))])
@pytest.mark.parametrize("term", ["I(DATA.x * w)", "I(data.x * w)", "I(DATA['x'] * DATA.w)"])
def test_outside_frames_are_aligned(data, term):
    results = fit(data, f"y ~ {term} | z")
    np.testing.assert_allclose(results.params, fit(data, "y ~ I(x * w) | z").params, 1e-6)
    with pytest.raises(FormulaError, match="other rows"):
        results.predict(data)


def test_weights_as_a_frame_are_aligned():
    want = fit(SHUFFLED, weights="w").params
    np.testing.assert_allclose(fit(SHUFFLED, weights=DATA[["w"]]).params, want)


@pytest.mark.parametrize("column", ["x", "count"])
def test_lags_see_the_rows_that_are_left_out(column):
    data = DATA.assign(count=pd.array(DATA.index % 7, "Int64"))
    data.loc[5, "y"] = data.loc[50, column] = np.nan
    by_domain, shift = data.groupby("g")[column], f"{column}.groupby(g).shift"
    lags = data.assign(a=by_domain.shift(1), b=by_domain.shift(2))
    got = fit(data, f"y ~ {column} + {shift}(1) + {shift}(2) | z")
    np.testing.assert_allclose(got.params, fit(lags, f"y ~ {column} + a + b | z").params)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_large_integers_with_a_null_stay_distinct(library):
    module = pytest.importorskip(library)
    ids = [None, *(2**60 + DATA["g"][1:]).tolist()]
    columns = {name: DATA[name].tolist() for name in "yxz"} | {"g": ids}
    table = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
    for groups in "g", table["g"]:
        assert fit(table, groups=groups).subgroups.index.tolist() == sorted(set(ids[1:]))


@pytest.mark.parametrize(
    "term", ["I(x * (s - s.mean() + 1))", "I(x + np.nanmax(s))", "I(x + min(Q('s')))"]
)
def test_summaries_of_a_column_are_known_by_name(term):
    dd = pytest.importorskip("dask.dataframe")
    data = DATA.assign(s=DATA.index // 120)
    with pytest.raises(FormulaError, match="other rows"):
        fit(dd.from_pandas(data, npartitions=2), f"y ~ {term} | z")
    with pytest.raises(FormulaError, match="other rows"):
        fit(data[:120], f"y ~ {term} | z").predict(data)


@pytest.mark.parametrize(
    "term",
    [
        "np.max([x, w], axis=0)",
        "np.column_stack([x, w]).mean(1)",
        "I(x - DATA.w.mean())",
        "kind.str.count('a')",
        "bs(x, knots=np.quantile(x, [0.5]))",
    ],
)
def test_row_by_row_terms_with_such_names_still_predict(term):
    results = fit(DATA, f"y ~ {term} | z")
    np.testing.assert_allclose(results.predict(DATA[7:9]), results.fittedvalues[7:9])


def test_codes_and_dummies_are_not_remade_for_new_data():
    data = DATA.astype({"kind": "category"})
    with pytest.raises(FormulaError, match="other rows"):
        fit(data, "y ~ kind.cat.codes | z").predict(data)
    dummies = fit(data, "y ~ pd.get_dummies(kind, drop_first=True) | z")
    np.testing.assert_allclose(dummies.beta, fit(data, "y ~ kind | z").beta)
    with pytest.raises(FormulaError, match=r"C\(\)"):
        dummies.predict(data)


def test_the_lag_of_a_comparison_with_missing_text_is_missing():
    kind = DATA["kind"].astype("string").mask(DATA.index == 5)
    data = DATA.assign(kind=kind, t=DATA.index % 12)
    assert fit(data, "y ~ lag(kind == 'a') | z", time="t").nobs == 240 - 20 - 1
