"""A new domain that fits no subgroup is predicted by its own rows."""

import numpy as np
import pandas as pd
import pytest

from diffs_mixed import mixed_transfer
from tests.longitudinal import panel

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.MisfitWarning")

OLD = panel(size=60, spread=0.2)
NEW = panel(1, size=60, spread=0.2).assign(domain=lambda d: d["domain"] + 100)
FAR = NEW.assign(domain=NEW["domain"] + 100, y=NEW["y"] + 60 + 40 * NEW["x"])


@pytest.mark.parametrize("assign", ["likelihood", "residual", "nearest"])
@pytest.mark.parametrize("options", [{}, {"domain_effects": True}, {"method": "gls"}])
def test_its_intervals_hold_and_the_others_stay(options, assign):
    results = mixed_transfer("y ~ v | x", OLD, groups="domain", **options)
    both = results.transfer(pd.concat([NEW, FAR]).query("year < 2005"), assign)
    later = FAR.query("year >= 2005")
    low, high = both.get_prediction(later).conf_int(obs=True).T
    assert later["y"].between(low, high).mean() > 0.9
    assert np.median(high - low) < 6  # the errors' standard deviation is 1
    alone = results.transfer(NEW.query("year < 2005"), assign)
    pd.testing.assert_frame_equal(*(p.get_prediction(NEW).summary_frame() for p in (both, alone)))
