"""Which column of the stacked design is which."""

from dataclasses import dataclass

INTERCEPT = "Intercept"
MOST_COLUMNS = 2000
LARGEST = 1e140  # of a value; leaves room for squares, and their sums, in a float


@dataclass(frozen=True)
class Layout:
    """Names of the stacked design's d columns, in the order [Z, E, X, y].

    E holds the random columns that are not in Z; it may repeat columns of X. Together U = [Z, E]
    are the u *local* columns, whose coefficients may differ between domains.
    """

    response: str
    heterogeneous: tuple[str, ...]  # Z
    extra: tuple[str, ...]  # E
    common: tuple[str, ...]  # X, the global columns
    random: tuple[str, ...]  # R, each a name in Z or E
    constant: str | None = INTERCEPT  # the name of the column of ones, if there is one
    membership: tuple[str, ...] = ()  # the columns of the logit for the subgroup, but its intercept
    # Under domain_effects, a typical row (d,). It is taken off all, so that none loses digits.
    origin: tuple[float, ...] | None = None

    @property
    def absorbs_intercepts(self) -> bool:
        """Whether each domain has a fixed intercept, which is none of the columns."""
        return self.origin is not None

    @property
    def local(self) -> tuple[str, ...]:
        return self.heterogeneous + self.extra

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.local, *self.common, self.response)

    @property
    def random_positions(self) -> list[int]:
        """Where each random column stands among the local ones."""
        return [self.local.index(name) for name in self.random]
