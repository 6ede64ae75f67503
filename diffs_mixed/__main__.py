"""`python -m diffs_mixed`: the main job on data that need no download."""

import argparse
import io
import sys

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import load_fertility

FORMULA = "fertility ~ 1 | decade"


def main(arguments: list[str] | None = None) -> None:
    """Fit the fertility example and print its summary."""
    argparse.ArgumentParser(
        prog="python -m diffs_mixed",
        description=(
            "Find subgroups of countries by the level and trend of their fertility, 1960 to 2011 "
            f"(World Bank data): fit '{FORMULA}' with groups='country' and print the summary."
        ),
        epilog="For your own data, call diffs_mixed.mixed_transfer(formula, data, groups=...).",
    ).parse_args(arguments)
    # The summary has Greek letters, which the default encoding of a pipe on Windows lacks.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    print(mixed_transfer(FORMULA, load_fertility(), groups="country").summary())


if __name__ == "__main__":
    main()
