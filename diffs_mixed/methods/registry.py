"""The methods by name."""

from collections.abc import Callable

from diffs_mixed.exceptions import LimitError
from diffs_mixed.methods import cd_fusion, diffs, fusion_path, kmeans, known, metag, paper
from diffs_mixed.methods.base import Grouping, Problem

METHODS: dict[str, Callable[[Problem], Grouping]] = {
    "diffs": diffs.find,
    "diffs-paper": paper.find,
    "gls": known.one_subgroup,
    "kmeans": kmeans.find,
    "cd-fusion": cd_fusion.find,
    "metag": metag.find,
}

# These fit each domain alone, so they need its cross-products whole.
NEED_WHOLE = frozenset({"diffs-paper"})

_MOST_DOMAINS = {
    "kmeans": kmeans.MOST_DOMAINS,
    "cd-fusion": fusion_path.MOST_DOMAINS,
    "metag": fusion_path.MOST_DOMAINS,
}


def require_size(method: str, n_domains: int) -> None:
    """Refuse too many domains before any work is done."""
    if method == "diffs-paper":
        paper.require_size(n_domains)
    elif n_domains > _MOST_DOMAINS.get(method, n_domains):
        raise LimitError(
            f"method={method!r} is limited to {_MOST_DOMAINS[method]:,} domains; there are "
            f"{n_domains:,}. The default method has no such limit."
        )
