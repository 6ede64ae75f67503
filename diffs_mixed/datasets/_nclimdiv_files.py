"""NOAA's divisional text files, one an element, read into one tidy frame."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from diffs_mixed.exceptions import InputError


@dataclass(frozen=True)
class Element:
    """One measured quantity, as NOAA files it."""

    column: str
    file_tag: str
    code: str
    missing: float  # differs by element: -9.99 is a real temperature and a real index

    def file_name(self, edition: str) -> str:
        return f"climdiv-{self.file_tag}-v1.0.0-{edition}"


ELEMENTS = (
    Element("tavg", "tmpcdv", "02", -99.90),
    Element("pcpn", "pcpndv", "01", -9.99),
    Element("pdsi", "pdsidv", "05", -99.99),
    Element("phdi", "phdidv", "06", -99.99),
    Element("zndx", "zndxdv", "07", -99.99),
)

# NOAA numbers the contiguous states from 01 in this order; these are not FIPS codes.
_STATES = (
    "Alabama", "Arizona", "Arkansas", "California", "Colorado", "Connecticut", "Delaware",
    "Florida", "Georgia", "Idaho", "Illinois", "Indiana", "Iowa", "Kansas", "Kentucky",
    "Louisiana", "Maine", "Maryland", "Massachusetts", "Michigan", "Minnesota", "Mississippi",
    "Missouri", "Montana", "Nebraska", "Nevada", "New Hampshire", "New Jersey", "New Mexico",
    "New York", "North Carolina", "North Dakota", "Ohio", "Oklahoma", "Oregon", "Pennsylvania",
    "Rhode Island", "South Carolina", "South Dakota", "Tennessee", "Texas", "Utah", "Vermont",
    "Virginia", "Washington", "West Virginia", "Wisconsin", "Wyoming",
)  # fmt: skip
_STATE_BY_CODE = {f"{number:02}": state for number, state in enumerate(_STATES, 1)}
_SEASONS = np.array(["winter", "spring", "summer", "fall"])

# Both decimals are required so that a line cut within its last value does not pass.
_RECORD = re.compile(r"(\d{4})(\d{2})(\d{4})((?:\s+-?\d*\.\d\d){12})", re.ASCII)


def read_files(paths: Mapping[Element, Path]) -> pd.DataFrame:
    """A row for each month and division of the contiguous states."""
    tables = {element: _read_element(path, element) for element, path in paths.items()}
    divisions = {element: set(table.index.unique("division")) for element, table in tables.items()}
    all_divisions = set().union(*divisions.values())
    for element, present in divisions.items():
        if absent := all_divisions - present:
            raise InputError(
                f"{paths[element].name} lacks division {min(absent)}, which the other files have. "
                "It may be cut off: download it again."
            )

    # Files of different editions end in different years, so keep every year of any.
    keys = pd.concat(tables, axis=1).index.sort_values()
    rows = keys.to_frame(index=False)
    rows.insert(1, "state", rows["division"].str[:2].map(_STATE_BY_CODE))
    rows = rows.loc[rows.index.repeat(12)].reset_index(drop=True).astype({"year": "int16"})
    rows["month"] = np.tile(np.arange(1, 13, dtype="int8"), len(keys))
    for element, table in tables.items():
        rows[element.column] = table.reindex(keys).to_numpy().ravel()
    rows["season"] = _SEASONS[rows["month"].to_numpy() % 12 // 3]
    return rows


def _read_element(path: Path, element: Element) -> pd.DataFrame:
    """One file as a table of (division, year) by month."""
    keys, months = [], []
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line:
            continue
        record = _RECORD.fullmatch(line)
        if record is None:
            raise InputError(
                f"Line {number} of {path.name} is not a ten-digit key and twelve monthly values: "
                f"{line[:100]!r}. The file is cut off or was changed: use it as NOAA serves it."
            )
        division, code, year, values = record.groups()
        if code != element.code:
            raise InputError(
                f"Line {number} of {path.name} holds element {code}, but {element.column} is "
                f"element {element.code}. Give each file the name that NOAA gave it."
            )
        if division[:2] in _STATE_BY_CODE:
            keys.append((division, int(year)))
            months.append(values)
    if not keys:
        raise InputError(f"{path.name} has no rows for the contiguous states. Download it again.")
    index = pd.MultiIndex.from_tuples(keys, names=["division", "year"])
    _check_years(index, path)
    table = pd.DataFrame(np.loadtxt(months, ndmin=2), index=index)
    return table.mask(table <= element.missing)


def _check_years(index: pd.MultiIndex, path: Path) -> None:
    """Every division has every year once, unless lines were lost or repeated."""
    if index.has_duplicates:
        division, year = index[index.duplicated()][0]
        raise InputError(
            f"{path.name} lists division {division} twice for {year}. Download it again."
        )
    absent = pd.MultiIndex.from_product(index.levels).difference(index)
    if len(absent):
        division, year = absent[0]
        raise InputError(
            f"{path.name} lacks {year} for division {division}. "
            "It may be cut off: download it again."
        )
