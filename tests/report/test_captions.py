"""A table's caption holds the user's text, and it stays text."""

from diffs_mixed import mixed_transfer
from tests.longitudinal import cohort


def test_captions_are_escaped_in_every_format():
    name = "=<b>\n\\input{a}"
    data = cohort(gap=12).rename(columns={"outcome": name})
    results = mixed_transfer("y ~ x | t", data, groups="domain", n_subgroups=2)
    for summary in results.summary(title=name), results.compare_outcome(name).summary():
        table = summary.tables[0]
        for html in table.as_html(), table._repr_html_(), summary.as_html():
            assert "&lt;b&gt;" in html and "<b>" not in html
        for latex in table.as_latex_tabular(), summary.as_latex():
            assert r"\textbackslash{}input" in latex and r"\input" not in latex
        assert not any(line.startswith(("=", "\\")) for line in table.as_csv().splitlines())
        assert "<b>" in table.as_text()
