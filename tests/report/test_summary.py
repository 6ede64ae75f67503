import html
import re

import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from tests import dense


def widest(results):
    return max(map(len, str(results.summary()).splitlines()))


def test_the_figures_are_the_fits():
    results = dense.fit(simulate(n_domains=60, gap=8, seed=0))
    text = str(results.summary(alpha=0.1))
    printed = np.array(
        [line.split()[1:] for line in text.splitlines() if line.startswith("  z1")][:3]
    )
    names = [f"subgroup[{k}]:z1" for k in (1, 2, 3)]
    expected = np.c_[results.params, results.bse, results.conf_int(0.1)][
        results.params.index.get_indexer(names)
    ]
    np.testing.assert_allclose(printed[:, [0, 1, 4, 5]].astype(float), expected, rtol=6e-3)
    assert f"Subgroup 1, {(results.subgroups == 1).sum()} domains" in text
    assert "conditional on the partition" in text


def test_forty_subgroups_stay_readable():
    truth = simulate(n_domains=800, n_subgroups=40, n_heterogeneous=4, n_rows=10, seed=0)
    results = dense.fit(truth, subgroups=truth.subgroups)
    assert widest(results) <= 80
    assert len(str(results.summary()).splitlines()) < 200


def test_long_names_and_extreme_units_stay_within_eighty_columns():
    name = "a_very_long_column_name_" * 5
    data = simulate(n_domains=40, seed=0).data.eval(f"y = y * -1e-120\n{name} = z1 * 1e9")
    data["domain"] = data["domain"].map(("a long label " * 9 + "{}").format)
    assert widest(mixed_transfer(f"y ~ x1 + x2 | {name}", data, groups="domain")) <= 80


def test_users_text_stays_text():
    truth = simulate(n_domains=30, n_subgroups=2, seed=0)
    label = "<b>&_%$x$"
    summary = dense.fit(truth, subgroups=truth.subgroups.map({1: label, 2: "b"})).summary()
    assert label in summary.as_text()
    assert "<b>" not in summary.as_html()
    assert label in html.unescape(re.sub("<[^>]*>", "", summary.as_html()))
    assert r"\textless{}b\textgreater{}\&\_\%\$x\$" in summary.as_latex()


@pytest.mark.parametrize(
    ("design", "options", "note"),
    [
        ({"n_subgroups": 1, "n_domains": 600, "skew": 0.6}, {}, "No gap separates"),
        ({"n_subgroups": 1, "n_domains": 600, "tail_df": 3}, {}, "heavy tails"),
        ({"n_subgroups": 1, "n_domains": 600, "tail_df": 3}, {}, "Outlying"),
        ({"gap": 4}, {}, "uncertain"),
        ({"gap": 12}, {"method": "gls"}, "shape of chi2"),
        ({"gap": 12, "n_subgroups": 8, "n_domains": 800}, {"n_subgroups": 4}, "shape of chi2"),
        (
            {"n_domains": 2, "n_subgroups": 1},
            {"cov_structure": "unstructured", "reml": False},
            "boundary",
        ),
    ],
)
def test_notes_appear_when_they_apply(design, options, note):
    plain = dense.fit(simulate(gap=12, seed=0)).summary()
    assert note not in " ".join(plain.notes)
    assert note in " ".join(dense.fit(simulate(**design, seed=0), **options).summary().notes)


def test_dropped_rows_and_domains_are_counted():
    truth = simulate(n_domains=30, n_rows=10, seed=0)
    truth.data.loc[:11, "x1"] = np.nan
    notes = dense.fit(truth).summary().notes
    assert "Dropped: 12 rows with missing values, 1 domain with no row left." in notes
