"""Fit the paper's NOAA model and map its subgroups: `python -m benchmarks.climate_map`.

DIFFS_MIXED_DATA names a folder that holds

- nclimdiv.parquet, the frame of `diffs_mixed.datasets.load_nclimdiv()`;
- divisions.csv, with the columns division (four digits), longitude and latitude.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from benchmarks.real_data import NOAA_FORMULA, DataMissing, data_file, noaa
from diffs_mixed import mixed_transfer

IMAGE = Path(__file__).resolve().parents[1] / "docs" / "images" / "noaa-subgroups.png"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=IMAGE, help="the image to write")
    output = parser.parse_args().output

    try:
        centroids = pd.read_csv(data_file("divisions.csv"), dtype={"division": str})
        rows = noaa()
    except DataMissing as reason:
        sys.exit(f"{reason}.")
    results = mixed_transfer(NOAA_FORMULA, rows, groups="division")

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
