import numpy as np
import patsy
import pytest

from diffs_mixed.exceptions import FormulaError
from diffs_mixed.rows.reading import encode_new
from tests.reading.frames import panel, read

ONE = "Intercept"


@pytest.mark.parametrize(
    ("formula", "common", "heterogeneous", "random"),
    [
        ("y ~ x | z", ["x"], [ONE, "z"], [ONE, "z"]),
        ("y ~ 1 | z", [], [ONE, "z"], [ONE, "z"]),
        ("y ~ x", ["x"], [ONE], [ONE]),
        ("y ~ x | 0 + z", [ONE, "x"], ["z"], ["z"]),
        ("y ~ 0 + x | 0 + z", ["x"], ["z"], ["z"]),
        ("y ~ x | z | 1", ["x"], [ONE, "z"], [ONE]),
        ("y ~ x | z | x + z", ["x"], [ONE, "z"], [ONE, "x", "z"]),
        ("y ~ x | z | 0", ["x"], [ONE, "z"], []),
        ("y ~ x | 0 + kind | 1", ["x"], ["kind[a]", "kind[b]", "kind[c]"], [ONE]),
        ("y ~ z | kind:z | 0", ["z"], [ONE, "kind[T.b]:z", "kind[T.c]:z"], []),
        ("y ~ 1 | x:z | 0 + z:x", [], [ONE, "x:z"], ["x:z"]),
        ("y ~ x | 0 + cr(z, df=3) | 0", ["x"], [f"cr(z, df=3)[{j}]" for j in range(3)], []),
        ("y ~ I((x > 0) | (kind == '|'))", ["I((x > 0) | (kind == '|'))[T.True]"], [ONE], [ONE]),
    ],
)
def test_parts(formula, common, heterogeneous, random):
    layout = read(panel(), formula)[0].layout
    parts = layout.common, layout.heterogeneous, layout.random
    assert list(map(list, parts)) == [common, heterogeneous, random]


@pytest.mark.parametrize(
    "terms",
    [
        "x * kind + C(g % 2):kind",
        "C(kind, Treatment('b')) + C(g, Poly):x",
        "C(kind, Sum, levels=['c', 'a', 'b']) + np.log(w)",
        "bs(x, df=5):kind + standardize(z, ddof=1) + center(w)",
        "bs(x, 3) + bs(z, df=4, degree=1, lower_bound=-9) + bs(w, knots=[1.5, 1], degree=2)",
        "bs(x, df=5, degree=2, include_intercept=True):z + bs(w, df=2, degree=0)",
        "cr(np.round(x), df=4, constraints='center') + cr(z, 3) + cc(w, df=1)",
        "cc(x, df=4, lower_bound=-1, upper_bound=1, constraints='center')",
        "cr(x, df=2, constraints=[[1, 2, 3, 4], [0, 1, 0, 0]])",
        "cr(z, knots=[0], constraints='center')",
        "te(cc(x, df=2), cc(z, df=2), constraints=[1, 0, 0, 1])",
        "te(cr(x, df=3), cc(z, df=3), constraints='center')",
    ],
)
def test_columns_are_patsys(terms):
    frame = panel().astype({"kind": object})
    encoding, _ = read(frame, f"y ~ {terms}")
    want = patsy.dmatrix(terms, frame)
    assert list(encoding.layout.columns[:-1]) == want.design_info.column_names
    np.testing.assert_allclose(encode_new(encoding, frame).design[:, :-1], want, atol=1e-12)


def test_names_come_from_the_data_and_then_the_caller():
    frame = panel().rename(columns={"x": "größe (m)", "kind": "C"})
    outside = frame["w"][::-1]
    _, rows = read(frame, 'y ~ Q("größe (m)") + C(C) + outside')
    np.testing.assert_array_equal(rows.domain_design(0).X["outside"], outside.sort_index()[:12])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | g", r'"y ~ x \| 1", data, groups=.g.'),
        ("y ~ x + z + (1 + z | g)", r'"y ~ x \| z", data, groups="g"'),
        ("y ~ knid", "Did you mean 'kind'"),
        ("y ~ log(w)", r"np\.log"),
        ("y ~ x + z | z", "'z' stands on both sides"),
        ("y ~ x + y", "also a term"),
        ("x | z", "needs a response"),
        ("y + x ~ z", "one column"),
        ("y ~ x |", "empty"),
        ("y ~ x | 0", "no terms"),
        ("y ~ x | z | 1 | 1", "too many bars"),
        ("y ~ (x", "Cannot read"),
        ("y ~ my column", r'Q\("my column"\)'),
        ("y ~ I(x ^ 2)", r"write \*\*"),
        ("y ~ bs(x, df=2)", "df=2 is too small"),
        ("y ~ bs(x, df=4, degree=1.5)", "degree must be an integer"),
        ("y ~ cr(x, df=0, constraints='center')", "'df'=0 must be"),
        ("y ~ cr(x, df=2)", "larger df"),
        ("y ~ poly(g, 20)", "below the 20 distinct"),
        ("y ~ poly(x * 1e200, 2)", "Change their units"),
        ("y ~ standardize(x * 1e-200)", "Change their units"),
        ("y ~ offset(kind)", "one column of numbers"),
        ("y ~ offset(x):z", "a term by itself"),
        ("y ~ x | 0 + offset(z)", "no terms"),
        ("y ~ cr(x)", "either 'df' or 'knots'"),
        ("y ~ cr(0 * x, df=4)", "distinct knots"),
        ("y ~ I(1)", "for each row"),
        ("y ~ .", "Name each column"),
    ],
)
def test_mistakes(formula, message):
    with pytest.raises(FormulaError, match=message):
        read(panel(), formula)
