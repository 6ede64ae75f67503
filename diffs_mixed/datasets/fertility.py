"""The World Bank's fertility table, which statsmodels ships."""

import pandas as pd

# Averages over countries that the table lists too; they would count those countries twice.
_AGGREGATE_CODES = (
    "CAA",  # Sub-Saharan Africa
    "LCN",  # Latin America & Caribbean
    "OED",  # OECD members
    "OSS",  # Other small states
    "PSS",  # Pacific island small states
)


def load_fertility() -> pd.DataFrame:
    """Births per woman by country and year, 1960 to 2011. Nothing is downloaded.

    Regional aggregates and years without a figure are left out, so a country or territory has
    from 3 to 52 rows.

    Returns
    -------
    DataFrame
        Columns ``country``, ``code`` (the World Bank's three letters), ``year``, ``decade``
        (``(year - 1985) / 10``) and ``fertility``, sorted by country and year.

    Notes
    -----
    Source: The World Bank, World Development Indicators, "Fertility rate, total (births per
    woman)", SP.DYN.TFRT.IN, under the World Bank's terms of use.
    ``statsmodels.datasets.fertility.SOURCE`` lists the agencies that gathered the figures.
    """
    # Imported here because statsmodels.datasets loads every one of its data modules.
    from statsmodels.datasets import fertility

    wide = fertility.load_pandas().data
    wide = wide.rename(columns={"Country Name": "country", "Country Code": "code"})
    countries = wide[~wide["code"].isin(_AGGREGATE_CODES)]
    years = [column for column in wide.columns if column.isdigit()]
    rows = countries.melt(["country", "code"], years, var_name="year", value_name="fertility")
    rows = rows.dropna(subset="fertility").astype({"year": "int64"})
    rows.insert(3, "decade", (rows["year"] - 1985) / 10)
    return rows.sort_values(["country", "year"], ignore_index=True)
