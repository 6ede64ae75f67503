"""The methods by name."""

from collections.abc import Callable

from diffs_mixed.grouping import diffs, known, paper
from diffs_mixed.grouping.base import Grouping, Problem

METHODS: dict[str, Callable[[Problem], Grouping]] = {
    "diffs": diffs.find,
    "diffs-paper": paper.find,
    "gls": known.one_subgroup,
}

# These fit each domain alone, so they need its cross-products whole.
NEED_WHOLE = frozenset({"diffs-paper"})


def require_size(method: str, n_domains: int) -> None:
    """Refuse too many domains before any work is done."""
    if method == "diffs-paper":
        paper.require_size(n_domains)
