"""Run seeded draws, and account for those that fail."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Generic, TypeVar

import numpy as np

from diffs_mixed.base.arguments import whole_number
from diffs_mixed.base.parallel import spans
from diffs_mixed.base.processes import process_map
from diffs_mixed.exceptions import IdentificationError

Result = TypeVar("Result")
Several = Callable[[list[np.random.Generator]], Sequence[Result]]

_TOLERATED_FAILURES = 0.05  # as a share of the draws; more could hide a whole tail


class DrawFailed(Exception):
    """The model could not be fitted to a draw; the message completes "in 3 draws, ..."."""


def finite(gain: float) -> float:
    if not np.isfinite(gain):
        raise DrawFailed("the criterion was not finite")
    return gain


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
        return self.run_together(partial(_each, draw), 1, description)

    def run_together(self, draws: Several[Result], size: int, description: str) -> Iterator[Result]:
        """As `run`, for a function that makes up to `size` draws in one call."""
        groups = [range(self.n_boot)[span] for span in spans(self.n_boot, size)]
        task, unit = partial(_group, draws, self.seed, groups), "draw" if size == 1 else "batch"
        for result in chain.from_iterable(process_map(task, len(groups), description, unit)):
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


def _each(
    draw: Callable[[np.random.Generator], Result], rngs: list[np.random.Generator]
) -> list[Result]:
    return [*map(draw, rngs)]


def _group(
    draws: Several[Result], seed: int, groups: list[range], at: int
) -> Sequence[Result | _Failure]:
    # Spawned streams, so that data simulated from the same seed share no numbers with a draw.
    streams = (np.random.SeedSequence(seed, spawn_key=(number,)) for number in groups[at])
    try:
        return draws([*map(np.random.default_rng, streams)])
    except (DrawFailed, np.linalg.LinAlgError) as error:
        reason = str(error) if isinstance(error, DrawFailed) else "a matrix was singular"
    if len(groups[at]) == 1:
        return [_Failure(reason)]
    # One at a time, lest a draw take its neighbours with it.
    return [_group(draws, seed, [range(number, number + 1)], 0)[0] for number in groups[at]]
