"""Any formula on any small frame gives a finite fit or one of this package's errors.

Refusing is not enough: what is sound must be fitted, and as the clean frame is.
"""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import DiffsMixedError
from tests.reading.frames import fit, panel

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)

TERMS = ["0", "x", "z", "kind", "C(w > 1)", "x:kind", "center(x)", "np.log(w)", "bs(z, df=3)", "g"]
HARMLESS = [
    lambda s: s.astype(object),
    lambda s: s.convert_dtypes(),
    lambda s: s.convert_dtypes(dtype_backend="pyarrow"),
]
SPOILERS = [
    *HARMLESS,
    lambda s: s.mask(np.arange(len(s)) % 3 == 0),
    lambda s: s.astype(str),
    lambda s: s.astype("category"),
    lambda s: s.iloc[0],
    lambda s: s.duplicated(),
    lambda s: [np.inf, *s[1:]],
    lambda s: ["n/a", *s[1:]],
    lambda s: np.arange(len(s)) * 1e9,
    lambda s: pd.date_range("2020", periods=len(s)),
    lambda s: None,
]


def is_fitted(formula, frame, **options):
    try:
        results = mixed_transfer(formula, frame, groups="g", **options)
    except DiffsMixedError as error:
        assert str(error)
        return False
    assert np.isfinite(results.params).all()
    assert np.isfinite(results.fittedvalues).all()
    return True


@seeded
@given(
    st.lists(st.lists(st.sampled_from(TERMS), max_size=2), min_size=1, max_size=3),
    st.sampled_from([1, 2, 5, 24, 60]),
    st.sampled_from([1, 2, 6, 24]),
    st.dictionaries(st.sampled_from(list(panel())), st.sampled_from(SPOILERS), max_size=2),
    st.sampled_from([None, "w"]),
)
def test_hostile_frames(parts, rows, domains, spoilers, weights):
    frame = panel(rows, domains)
    frame = frame.assign(**{name: spoil(frame[name]) for name, spoil in spoilers.items()})
    formula = "y ~ " + " | ".join(" + ".join(part) or "1" for part in parts)
    is_fitted(formula, frame, weights=weights)


@seeded
@given(
    st.lists(st.sampled_from([*TERMS, *"+-*:/|~()[]'.,1y ", "**", "Q(", "C(", "I("]), max_size=6)
)
def test_hostile_formulas(tokens):
    is_fitted("y ~ " + "".join(tokens), panel(48, 6))


@pytest.mark.parametrize("term", [term for term in TERMS if term != "0"])
def test_each_sound_term_is_fitted(term):
    assert is_fitted(f"y ~ {term}", panel(60, 6))


@settings(seeded, max_examples=40)
@given(
    st.lists(st.sampled_from(["x", "kind", "C(w > 1)", "np.log(w)", "bs(z, df=3)"]), min_size=1),
    st.dictionaries(st.sampled_from(list(panel())), st.sampled_from(HARMLESS), min_size=1),
    st.sampled_from(["y", "g", "w"]),
)
def test_harmless_changes_give_the_clean_fit(terms, changes, gappy):
    clean, formula = panel(60, 6), "y ~ " + " + ".join(terms)
    frame = clean.assign(**{gappy: clean[gappy].mask(clean.index % 7 == 0)})
    frame = frame.assign(**{name: change(frame[name]) for name, change in changes.items()})
    got, want = (fit(data, formula, weights="w") for data in (frame, clean[clean.index % 7 > 0]))
    pd.testing.assert_series_equal(got.params, want.params)
