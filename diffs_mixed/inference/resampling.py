"""Run seeded draws, and account for those that fail."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from diffs_mixed.base.arguments import whole_number
from diffs_mixed.base.processes import process_map
from diffs_mixed.exceptions import IdentificationError

Result = TypeVar("Result")

_TOLERATED_FAILURES = 0.05  # as a share of the draws; more could hide a whole tail


class DrawFailed(Exception):
    """The model could not be fitted to a draw; the message completes "in 3 draws, ..."."""


@dataclass(frozen=True)
class _Failure:
    reason: str


class Draws(Generic[Result]):
    """`n_boot` calls of a function, each with a generator of its own."""

    def __init__(self, n_boot: int, seed: int, least: int) -> None:
        self.n_boot = whole_number("n_boot", n_boot, least)
        self.seed = whole_number("seed", seed, least=0)
        self.failures: Counter[str] = Counter()
        self._least = least

    def run(
        self, draw: Callable[[np.random.Generator], Result], description: str
    ) -> Iterator[Result]:
        """Yield the results of the draws that succeed, in order."""
        for result in process_map(partial(_attempt, draw, self.seed), self.n_boot, description):
            if isinstance(result, _Failure):
                self.failures[result.reason] += 1
            else:
                yield result
        tolerated = min(max(_TOLERATED_FAILURES * self.n_boot, 1), self.n_boot - self._least)
        if self.n_failed > tolerated:
            raise IdentificationError(
                f"{self.notes[0]} The rest would understate the uncertainty. Use fewer subgroups "
                "or random terms, or leave out terms that only a few domains have."
            )

    @property
    def n_failed(self) -> int:
        return self.failures.total()

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.failures:
            return ()
        reasons = "; ".join(f"in {count}, {why}" for why, count in self.failures.most_common())
        return (f"{self.n_failed} of {self.n_boot} draws failed and were left out: {reasons}.",)


def _attempt(
    draw: Callable[[np.random.Generator], Result], seed: int, number: int
) -> Result | _Failure:
    # A spawned stream, so that data simulated from the same seed share no numbers with a draw.
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(number,)))
    try:
        return draw(rng)
    except DrawFailed as failure:
        return _Failure(str(failure))
    except np.linalg.LinAlgError:
        return _Failure("a matrix was singular")
