"""Encodings that release 8426de8 saved give the predictions that it gave."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

from diffs_mixed import load

FOLDER = Path(__file__).parents[1] / "fixtures" / "encodings_of_version_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
ROWS = pd.DataFrame(EXPECTED["rows"])


def names_private_attributes(path):
    with zipfile.ZipFile(path) as archive:
        document = archive.read(archive.namelist()[0]).decode()
    return any(f'"_{name}"' in document for name in ("all_knots", "constraints", "degree"))


def test_transforms(tmp_path):
    old, new = FOLDER / "transforms.diffs", tmp_path / "again.diffs"
    load(old).save(new)
    for path in (old, new):
        np.testing.assert_allclose(load(path).predict(ROWS), EXPECTED["transforms"], rtol=1e-10)
    assert names_private_attributes(old)
    assert not names_private_attributes(new)


def test_arrays():
    arrays = {"exog": ROWS[["a", "b"]], "exog_het": ROWS[["z"]], "groups": ROWS["g"]}
    predicted = load(FOLDER / "arrays.diffs").predict(arrays)
    np.testing.assert_allclose(predicted, EXPECTED["arrays"], rtol=1e-10)
