"""What may be meant otherwise is told, and each remedy, followed as written, leads to a fit."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import DiffsMixedError, LimitError
from tests.reading.frames import fit, panel, read

pytestmark = pytest.mark.filterwarnings("error::diffs_mixed.exceptions.DiffsMixedWarning")
DATA = panel().assign(n=np.arange(240) % 7, a=lambda d: d["w"] > 1, b=lambda d: d["z"] > 0)
DATA["lea"], DATA["my school"] = DATA["g"] // 4, DATA["g"] % 4
ON_BOTH = pytest.mark.parametrize("held", [pd.DataFrame, lambda d: dd.from_pandas(d, 3)])


def refusal(data, formula, **options):
    with pytest.raises(DiffsMixedError) as caught:
        fit(data, formula, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("typed", "remedy", "meant"),
    [
        ("y ~ I(n^2)", "I(x ** 2)", "y ~ I(n ** 2)"),
        ("y ~ 1 | x + x**2", "I(x ** 2)", "y ~ 1 | x + I(x ** 2)"),
        ("y ~ x*x", "I(x * x)", "y ~ I(x * x)"),
        ("y - x ~ z", "I(y - x)", "I(y - x) ~ z"),
        ("y + 1 ~ z", "I(y + 1)", "I(y + 1) ~ z"),
        ("y ~ x - w", "I(x - w)", "y ~ I(x - w)"),
        ("y ~ x / w", "I(x / w)", "y ~ I(x / w)"),
        ("y ~ I(a + b)", "1 * a + 1 * b", "y ~ I(1 * a + 1 * b)"),
        ("y ~ I(n > 1 & b)", "(x > 1) & b", "y ~ I((n > 1) & b)"),
        ("y ~ x.cumsum()", "x.groupby(g).shift()", "y ~ x.groupby(g).cumsum()"),
    ],
)
def test_likely_misreadings_are_refused_with_a_spelling_that_works(typed, remedy, meant):
    assert remedy in refusal(DATA, typed)
    assert fit(DATA, meant).nobs == len(DATA)


@pytest.mark.parametrize("part", ["z + -1", "-1 + z", "z + (-1)", "z + (w - 1) - w", "1 + z + 0"])
def test_each_way_to_drop_the_intercept(part):
    assert list(fit(DATA, f"y ~ x | {part}").alpha) == ["z"]


def test_a_formula_reaches_the_limit_of_columns():
    names = [f"x{j}" for j in range(2001)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(6, 2001)), columns=names)
    data = data.assign(y=np.arange(6), g=np.arange(6) // 3)
    assert len(read(data, "y ~ " + " + ".join(names[:1999]))[0].layout.common) == 1999
    with pytest.raises(LimitError, match="2,000"):
        read(data, "y ~ " + " + ".join(names))


@pytest.mark.parametrize(
    "term", ["np.log(x)", "np.sqrt(x - x.mean())", "lag(x ** 0.5)", "kind.map({'a': 1, 'b': 2})"]
)
def test_a_term_that_is_undefined_on_complete_rows_is_refused(term):
    assert "undefined" in refusal(DATA.assign(t=DATA.index), f"y ~ {term}", time="t")


def test_a_shift_must_follow_the_times():
    data, formula = DATA.assign(t=DATA.index), "y ~ x.groupby(g).shift()"
    assert fit(data, formula, time="t").llf == pytest.approx(fit(data, "y ~ lag(x)", time="t").llf)
    assert "lag(x)" in refusal(data[::-1], formula, time="t")


@pytest.mark.parametrize(
    "terms",
    ["I(a ^ b)", "(x + w)**2", "x*w - x:w", "kind / x", "x - 1 | z", "I((n & 2) > 0)", "I(a + n)"],
)
def test_sound_formulas_get_no_warning(terms):
    assert np.isfinite(fit(DATA, f"y ~ {terms}").llf)


def test_the_suggested_lag_stays_within_domains():
    groups = ["lea", "my school"]
    term = re.search(r"as in (.*)\.$", refusal(DATA, "y ~ x.shift()", groups=groups)).group(1)
    got = fit(DATA, f"y ~ {term}", groups=groups)
    assert got.llf == pytest.approx(fit(DATA.assign(x=DATA.groupby("g")["x"].shift()), "y ~ x").llf)


@pytest.mark.parametrize(
    ("typed", "remedy", "mended"),
    [
        ("(x + w)^2", "(a + b) ** 2", "(x + w) ** 2"),
        ("x %in% kind", "a:b", "kind:x"),
        ("I(n %% 2)", "write %", "I(n % 2)"),
        ("I(!a)", "~ for !", "I(~a)"),
        ("log(w)", "np.log", "np.log(w)"),
        ("factor(n)", "C(x)", "C(n)"),
        ("as.factor(n)", "C(x)", "C(n)"),
        ("relevel(kind, 'b')", 'C(x, Treatment("b"))', 'C(kind, Treatment("b"))'),
        ("ns(x, 3)", 'cr(x, df=3, constraints="center")', 'cr(x, df=3, constraints="center")'),
        ("cbind(x, w)", "np.column_stack([a, b])", "np.column_stack([x, w])"),
        ("ifelse(a, x, 0)", "np.where", "np.where(a, x, 0)"),
        ("poly(x, 2, raw=T)", "True", "poly(x, 2, raw=True)"),
        ("cr(x, df=2)", "larger df", "cr(x, df=3, constraints='center')"),
        ("1 | cr(x, df=3)", 'add constraints="center"', '1 | cr(x, df=3, constraints="center")'),
        ("bs(x, df=4, include_intercept=True)", "remove include_intercept=True", "bs(x, df=4)"),
        ("pd.get_dummies(kind)", "C(...)", "C(kind)"),
    ],
)
def test_refused_terms(typed, remedy, mended):
    assert remedy in refusal(DATA, f"y ~ {typed}")
    assert np.isfinite(fit(DATA, f"y ~ {mended}").llf)


@ON_BOTH
@pytest.mark.parametrize(
    "right",
    [
        "x + (1 | lea/`my school`)",
        'Q("x") + (1 | lea:Q("my school"))',
        "x + (1 | g) + (1 | lea)",
        "x * z + (z | g)",
        "x + z + (1 | g) + (0 + z | g)",
        "x + offset(w) + (0 + z || g)",
        'Q("x") | g',
    ],
)
def test_the_suggested_call_runs(right, held):
    data = held(DATA)
    call = re.search(r"mixed_transfer\(.*?groups=.*?\)(?=[.;])", refusal(data, f"y ~ {right}"))
    results = eval(call.group(), {"mixed_transfer": mixed_transfer, "data": data})
    assert len(results.subgroups) == 20


@ON_BOTH
@pytest.mark.parametrize(
    "name", ["dose (mg)", "Sepal.Length", "% poor", "class", "2020 pop", "p-q"]
)
def test_awkward_names(name, held):
    data = held(DATA.rename(columns={"w": name}))
    (term,) = {
        re.search(r"Write the column .* as (Q\(.*?\"\))", refusal(data, f"y ~ {typed}")).group(1)
        for typed in (name, f"`{name}`", f"np.log({name})")
    }
    assert fit(data, f"y ~ {term}").llf == pytest.approx(fit(DATA, "y ~ w").llf)


def test_splines_on_dask():
    data, placed = dd.from_pandas(DATA, 3), "knots=[0], lower_bound=-3, upper_bound=3"
    assert "knots=, lower_bound= and upper_bound=" in refusal(data, "y ~ cr(x, df=3)")
    assert 'add constraints="center"' in refusal(data, f"y ~ cr(x, {placed})")
    formula = f'y ~ cr(x, {placed}, constraints="center")'
    assert fit(data, formula).llf == pytest.approx(fit(DATA, formula).llf)


@ON_BOTH
def test_text_that_is_numbers(held):
    data = DATA.assign(x=DATA["x"].astype(str).mask(DATA.index == 0, "n/a"))
    for formula in "y ~ x", "y ~ np.exp(x)", "x ~ y":
        assert 'pd.to_numeric(..., errors="coerce")' in refusal(held(data), formula)
    data["x"] = pd.to_numeric(data["x"], errors="coerce")
    assert fit(held(data)).llf == pytest.approx(fit(DATA[1:]).llf)


@pytest.mark.parametrize("labels", [dict(enumerate("abcdefg")), {6: "6 or more"}])
def test_value_labelled_stata_columns(labels, tmp_path):
    path = tmp_path / "data.dta"
    DATA[["y", "x", "n", "g"]].to_stata(path, value_labels={"n": labels, "g": {0: "first"}})
    labelled, plain = pd.read_stata(path), pd.read_stata(path, convert_categoricals=False)
    uses = [("y ~ np.sqrt(n)", {}), ("y ~ x", {"weights": "n"})]
    if len(labels) > 1:
        assert fit(labelled, "n ~ x").llf == pytest.approx(fit(DATA, "n ~ x", family="ordinal").llf)
    for formula, options in uses + [("n ~ x", {})] * (len(labels) == 1):
        assert "convert_categoricals=False" in refusal(labelled, formula, **options)
        assert fit(plain, formula, **options).llf == pytest.approx(
            fit(DATA, formula, **options).llf
        )
    assert fit(labelled, "y ~ C(n)").llf == pytest.approx(fit(DATA, "y ~ C(n)").llf)
    if len(labels) == 1:
        assert "each number would get its own column" in refusal(labelled, "y ~ n")
