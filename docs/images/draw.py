"""Draw the images that need no download: `python docs/images/draw.py`."""

from pathlib import Path

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import load_fertility, simulate


def main() -> None:
    fertility = mixed_transfer("fertility ~ 1 | decade", load_fertility(), groups="country")
    truth = simulate(n_domains=60)
    results = mixed_transfer(truth.formula, truth.data, groups="domain")
    figures = {
        "fertility-subgroups": fertility.plot_subgroups(),
        "plot-delta": results.plot_delta(),
        "plot-diagnostics": results.plot_diagnostics(),
        "plot-selection": results.plot_selection(),
    }
    axes = figures["fertility-subgroups"].axes[0]
    axes.set(xlabel="Births per woman in 1985, on the trend", ylabel="Change per decade")
    figures["fertility-subgroups"].suptitle("Each country's fertility trend, 1960 to 2011")
    for name, figure in figures.items():
        figure.savefig(Path(__file__).with_name(f"{name}.png"), dpi=90)


if __name__ == "__main__":
    main()
