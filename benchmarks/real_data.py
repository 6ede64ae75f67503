"""The real data sets, from the folder that DIFFS_MIXED_DATA names; see benchmarks/README.md."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from diffs_mixed.datasets import load_nclimdiv

NOAA_FORMULA = "tavg ~ season + pdsi + phdi | pcpn + zndx"
PAQUID_FORMULA = "normMMSE ~ CEP | age65 + I(age65**2)"
_VARIABLE = "DIFFS_MIXED_DATA"
_LAST_YEAR = 2020  # as in the paper


class DataMissing(FileNotFoundError):
    """The reason to skip a benchmark."""


def _folder() -> Path:
    if not os.environ.get(_VARIABLE):
        raise DataMissing(f"{_VARIABLE} is not set; benchmarks/README.md says what it needs")
    return Path(os.environ[_VARIABLE]).expanduser()


def data_file(name: str) -> Path:
    path = _folder() / name
    if not path.is_file():
        raise DataMissing(f"{path.parent} has no {name}; benchmarks/README.md says where to get it")
    return path


def noaa() -> pd.DataFrame:
    """The paper's rows, from NOAA's own files or else from nclimdiv.parquet."""
    if any(_folder().glob("climdiv-*")):
        data = load_nclimdiv(_folder())
    else:
        data = pd.read_parquet(data_file("nclimdiv.parquet"))
    data = data[data["year"] <= _LAST_YEAR].dropna(subset=["tavg", "pcpn", "pdsi", "phdi", "zndx"])
    seasons = np.array(["winter", "spring", "summer", "fall"])
    return data.assign(season=pd.Categorical(seasons[data["month"] % 12 // 3]))


def table(name: str, response: str) -> pd.DataFrame:
    """The rows of a CSV file that have the response."""
    return pd.read_csv(data_file(name)).dropna(subset=response).reset_index(drop=True)
