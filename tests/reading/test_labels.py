"""Labels that print alike are one label, in a fit and between a fit and new rows."""

from functools import reduce

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from diffs_mixed.exceptions import InputError, LabelWarning
from tests.reading.frames import fit, panel

pytestmark = pytest.mark.filterwarnings("error::diffs_mixed.exceptions.DiffsMixedWarning")
NUMBERED = panel().assign(t=lambda d: d.index % 12, y=lambda d: d["y"] + d["g"] % 5)
DATA = NUMBERED.assign(
    g=lambda d: "São " + d["g"].astype(str), kind=lambda d: "ñ " + d["kind"].astype(str)
)
SPELLINGS = [
    lambda text: text.str.normalize("NFD"),
    lambda text: text.str.replace(" ", "\u00a0"),
    lambda text: "\ufeff" + text + " ",
]


def every_spelling(text):
    return reduce(lambda text, spell: spell(text), SPELLINGS, text)


@pytest.mark.parametrize("groups", ["g", ["side", "g"]])
@pytest.mark.parametrize(
    ("spell", "make"),
    [*((s, pd.DataFrame) for s in SPELLINGS), (every_spelling, lambda d: dd.from_pandas(d, 5))],
)
def test_other_spellings_give_the_clean_fit(spell, groups, make):
    clean = DATA.assign(side=NUMBERED["g"] % 2).sort_values("t", ignore_index=True)
    other = clean.assign(g=spell(clean["g"]), kind=spell(clean["kind"]))
    mixed, formula = pd.concat([other[:100], clean[100:]]), "y ~ lag(x) + kind | z"
    got, want = (fit(data, formula, groups, time="t") for data in (make(mixed), clean))
    pd.testing.assert_series_equal(got.params, want.params, atol=1e-6)
    assert got.subgroups.index.tolist() == want.subgroups.index.tolist()
    np.testing.assert_allclose(np.asarray(want.predict(make(other))), want.predict(clean))


def test_one_spelling_throughout_stays_as_the_user_has_it():
    padded = DATA.assign(g=DATA["g"] + "  ")
    results = fit(padded)
    assert padded["g"].map(results.subgroups).notna().all()
    np.testing.assert_allclose(results.predict(DATA), results.fittedvalues)


def test_a_comparison_sees_all_spellings():
    mixed = DATA.assign(kind=DATA["kind"].mask(DATA.index < 50, DATA["kind"] + " "))
    formula = "y ~ I(kind == 'ñ a')"
    results = fit(mixed, formula)
    assert results.llf == pytest.approx(fit(DATA, formula).llf)
    np.testing.assert_allclose(results.predict(mixed[:50]), results.fittedvalues[:50])
    with pytest.raises(InputError, match="fitted as numbers"):
        fit(DATA, "y ~ I(t == 1)").predict(DATA.astype({"t": str}))


def test_the_keys_of_given_subgroups_may_be_spelt_otherwise():
    results = fit(NUMBERED, subgroups={str(g): g % 2 for g in range(20)})
    assert results.subgroups.tolist() == [0, 1] * 10


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (int, str),
        (str, int),
        (str, float),
        (lambda g: pd.Timestamp(2020, 1, 1 + g), lambda g: f"2020-01-{1 + g:02}"),
    ],
)
def test_ids_of_another_type_are_matched(fitted, new):
    old, other = (NUMBERED.assign(g=NUMBERED["g"].map(kind)) for kind in (fitted, new))
    results = fit(old)
    np.testing.assert_allclose(results.predict(other), results.fittedvalues)
    updated = fit(old[:126]).update(other[126:])
    assert updated.llf == pytest.approx(results.llf)
    assert set(updated.subgroups.index) == set(results.subgroups.index)
    both = old.assign(g=old["g"].astype(object).mask(old.index % 2 == 0, other["g"].astype(object)))
    assert fit(both).llf == pytest.approx(results.llf)


def test_an_id_that_may_have_lost_its_zeros_is_refused():
    padded = NUMBERED.assign(g=NUMBERED["g"].map("{:03}".format))
    for old, new in (padded, NUMBERED), (NUMBERED, padded):
        with pytest.raises(InputError, match="the text '000' and the number 0"):
            fit(old).predict(new)
    with pytest.raises(InputError, match=r"'g' has both"):
        fit(pd.concat([padded[:6], NUMBERED[6:]]))


def test_letter_case_keeps_labels_apart():
    with pytest.warns(LabelWarning, match="letter case"):
        results = fit(DATA.assign(g=DATA["g"].mask(DATA.index < 6, "SÃO 0")))
    assert len(results.subgroups) == 21
