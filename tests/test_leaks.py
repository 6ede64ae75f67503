"""Files and pickles hold only what the model uses, and a fit knows its functions again."""

import pickle
import types
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest

from diffs_mixed import load, mixed_transfer
from diffs_mixed.exceptions import DiffsMixedWarning, FormulaError, InputError, StorageError
from tests.longitudinal import panel

DATA = panel(rho=0.6).assign(secret=lambda d: np.sqrt(7.5 + d.index), k=lambda d: d.index % 3)
MATRIX = DATA[["v", "secret"]].to_numpy()
BY_DOMAIN = MATRIX[:30]


def fit(formula="y ~ v | x", data=DATA, names=None, **options):
    environment = patsy.EvalEnvironment([names or {}])
    return mixed_transfer(
        formula, data, groups="domain", subgroups="kind", eval_env=environment, **options
    )


def holds(content, values):
    spellings = (s for v in values for s in (np.float64(v).tobytes(), repr(v).encode()))
    return any(spelling in content for spelling in spellings)


def saved(results, folder):
    results.save(folder / "fit")
    return (folder / "fit").read_bytes()


@pytest.mark.parametrize(
    ("term", "value", "is_reusable"),
    [
        ("value[:, 0]", MATRIX, False),
        ("value['v']", DATA.to_dict("list"), False),
        ("I(v - value['v'].mean())", DATA, True),
        ("bs(v, knots=np.quantile(value[:, 0], [0.5]))", MATRIX, True),
        ("I(v * value[domain, 0])", BY_DOMAIN, True),
        ("I(v * domain.map(value['v']))", DATA[:30], True),
        ("I(v * value.c)", types.SimpleNamespace(c=2.0, data=DATA), True),
    ],
)
def test_only_the_part_of_a_variable_that_is_read_is_kept(tmp_path, term, value, is_reusable):
    results = fit(f"y ~ {term} | x", names={"value": value})
    assert not holds(saved(results, tmp_path) + pickle.dumps(results), DATA["secret"])
    if is_reusable:
        for each in load(tmp_path / "fit"), pickle.loads(pickle.dumps(results)):
            np.testing.assert_allclose(each.predict(DATA), results.fittedvalues)


def test_a_column_of_training_values_is_left_out_and_can_be_given_again(tmp_path):
    names = {"table": {"sorted": np.sort(DATA["v"])}}
    results = fit("y ~ np.searchsorted(table['sorted'], v) | x", names=names)
    with pytest.warns(DiffsMixedWarning, match="'table' was not saved"):
        content = saved(results, tmp_path)
        loaded = load(tmp_path / "fit", patsy.EvalEnvironment([names]))
        content += saved(loaded, tmp_path) + pickle.dumps(loaded)
    assert not holds(content, DATA["v"])
    np.testing.assert_allclose(loaded.predict(DATA), results.fittedvalues)


def test_a_function_does_not_smuggle_the_frame_into_a_pickle():
    frame = DATA.copy()
    results = fit("y ~ f(v) | x", names={"f": lambda v: v - frame["v"].mean()})
    assert not holds(pickle.dumps(results), DATA["secret"])


class Ranks:
    __slots__ = ("seen",)

    def memorize_chunk(self, x):
        self.seen = x.value_counts()

    def memorize_finish(self):
        pass

    def transform(self, x):
        return x.map(self.seen.rank(method="first"))


def test_a_transform_that_learned_the_rows_is_not_saved(tmp_path):
    names = {"ranks": patsy.stateful_transform(Ranks)}
    few = fit("y ~ ranks(k) | x", names=names)
    few.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit", patsy.EvalEnvironment([names]))
    np.testing.assert_allclose(loaded.predict(DATA), few.fittedvalues)
    every = fit("y ~ ranks(v) | x", names=names)
    for use in every.remove_data, lambda: every.save(tmp_path / "fit"):
        with pytest.raises(StorageError, match="each training row"):
            use()


@pytest.mark.parametrize("data", [DATA, dd.from_pandas(DATA, 3)], ids=["pandas", "dask"])
def test_pickles_hold_no_unused_column(data):
    results = fit(data=data)
    for each in results, results.model, results.transfer(data):
        assert not holds(pickle.dumps(each), DATA["secret"])
    assert not holds(pickle.dumps(results.get_prediction(DATA[:1])), DATA["y"])
    back = pickle.loads(pickle.dumps(results))
    pd.testing.assert_series_equal(back.predict(DATA), results.predict(DATA))


def test_a_pickle_refits_and_says_which_columns_it_lacks(tmp_path):
    DATA.to_parquet(tmp_path / "rows.parquet")
    for data in dd.read_parquet(tmp_path / "rows.parquet"), DATA:
        back = pickle.loads(pickle.dumps(results := fit(data=data)))
        pd.testing.assert_series_equal(back.fit(reml=False).bse, results.fit(reml=False).bse)
        np.testing.assert_allclose(np.asarray(back.resid), np.asarray(results.resid))
    with pytest.raises(StorageError, match=r"'secret'.*data="):
        back.compare_outcome("secret")


@pytest.mark.parametrize("options", [{}, {"weights": "weight", "domain_effects": True}])
def test_without_its_rows_a_forecast_takes_the_last_from_the_frame(tmp_path, options):
    old = DATA.query("year < 2010")
    results = fit(data=old, time="year", correlation="ar1", **options)
    future = DATA.query("year >= 2009").assign(y=lambda d: d["y"].where(d["year"] != 2010))
    want = results.get_prediction(future).summary_frame()
    content = saved(results, tmp_path)
    results.remove_data()
    for column in "y", "x", "v", "weight":
        assert not holds(content + pickle.dumps(results), old[column])
    for each in results, load(tmp_path / "fit"):
        pd.testing.assert_frame_equal(each.get_prediction(future).summary_frame(), want)
        np.testing.assert_allclose(each.predict(future), want["mean"])
        for lacking in future.drop(columns="y"), future[1:]:
            with pytest.raises(StorageError, match="last fitted row"):
                each.predict(lacking)


def test_a_forecast_needs_weights_only_if_it_carries_a_residual():
    results = fit(time="year", correlation="ar1", weights="weight")
    rows = DATA.drop(columns="weight")
    np.testing.assert_allclose(results.predict(rows), results.fittedvalues)
    with pytest.raises(InputError, match="weights"):
        results.predict(rows.assign(year=2012))


def test_a_file_of_version_2_still_forecasts_from_its_own_last_rows():
    folder = Path(__file__).parent / "fixtures" / "version_2"
    rows = pd.read_csv(folder / "rows.csv", dtype={"domain": str}).drop(columns="y")
    rows["size"] = rows.groupby("domain")["size"].transform("max") * 1.001
    loaded = load(folder / "panel.diffs")
    assert loaded.predict(rows).notna().all()


@pytest.mark.parametrize(
    ("term", "first", "second"),
    [
        ("f(v)", lambda v: v, lambda v: 10 * v),
        ("f(v)", lambda v: v.clip(upper=1), lambda v: v.clip(upper=1.5)),
        ("lag(f(v))", np.tanh, np.sin),
        ("center(f(v, x))", lambda v, x: v * x, lambda v, x: v * v),
        ("f(k)", lambda k: k.map({0: "a", 1: "a", 2: "b"}), lambda k: np.where(k > 0, "b", "a")),
    ],
)
def test_a_loaded_fit_refuses_a_function_that_gives_other_values(tmp_path, term, first, second):
    results = fit(f"y ~ {term} | x", names={"f": first}, time="year")
    assert not holds(saved(results, tmp_path), [*DATA["v"], *DATA["x"]])
    same, other = (
        load(tmp_path / "fit", patsy.EvalEnvironment([{"f": f}])) for f in (first, second)
    )
    pd.testing.assert_series_equal(same.predict(DATA), results.predict(DATA))
    for use in other.predict, other.transfer, other.update:
        with pytest.raises(FormulaError, match="no longer gives"):
            use(DATA)


def test_the_loaders_names_do_not_replace_the_built_in_ones(tmp_path):
    (results := fit("y ~ np.exp(scale(v)) | x")).save(tmp_path / "fit")
    loaded = load(tmp_path / "fit", patsy.EvalEnvironment([{"scale": abs, "np": None}]))
    np.testing.assert_allclose(loaded.predict(DATA), results.fittedvalues)
