"""Run the paper's experiments for every method, and write the tables and figures."""

import argparse
import platform
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from diffs_mixed.base.extras import import_extra
from diffs_mixed.exceptions import MissingExtraError

try:
    for module in ("sklearn", "matplotlib"):
        import_extra(module, "bench")
except MissingExtraError as error:
    raise SystemExit(str(error)) from error

from benchmarks import real_data
from benchmarks.paper import figures, protocol, real, simulated, tables

_REPEATS = {"simulation": 20, real.NOAA: 10, real.MICROARRAY: 20}
_QUICK_CASES = ("base", "M=100", "S=3", "p=q=20", "n=200")
_REAL = {
    real.NOAA: (real_data.noaa, real.noaa_trial),
    real.MICROARRAY: (real.load_microarray, real.microarray_trial),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="five simulated cases, one repeat")
    parser.add_argument("--repeats", type=int, help=f"of each case; by default {_REPEATS}")
    parser.add_argument("--only", nargs="+", choices=list(_REPEATS), default=list(_REPEATS))
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "output")
    arguments = parser.parse_args()
    if arguments.repeats is not None and arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return arguments


def plan(arguments: argparse.Namespace) -> tuple[list[Callable[[], protocol.Trial]], list[str]]:
    """The trials, each to be built when its turn comes, and a line on each experiment."""
    trials: list[Callable[[], protocol.Trial]] = []
    lines = []
    for name in dict.fromkeys(arguments.only):
        repeats = range(arguments.repeats or (1 if arguments.quick else _REPEATS[name]))
        if name in _REAL:
            load, trial = _REAL[name]
            try:
                data = load()
            except FileNotFoundError as reason:
                lines.append(f"{name}: skipped. {reason}.")
                continue
            trials += [partial(trial, data, repeat) for repeat in repeats]
        else:
            cases = _QUICK_CASES if arguments.quick else simulated.CASES
            trials += [partial(simulated.trial, case, at) for case in cases for at in repeats]
        lines.append(f"{name}: repeats = {len(repeats)}.")
    return trials, lines


def write(records: pd.DataFrame, lines: list[str], folder: Path) -> None:
    records.to_csv(folder / "paper_fits.csv", index=False)
    machine = f"Times are CPU seconds on {platform.platform()}, Python {platform.python_version()}."
    report = tables.report(records, [*lines, machine])
    (folder / "paper_tables.md").write_text(report, encoding="utf-8")
    is_real = records["case"].isin(_REAL)
    if not is_real.all():
        figures.simulation_figure(records[~is_real]).savefig(folder / "paper_simulation.png")
    if is_real.any():
        figures.real_figure(records[is_real]).savefig(folder / "paper_real.png")


def main() -> None:
    arguments = parse_arguments()
    trials, lines = plan(arguments)
    print(*lines, sep="\n", flush=True)
    if not trials:
        raise SystemExit("Nothing to run.")
    arguments.output.mkdir(parents=True, exist_ok=True)
    # Idle BLAS and OpenMP threads spin, which would count as CPU time.
    with threadpool_limits(1):
        list(protocol.run(simulated.trial("S=3", 0)))  # so that no method pays for first calls
        records = [
            record
            for build in tqdm(trials, desc="Experiments", unit="trial")
            for record in protocol.run(build())
        ]
    write(pd.DataFrame(records), lines, arguments.output)
    print(f"Wrote paper_tables.md, paper_fits.csv and the figures to {arguments.output}")


if __name__ == "__main__":
    main()
