from statsmodels.datasets import fertility

from diffs_mixed.datasets import load_fertility


def test_has_one_complete_row_per_country_and_year():
    data = load_fertility()
    assert list(data.columns) == ["country", "code", "year", "decade", "fertility"]
    assert not data.isna().any().any()
    assert not data.duplicated(["country", "year"]).any()
    assert (data["year"].min(), data["year"].max()) == (1960, 2011)
    assert data["decade"].equals((data["year"] - 1985) / 10)
    assert data.groupby("country").size().agg(["min", "max"]).tolist() == [3, 52]


def test_keeps_the_figures_of_the_wide_table():
    wide = fertility.load_pandas().data.set_index("Country Code")
    for row in load_fertility().iloc[::97].itertuples():
        assert row.fertility == wide.loc[row.code, str(row.year)]
        assert row.country == wide.loc[row.code, "Country Name"]


def test_leaves_out_aggregates():
    countries = load_fertility()["country"]
    assert not countries.str.contains("OECD|small states|income|classification").any()
    assert countries.nunique() == 206
