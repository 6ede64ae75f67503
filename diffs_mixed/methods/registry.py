"""The methods by name. A new method is a file beside this one and an entry here."""

from diffs_mixed.base.arguments import one_of
from diffs_mixed.base.options import FitOptions
from diffs_mixed.engine.differences import MOST_DOMAINS_FOR_ALL_PAIRS
from diffs_mixed.methods import diffs, kmeans, known, least_squares, mixture, paper, penalties
from diffs_mixed.methods.base import Method

METHODS = {
    method.name: method
    for method in (
        Method(
            "diffs",
            diffs.find,
            takes_partition=True,
            follows_mixture=True,
            takes_membership=True,
            chooses_options=True,
        ),
        Method(
            "mixture",
            mixture.find,
            follows_mixture=True,
            maximises_likelihood=True,
            takes_membership=True,
        ),
        Method(
            "diffs-paper",
            paper.find,
            most_domains=MOST_DOMAINS_FOR_ALL_PAIRS,
            count_comes_from="nu",
            fits_domains_alone=True,
        ),
        Method("least-squares", least_squares.find, most_domains=least_squares.MOST_DOMAINS),
        Method("kmeans", kmeans.find, most_domains=kmeans.MOST_DOMAINS),
        Method("cd-fusion", penalties.cd_fusion, most_domains=penalties.MOST_DOMAINS),
        Method("metag", penalties.metag, most_domains=penalties.MOST_DOMAINS),
        Method(
            "gls",
            known.one_subgroup,
            fits_one_subgroup=True,
            follows_mixture=True,
            takes_membership=True,
        ),
    )
}


def method_for(options: FitOptions) -> Method:
    """The method that the options name, if it can honour the others."""
    method = METHODS[one_of("method", options.method, METHODS)]
    method.require_options(options)
    return method
