import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from diffs_mixed.exceptions import InputError, InputTypeError, LabelWarning
from diffs_mixed.rows.reading import encode_new
from diffs_mixed.rows.source import Dropped
from tests.reading.frames import assert_same_summaries, panel, read

CLEAN = panel()
JUNK = pd.concat([CLEAN[:2].assign(x=np.nan), CLEAN[:2].assign(kind=None), CLEAN])


@pytest.mark.parametrize(
    "data",
    [
        JUNK,
        JUNK.convert_dtypes(),
        JUNK.convert_dtypes(dtype_backend="pyarrow"),
        JUNK.astype(object),
        JUNK.set_index(["g", "kind"]),
        CLEAN.sample(frac=1, random_state=0),
        CLEAN.astype({"x": "float32", "g": "category", "kind": pd.CategoricalDtype(list("zabc"))}),
        CLEAN.assign(x=CLEAN["x"].map(decimal.Decimal), unused=np.nan),
        CLEAN.assign(g=pd.to_datetime(CLEAN["g"], unit="D", utc=True)),
        CLEAN.assign(g=CLEAN["g"].map("é{:02}".format)),
        CLEAN.assign(g=CLEAN["g"] * 10**12),
        CLEAN.to_dict("list"),
        pl.from_pandas(JUNK),
        pa.Table.from_pandas(JUNK),
        pa.Table.from_pandas(CLEAN.astype({"kind": "category"})).to_pandas(
            types_mapper=pd.ArrowDtype
        ),
    ],
)
def test_any_frame_gives_the_clean_answer(data):
    (encoding, got), (clean, want) = read(data), read(CLEAN)
    assert encoding.layout == clean.layout
    assert_same_summaries(got, want, 1e-5)


@pytest.mark.parametrize(
    "groups", [CLEAN["g"][::-1], CLEAN["g"].to_numpy(), CLEAN["g"].tolist(), ["g"], ["half", "g"]]
)
def test_ways_to_give_domains(groups):
    assert_same_summaries(read(CLEAN.eval("half = g >= 10"), groups=groups)[1], read(CLEAN)[1])


def test_labels_stay_distinct_and_lookalikes_are_noted():
    assert list(read(CLEAN, groups=np.resize(["1", "01"], 240))[1].domains) == ["01", "1"]
    with pytest.warns(LabelWarning, match="'Oslo', 'oslo '") as caught:
        _, rows = read(CLEAN, groups=np.resize(["Oslo", "oslo ", "Rome"], 240))
    assert len(rows.domains) == 3
    assert rows.notes == (str(caught[0].message),)


def test_booleans_and_narrow_integers():
    frame = CLEAN.assign(flag=(CLEAN["x"] > 0).astype("boolean"), month=np.int8(12))
    design = read(frame, "y ~ flag + I(month ** 2)")[1].domain_design(0).X
    np.testing.assert_array_equal(design["flag[T.True]"], CLEAN["x"][:12] > 0)
    assert (design["I(month ** 2)"] == 144).all()


def test_dropped_rows_are_counted():
    frame = CLEAN.assign(
        x=CLEAN["x"].mask(CLEAN["g"] == 0), w=CLEAN["w"].mask(CLEAN.index > 236, 0)
    )
    encoding, rows = read(frame, "y ~ center(x)", weights="w")
    assert rows.dropped == Dropped(missing_rows=12, zero_weight_rows=3, domains=1)
    assert encode_new(encoding, frame[12:237]).design[:, 1].mean() == pytest.approx(0)
    assert read(CLEAN, "y ~ np.log(x.where(x > 0))")[1].nobs == (CLEAN["x"] > 0).sum()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"x": np.resize(["1,5", "2,5"], 240)}, {}, r"'x'.*'1,5'.*C\(x\)"),
        ({"x": np.resize(["1,500.2", "12"], 240)}, {}, "'1,500.2'"),
        ({"x": [*CLEAN["x"][1:], "n/a"]}, {}, "'n/a'"),
        ({"x": CLEAN["w"].astype(str)}, {"formula": "y ~ np.log(x)"}, "to_numeric"),
        ({"x": pd.date_range("2020", periods=240)}, {}, "'x' holds dates.*2020-01-01"),
        ({"x": pd.date_range("2020", periods=240).astype(str)}, {}, "dates as text"),
        ({"x": [*CLEAN["x"][1:], np.inf]}, {}, "'x' is infinite at index 239"),
        ({"x": 0.0}, {"formula": "y ~ np.log(x)"}, r"np\.log\(x\)' is infinite"),
        ({"x": np.nan}, {}, "None of the 240 rows.*'x'"),
        ({"y": CLEAN["kind"]}, {}, "response must be numeric"),
        ({"kind": "a"}, {}, "one level"),
        ({"g": CLEAN["g"].shift()}, {"missing": "raise"}, "'g' in 1"),
        ({}, {"missing": "none"}, "'drop' or 'raise'"),
        ({}, {"weights": "x"}, "'x' is negative"),
        ({}, {"weights": "kind"}, "Weights must be numeric"),
        ({}, {"groups": "knid"}, "Did you mean 'kind'"),
        ({}, {"groups": np.arange(5)}, "5 values"),
        ({}, {"groups": CLEAN["g"][1:]}, "lacks 1 of"),
    ],
)
def test_refusals(changes, options, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN.assign(**changes), **options)


def test_wrong_types():
    for data in (CLEAN.to_numpy(), CLEAN.assign(x=1j), CLEAN.assign(kind=[[1]] * 240)):
        with pytest.raises(InputTypeError):
            read(data)


def test_c_says_that_categories_are_meant():
    frame = CLEAN.assign(x=np.resize(["1", "01"], 240))
    assert read(frame, "y ~ C(x)")[0].layout.common == ("C(x)[T.1]",)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the address space from /proc")
def test_identifier_is_refused_under_a_memory_cap():
    script = """
import resource, numpy as np, pandas as pd, pytest
from diffs_mixed import mixed_transfer
from diffs_mixed.exceptions import LimitError
n = np.arange(200_000)
frame = pd.DataFrame({"y": 1.0, "g": n // 10, "id": n, "a": n % 1000, "b": n // 1000})
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
for term in ("C(id)", "C(a):C(b)"):
    with pytest.raises(LimitError, match="2,000") as caught:
        mixed_transfer("y ~ " + term, frame, groups="g")
    assert term in str(caught.value)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
