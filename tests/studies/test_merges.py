"""`require_gap`, where it takes more than one round."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests.studies.cases import fit


def joining_the_last_two(fitted):
    count = len(fitted.sizes)
    return SimpleNamespace(merged=np.arange(count).clip(max=max(count - 2, 0)))


@pytest.mark.parametrize(
    ("module", "options"),
    [
        ("glmm.fitter", {"family": "poisson"}),
        ("study.driver", {"family": "gaussian", "sampling_weights": "weight"}),
    ],
)
def test_every_round_leaves_its_note(module, options, monkeypatch):
    monkeypatch.setattr(f"diffs_mixed.fitting.{module}.separation", joining_the_last_two)
    rng, domain = np.random.default_rng(0), np.repeat(np.arange(90), 6)
    data = pd.DataFrame({"domain": domain, "y": rng.poisson(20 + 60 * (domain % 3)), "weight": 1})
    results = fit(data, "y ~ 1 | 1", require_gap=True, **options)
    assert [note.text for note in results._fit.notes if "merged" in note.text] == [
        "3 subgroups were merged into 2 for want of a gap.",
        "2 subgroups were merged into 1 for want of a gap.",
    ]
