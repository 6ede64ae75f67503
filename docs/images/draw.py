"""Draw the images that need no download: `python docs/images/draw.py [toenail.csv pbcseq.csv]`."""

import re
import sys
from pathlib import Path

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import load_fertility, simulate


def main() -> None:
    fertility = mixed_transfer("fertility ~ 1 | decade", load_fertility(), groups="country")
    truth = simulate(n_domains=150)
    first = mixed_transfer(truth.formula, truth.data, groups="domain")
    study: dict = {}
    page = Path(__file__).parents[1] / "trajectories.md"
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)[:2]:
        exec(block.split("print(")[0], study)
    figures = {
        "first-fit": first.plot_subgroups(),
        "trajectories": study["results"].plot_trajectories(),
        "fertility-subgroups": fertility.plot_subgroups(),
    }
    if sys.argv[1:]:
        page = page.with_name("families.md")
        block = re.findall(r"```py\n(.*?)print", page.read_text("utf-8"), re.DOTALL)[0]
        exec(block.replace('"toenail.csv"', repr(sys.argv[1])), study)
        figures["toenail"] = study["results"].plot_trajectories("month")
    if sys.argv[2:]:
        page = page.with_name("cohorts.md")
        block = re.findall(r"```py\n(.*?)table =", page.read_text("utf-8"), re.DOTALL)[0]
        exec(block.replace('"pbcseq.csv"', repr(sys.argv[2])), study)
        figures["pbc-courses"] = study["results"].plot_trajectories()
        figures["pbc-survival"] = study["results"].plot_survival()
    axes = figures["fertility-subgroups"].axes[0]
    axes.set(xlabel="Births per woman in 1985, on the trend", ylabel="Change per decade")
    figures["fertility-subgroups"].suptitle("Each country's fertility trend, 1960 to 2011")
    for name, figure in figures.items():
        figure.savefig(Path(__file__).with_name(f"{name}.png"), dpi=90)


if __name__ == "__main__":
    main()
