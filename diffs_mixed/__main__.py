"""`python -m diffs_mixed`: the main job on data that need no download."""

import argparse
import io
import sys

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate


def main(arguments: list[str] | None = None) -> None:
    """Fit a simulated example and print its summary."""
    argparse.ArgumentParser(
        prog="python -m diffs_mixed",
        description=(
            "Simulate 150 domains in three subgroups, which differ in their intercept and in the "
            "slope of z1. Find the subgroups, and print the summary."
        ),
        epilog="For your own data, call diffs_mixed.mixed_transfer(formula, data, groups=...).",
    ).parse_args(arguments)
    # The summary has Greek letters, which the default encoding of a pipe on Windows lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    data = simulate(n_domains=150).data
    print(mixed_transfer("y ~ x1 + x2 | z1", data, groups="domain").summary())


if __name__ == "__main__":
    main()
