"""Fit the paper's NOAA model and map its subgroups: `python benchmarks/climate_map.py`.

DIFFS_MIXED_DATA names a folder that holds

- nclimdiv.parquet, the frame of `diffs_mixed.datasets.load_nclimdiv()`;
- divisions.csv, with the columns division (four digits), longitude and latitude.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from diffs_mixed import mixed_transfer

FORMULA = "tavg ~ season + pdsi + phdi | pcpn + zndx"
LAST_YEAR = 2020  # as in the paper
SEASONS = ["winter", "spring", "summer", "fall"]
IMAGE = Path(__file__).resolve().parents[1] / "docs" / "images" / "noaa-subgroups.png"


def data_file(name: str) -> Path:
    folder = os.environ.get("DIFFS_MIXED_DATA")
    if not folder:
        sys.exit("Set DIFFS_MIXED_DATA to the folder with nclimdiv.parquet and divisions.csv.")
    path = Path(folder) / name
    if not path.is_file():
        sys.exit(f"DIFFS_MIXED_DATA is {folder}, which has no {name}. See docs/plots.md.")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=IMAGE, help="the image to write")
    output = parser.parse_args().output

    centroids = pd.read_csv(data_file("divisions.csv"), dtype={"division": str})
    rows = pd.read_parquet(data_file("nclimdiv.parquet"))
    rows = rows[rows["year"] <= LAST_YEAR]
    rows = rows.assign(season=pd.Categorical.from_codes(np.array(rows["month"]) % 12 // 3, SEASONS))
    results = mixed_transfer(FORMULA, rows, groups="division")

    figure = results.plot_map(centroids)
    figure.axes[0].set_title("US climate divisions, grouped without their coordinates")
    output.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(output, dpi=100)

    places = centroids.set_index("division").loc[results.subgroups.index]
    table = results.alpha.assign(
        divisions=results.subgroups.value_counts(),
        latitude=places["latitude"].groupby(results.subgroups).mean(),
        tavg=rows["tavg"].groupby(rows["division"].map(results.subgroups).astype(int)).mean(),
    )
    print(table.round(2).to_string())
    print(f"{results.n_subgroups} subgroups, {results.n_separated} separated by gaps.")
    print(f"Wrote {output}")


if __name__ == "__main__":
    main()
