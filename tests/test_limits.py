"""What the options already put past a limit is refused before any search."""

import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import LimitError
from diffs_mixed.methods.base import Problem


@pytest.mark.parametrize(
    ("columns", "options", "words"),
    [
        (51, {"method": "mixture"}, "50 random columns"),
        (12, {"method": "mixture", "n_subgroups": 20, "re_var": "subgroup"}, "1,500 parameters"),
        (41, {"n_subgroups": 2, "re_var": "subgroup"}, "40 random columns"),
        (41, {"n_subgroups": 2, "resid_var": "subgroup", "method": "kmeans"}, "40 random columns"),
    ],
)
def test_a_limit_is_met_before_the_search(columns, options, words, monkeypatch):
    monkeypatch.setattr(Problem, "evidence", property(lambda _: pytest.fail("a search began")))
    data = simulate(n_domains=90, n_rows=60).data.assign(k=lambda d: d.index % columns)
    with pytest.raises(LimitError, match=words):
        mixed_transfer("y ~ 1 | C(k)", data, groups="domain", **options)
