import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from diffs_mixed import MixedTransferModel, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import (
    FormulaError,
    InputError,
    InputTypeError,
    OptionError,
    UnseenDomainWarning,
)

TRUTH = simulate(n_domains=45, n_rows=12, seed=2)
DATA = TRUTH.data.assign(
    size=lambda d: np.exp(d["x2"]),
    kind=lambda d: np.array(["a", "b", "c"])[np.arange(len(d)) % 3],
    w=lambda d: 1.0 + np.arange(len(d)) % 4,
)


def fit(formula=TRUTH.formula, data=DATA, groups="domain", **options):
    return mixed_transfer(formula, data, groups=groups, **options)


@pytest.fixture(scope="module")
def results():
    return fit()


def test_the_three_levels_follow_from_the_reported_coefficients(results):
    common, z = DATA[["x1", "x2"]] @ results.beta, np.c_[np.ones(len(DATA)), DATA["z1"]]
    alpha = results.alpha.loc[results.subgroups].to_numpy()
    by_level = {
        "domain": (alpha + results.random_effects.to_numpy())[DATA["domain"]],
        "subgroup": alpha[DATA["domain"]],
        "population": results.shares.to_numpy() @ results.alpha.to_numpy(),
    }
    for level, local in by_level.items():
        expected = common + (z * local).sum(axis=1)
        assert_allclose(results.predict(DATA.drop(columns="y"), level), expected)
        assert_allclose(results.predict(level=level), expected)
        assert_allclose(results.get_prediction(level=level).predicted_mean, expected)
    assert_allclose(results.resid, DATA["y"] - results.predict(DATA), atol=1e-12)


def test_one_row_is_encoded_as_the_training_rows_were():
    results = fit("y ~ bs(x1, df=4) + np.log(size) + kind | center(z1)", method="gls")
    for row in (0, 1, 200):
        assert_allclose(results.predict(DATA.iloc[[row]]), results.fittedvalues.iloc[[row]])
    with pytest.raises(InputError, match="'d'"):
        results.predict(DATA.head(1).assign(kind="d"))


def test_a_term_that_depends_on_other_rows_is_refused():
    results = fit("y ~ I(x1 - x1.mean()) | z1", method="gls")
    with pytest.raises(FormulaError, match="center"):
        results.predict(DATA)


def test_the_index_is_kept_and_incomplete_rows_are_nan(results):
    rows = DATA.iloc[[30, 2, 100, 7]].set_axis(list("bbac"))
    rows = rows.assign(x1=rows["x1"] * [1, np.nan, 1, 1], domain=[2, 0, None, 0])
    expected = results.fittedvalues.iloc[[30, 2, 100, 7]].set_axis(rows.index)
    expected *= [1, np.nan, np.nan, 1]
    pd.testing.assert_series_equal(results.predict(rows), expected)
    table = results.get_prediction(rows).summary_frame()
    assert table.index.equals(rows.index)
    assert table.isna().sum(axis=1).tolist() == [0, 6, 6, 0]
    assert results.get_prediction(rows.iloc[:0]).summary_frame().shape == (0, 6)


def test_without_data_the_rows_used_are_predicted():
    data = DATA.assign(y=DATA["y"].mask(DATA.index % 7 == 0)).sample(frac=1, random_state=0)
    results = fit(data=data, weights="w")
    pd.testing.assert_frame_equal(
        results.get_prediction().summary_frame(),
        results.get_prediction(data.dropna()).summary_frame(),
    )


def test_unseen_domains_get_the_population_mean_and_one_warning(results):
    rows = DATA.head(4).assign(domain=[0, 700, 800, 800])
    with pytest.warns(UnseenDomainWarning, match="2 unseen domains: 700, 800") as caught:
        predicted = results.predict(rows)
    assert [warning.filename for warning in caught] == [__file__]
    assert_allclose(predicted[:1], results.fittedvalues[:1])
    assert_allclose(predicted[1:], results.predict(rows.drop(columns="domain"), "population")[1:])


def test_labels_of_two_columns_are_not_taken_for_the_fits(results):
    with pytest.warns(UnseenDomainWarning, match="look like 0, 1"):
        predicted = results.predict(DATA, groups=["domain", "kind"])
    assert_allclose(predicted, results.predict(level="population"))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pd.DataFrame.convert_dtypes])
def test_other_frames_give_the_same(convert):
    results = fit(weights="w", method="gls")
    placed, expected = results.transfer(convert(DATA)), results.get_prediction().summary_frame()
    assert_allclose(placed.get_prediction(convert(DATA)).summary_frame(), expected)


def test_dask_frames_are_predicted_lazily(results):
    read = []

    def noting(partition):
        read.append(len(partition))
        return partition

    lazy = dd.from_pandas(DATA, npartitions=3).map_partitions(noting, meta=DATA.iloc[:0])
    predicted = results.predict(lazy)
    assert not read
    pd.testing.assert_series_equal(predicted.compute(), results.fittedvalues)
    placed = results.transfer(lazy)
    pd.testing.assert_frame_equal(placed.domains, results.transfer(DATA).domains)
    assert_allclose(placed.predict().compute(), results.transfer(DATA).predict())
    for use in (lambda: results.get_prediction(lazy), placed.get_prediction):
        with pytest.raises(InputTypeError, match="in memory"):
            use()


def test_a_model_made_from_arrays_takes_a_dict_of_them(results):
    arrays = {"exog": DATA[["x1", "x2"]].to_numpy(), "exog_het": np.vander(DATA["z1"], 2, True)}
    arrays |= {"endog": DATA["y"].to_numpy(), "groups": DATA["domain"].to_numpy()}
    ours = MixedTransferModel(**arrays).fit()
    assert_allclose(ours.predict(arrays), results.fittedvalues, atol=1e-6)
    assert_allclose(ours.transfer(arrays).predict(), results.transfer(DATA).predict(), atol=1e-6)


def test_domains_given_as_an_array_are_needed_again():
    labels = DATA["domain"].to_numpy()
    results = fit(groups=labels, method="gls")
    assert_allclose(results.predict(DATA, groups=labels), results.fittedvalues)
    with pytest.raises(InputError, match="Pass groups"):
        results.predict(DATA)


@pytest.mark.parametrize("weights", ["w", DATA["w"].to_numpy()], ids=["column", "array"])
def test_a_weighted_fit_refuses_rows_without_weights_where_they_matter(weights):
    results, rows = fit(weights=weights, method="gls"), DATA.drop(columns="w")
    prediction = results.get_prediction(rows)
    np.testing.assert_allclose(prediction.conf_int(), results.get_prediction().conf_int())
    results.transfer(rows, weights=DATA["w"])
    for use in results.transfer, results.update, lambda _: prediction.conf_int(obs=True):
        with pytest.raises(InputError, match="weights=1"):
            use(rows)
    ones = (results.get_prediction(rows, weights=w).se_obs for w in (1, np.ones(len(rows))))
    np.testing.assert_array_equal(*ones)


def test_bad_arguments_are_named(results):
    with pytest.raises(OptionError, match="level 'group'"):
        results.predict(DATA, level="group")
    with pytest.raises(OptionError, match="assign 'closest'"):
        results.transfer(DATA, assign="closest")
    with pytest.raises(OptionError, match="as data"):
        results.predict(groups="domain")
    with pytest.raises(InputError, match="'y'"):
        results.transfer(DATA.drop(columns="y"))
    with pytest.raises(InputTypeError, match="alpha="):
        results.get_prediction().conf_int(0.1)
    with pytest.raises(OptionError, match="alpha"):
        results.get_prediction().conf_int(alpha=95)
