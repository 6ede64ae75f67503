import csv
import html
import io
import pickle
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.report.escapes import csv_text
from diffs_mixed.report.render import Section, Summary
from tests import dense


def widest(results):
    return max(map(len, str(results.summary()).splitlines()))


def test_the_figures_are_the_fits():
    results = dense.fit(simulate(n_domains=60, gap=8, seed=0))
    text = str(results.summary(alpha=0.1))
    printed = np.array(
        [line.split()[1:] for line in text.splitlines() if line.startswith("  z1 ")][:3]
    )
    names = [f"subgroup[{k}]:z1" for k in (1, 2, 3)]
    expected = np.c_[results.params, results.bse, results.conf_int(0.1)][
        results.params.index.get_indexer(names)
    ]
    np.testing.assert_allclose(printed[:, [0, 1, 4, 5]].astype(float), expected, rtol=6e-3)
    assert f"Subgroup 1, {(results.subgroups == 1).sum()} domains" in text


def test_forty_subgroups_stay_readable():
    truth = simulate(n_domains=800, n_subgroups=40, n_heterogeneous=4, n_rows=10, seed=0)
    results = dense.fit(truth, subgroups=truth.subgroups)
    lines = str(results.summary()).splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) < 200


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


MARKUP = '=<b>"a,b"\n&_%$x$\\'


@pytest.fixture(scope="module", params=[2, 13], ids=["in full", "a line a subgroup"])
def marked_up(request):
    """A summary with `MARKUP` in the names of the subgroups, the domains and a term."""
    truth = simulate(n_domains=120, n_subgroups=2, n_rows=10, seed=0)
    data = truth.data.assign(
        known=lambda d: [f"{MARKUP}{domain % request.param}" for domain in d["domain"]],
        kind=np.resize(["0", MARKUP], 1200),
        domain=lambda d: [f"{MARKUP}{domain}" for domain in d["domain"]],
    )
    summary = mixed_transfer("y ~ x1 | kind", data, groups="domain", subgroups="known").summary()
    summary.add_extra_txt([MARKUP])
    return summary


def csv_rows(text, **dialect):
    return list(csv.reader(io.StringIO(text), **dialect))


def test_each_table_reads_back_from_its_csv(marked_up):
    for table in marked_up.tables:
        expected = [[cell.strip() for cell in row] for row in table.data]
        for text, separator in (table.as_csv(), ","), (table.as_csv(colsep=";"), ";"):
            rows = csv_rows(text, delimiter=separator)[bool(table.title) :]
            assert [[cell.removeprefix("'") for cell in row] for row in rows] == expected
    cells = [cell for row in csv_rows(marked_up.as_csv()) for cell in row]
    assert "1,200" in cells
    assert cells[-1] == "'" + MARKUP.replace("\n", " ")
    assert not [cell for cell in cells if cell.startswith("=")]


@pytest.mark.parametrize("cell", ["=1+1", "  =A1", "\t@SUM(A1)", "+1", "-1+A1", "-x", "-1 vs -2"])
def test_a_formula_is_marked_as_text(cell):
    assert csv_rows(csv_text([[cell]])) == [["'" + cell.strip()]]


@pytest.mark.parametrize("cell", ["-1", "-0.250", "-1.200e-05", "-inf", "-", "-1.5 (0.20)", "a=b"])
def test_a_figure_is_left_as_it_is(cell):
    assert csv_text([[cell]]) == cell


def test_each_table_keeps_text_as_text_in_html(marked_up):
    for table in marked_up.tables:
        page = ElementTree.fromstring(table.as_html())
        cells = [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]
        assert cells == table.data
        assert table._repr_html_() == table.as_html()


def test_each_table_keeps_text_as_text_in_latex_and_on_its_lines(marked_up):
    escaped = r'=\textless{}b\textgreater{}"a,b" \&\_\%\$x\$\textbackslash{}'
    assert escaped in marked_up.tables[-1].as_latex_tabular()
    for table in marked_up.tables:
        lines = [line for line in table.as_latex_tabular().splitlines() if line.endswith(r"\\")]
        assert len(lines) == len(table)
        for line in lines:
            assert re.findall(r"(?<!\\)[&%$_<>|]", line) == ["&"] * (len(table[0]) - 1)
        assert len(table.as_text().splitlines()) <= len(table) + 4  # the title and three rules


def test_a_summary_pickles(marked_up):
    assert pickle.loads(pickle.dumps(marked_up)).as_csv() == marked_up.as_csv()


def test_only_reml_warns_of_its_criteria():
    results = dense.fit(simulate(n_domains=30, seed=0))
    assert "reml=False" in str(results.summary())
    assert "reml=False" not in str(results.fit(reml=False).summary())


@pytest.fixture(scope="module")
def plain():
    return dense.fit(simulate(gap=12, seed=0))


@pytest.mark.parametrize(
    ("design", "options", "note"),
    [
        ({"n_subgroups": 1, "n_domains": 600, "skew": 0.6}, {"n_subgroups": 3}, "continuous"),
        ({"n_subgroups": 1, "n_domains": 600, "skew": 0.6}, {}, "one skewed or bounded peak"),
        ({"n_subgroups": 1, "n_domains": 600, "tail_df": 3}, {"method": "gls"}, "Outlying"),
        ({"gap": 4}, {"method": "kmeans"}, "take them as right"),
        ({"gap": 7, "n_domains": 8, "n_subgroups": 2}, {"n_subgroups": 2}, "too few domains"),
        (
            {"n_domains": 2, "n_subgroups": 1},
            {"cov_structure": "unstructured", "reml": False},
            "boundary",
        ),
    ],
)
def test_remarks_appear_when_they_apply(plain, design, options, note):
    assert note not in dense.said(plain) and not plain.summary().notes
    assert note in dense.said(dense.fit(simulate(**design, seed=0), **options))


def test_dropped_rows_and_domains_are_counted():
    truth = simulate(n_domains=30, n_rows=10, seed=0)
    truth.data.loc[:11, "x1"] = np.nan
    notes = dense.said(dense.fit(truth))
    assert "Dropped: 12 rows with missing values, 1 domain with no row left." in notes


def test_a_tables_caption_stays_text():
    table = Summary([Section("<b>\n\\input", ["a"], [["1"]])], []).tables[0]
    assert "&lt;b&gt;" in table.as_html()
    assert "\n\\input" not in table.as_latex_tabular()
