import datetime
import json
import pickle

import numpy as np
import pandas as pd
import patsy
import pytest

from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.plain import labels_from_plain, labels_to_plain
from diffs_mixed.exceptions import FormulaError, InputError
from diffs_mixed.rows.reading import encode_new, read_new
from tests.reading.frames import assert_same_summaries, panel, read

KNOTS = [-0.5, 0.5]


class Peak:
    """A stateful transform of the user's own."""

    def memorize_chunk(self, x):
        self.peak = x.max()

    def memorize_finish(self):
        pass

    def transform(self, x):
        return x / self.peak


def through_json(plain):
    return json.loads(json.dumps(plain, allow_nan=False))


@pytest.mark.parametrize(
    "terms",
    [
        "center(x) + standardize(np.log(w)) + C(kind, Helmert)",
        "bs(x, knots=KNOTS) + C(day)",
        "te(cr(x, df=3), cc(w, df=3), constraints='center')",
    ],
)
def test_encoding_survives_saving_and_pickling(terms):
    frame = panel().assign(day=lambda d: pd.to_datetime(d["g"] % 3, unit="D", utc=True))
    encoding, rows = read(frame, f"y ~ {terms} | z")
    plain = through_json(encoding.to_dict())
    assert str(frame["x"][0]) not in json.dumps(plain)
    for other in (
        Encoding.from_dict(plain, {}),
        pickle.loads(pickle.dumps(encoding)),
    ):
        assert_same_summaries(read_new(other, frame), pickle.loads(pickle.dumps(rows)))
        one = encode_new(other, frame[7:8].drop(columns="y"))
        np.testing.assert_allclose(one.design, encode_new(encoding, frame).design[7:8], atol=1e-12)


def test_a_users_own_transform_keeps_its_state():
    frame, peak = panel(), patsy.stateful_transform(Peak)
    plain = through_json(read(frame, "y ~ peak(w)")[0].to_dict())
    design = encode_new(Encoding.from_dict(plain, {"peak": peak}), frame[:3]).design
    np.testing.assert_allclose(design[:, 1], frame["w"][:3] / frame["w"].max())


def test_loading_runs_no_formula_code():
    def double(x):
        return 2 * x

    plain = read(panel(), "y ~ double(x)")[0].to_dict()
    encoding = Encoding.from_dict(plain, {})
    with pytest.raises(FormulaError, match="'double', which is not defined"):
        encode_new(encoding, panel())


def test_encode():
    encoding, _ = read(panel(), weights="w")
    new = pd.DataFrame({"x": [1, None], "z": 2, "kind": "c", "g": [4, 99]}, index=["p", "q"])
    rows = encode_new(encoding, new)
    assert (list(rows.index), list(rows.complete)) == (["p", "q"], [True, False])
    np.testing.assert_array_equal(rows.design, [[1, 2, 0, 1, 1, 0], [np.nan] * 6])
    assert (list(rows.domain_labels[rows.domain_codes]), list(rows.weights)) == ([4, 99], [1, 1])
    assert encode_new(encoding, new.drop(columns="g"), need_groups=False).domain_codes is None
    assert encode_new(encoding, new[:0]).design.shape == (0, 6)
    with pytest.raises(InputError, match="level 'new'"):
        encode_new(encoding, new.assign(kind="new"))


@pytest.mark.parametrize(
    "term", ["I(x - x.mean())", "I(x > x.median())", "x.groupby(g).cumsum()", "pd.cut(x, 3)"]
)
def test_terms_that_depend_on_other_rows_fit_but_do_not_predict(term):
    encoding, rows = read(panel(), f"y ~ {term}")
    assert rows.nobs == 240
    with pytest.raises(FormulaError, match=r"center\(\)"):
        encode_new(encoding, panel())


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([1, 2**62], name="g"),
        pd.Index([0.1, np.inf]),
        pd.Index([False, True]),
        pd.Index(["01", "é"]),
        pd.Index([1, "1", datetime.date(2020, 1, 1), (1, 2)]),
        pd.DatetimeIndex(["2020-03-01", "2020-07-01"], tz="Europe/Oslo"),
        pd.DatetimeIndex(["2020-03-01 00:00+02:00"]),
        pd.to_timedelta([1, 2], unit="D"),
        pd.period_range("2020", periods=2, freq="Q"),
        pd.interval_range(0, 2),
        pd.CategoricalIndex(["b", "a"], ["b", "c", "a"], ordered=True),
        pd.MultiIndex.from_product([["a"], [1, 2]], names=["p", "q"]),
    ],
)
def test_labels_round_trip(labels):
    pd.testing.assert_index_equal(labels_from_plain(through_json(labels_to_plain(labels))), labels)
