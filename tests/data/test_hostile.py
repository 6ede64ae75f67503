"""Any formula on any small frame gives a finite fit or one of this package's errors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import DiffsMixedError
from tests.data.frames import panel

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)

TERMS = ["0", "x", "z", "kind", "C(w > 1)", "x:kind", "center(x)", "np.log(w)", "bs(z, df=3)", "g"]
SPOILERS = [
    lambda s: s.mask(np.arange(len(s)) % 3 == 0),
    lambda s: s.astype(object),
    lambda s: s.astype(str),
    lambda s: s.astype("category"),
    lambda s: s.convert_dtypes(),
    lambda s: s.convert_dtypes(dtype_backend="pyarrow"),
    lambda s: s.iloc[0],
    lambda s: s.duplicated(),
    lambda s: [np.inf, *s[1:]],
    lambda s: ["n/a", *s[1:]],
    lambda s: np.arange(len(s)) * 1e9,
    lambda s: pd.date_range("2020", periods=len(s)),
    lambda s: None,
]


def assert_finite_or_refused(formula, frame, **options):
    try:
        results = mixed_transfer(formula, frame, groups="g", **options)
    except DiffsMixedError as error:
        assert str(error)
    else:
        assert np.isfinite(results.params).all()
        assert np.isfinite(results.fittedvalues).all()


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
    assert_finite_or_refused(formula, frame, weights=weights)


@seeded
@given(
    st.lists(st.sampled_from([*TERMS, *"+-*:/|~()[]'.,1y ", "**", "Q(", "C(", "I("]), max_size=6)
)
def test_hostile_formulas(tokens):
    assert_finite_or_refused("y ~ " + "".join(tokens), panel(48, 6))
