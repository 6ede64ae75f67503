"""Print the speed table: `python -m benchmarks.speed [case ...]`. Run it on an idle machine."""

import argparse
import warnings

from benchmarks.real_data import DataMissing
from benchmarks.speed.cases import awkward, dummies, few, given, large, noaa, published, thousand
from benchmarks.speed.families import binary, counts
from benchmarks.speed.longitudinal import panels, paquid, subjects
from benchmarks.speed.other_groups import schools

_ANY_DATA = noaa, thousand, given, large, published, awkward, few, dummies
CASES = {
    case.__name__: case for case in (*_ANY_DATA, paquid, subjects, panels, binary, counts, schools)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; all by default")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    warnings.simplefilter("ignore")  # MixedLM's, on convergence
    print("| Work | Seconds | Against | Its seconds | Ratio | |\n|---|--:|---|--:|---|---|")
    for name in names:
        try:
            for work, ours, peer, theirs, remark in CASES[name]():
                if theirs is None:
                    print(f"| {work} | {ours:.3g} | {peer} | | | skipped: not installed in R |")
                    continue
                ratio = theirs / ours
                verdict = f"{ratio:.3g}× faster" if ratio >= 1 else f"{1 / ratio:.3g}× the time"
                print(f"| {work} | {ours:.3g} | {peer} | {theirs:.3g} | {verdict} | {remark} |")
        except DataMissing as reason:
            print(f"| {name} | | | | | skipped: {reason} |")


if __name__ == "__main__":
    main()
