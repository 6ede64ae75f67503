"""The methods of the results keep the other levels' effects."""

import numpy as np
import pytest

from diffs_mixed.exceptions import DiffsMixedError, IdentificationError, InputError, OptionError
from tests.levels.cases import PANEL, fit, pupils, states

SCHOOLS = pupils(n_schools=8, school_sd=4).assign(pupil=lambda d: d["domain"])
NESTED = {"groups": ["school", "pupil"], "time": "year", "n_subgroups": 1}
TREND = states(n_years=8).assign(y=lambda d: d["y"] + 3 * (d["year"] - 2000))
SHOCKED = states(exposure=2)


def test_refits_keep_the_groups_that_the_data_chose():
    chosen = fit("y ~ x | 1", SCHOOLS, **NESTED)
    named = fit("y ~ x | 1", SCHOOLS, other_groups="school", **NESTED)
    assert chosen.jackknife().to_numpy() == pytest.approx(named.jackknife().to_numpy())
    with pytest.raises(OptionError, match="cannot have other_groups"):
        chosen.compare_counts([1, 2])


def test_the_jackknife_keeps_the_intercept_of_the_first_time():
    results = fit("y ~ x | 1", TREND, time="year", time_effects=True, n_subgroups=1)
    assert results.jackknife().to_numpy() == pytest.approx(results.params.to_numpy(), abs=0.1)


def test_the_jackknife_refuses_halves_that_miss_a_shock():
    with pytest.raises(IdentificationError, match="fewer common shocks"):
        fit("y ~ 1 | x", SHOCKED, n_subgroups=1, **PANEL).jackknife()


def test_predictions_need_the_time():
    results = fit("y ~ 1 | x", TREND, n_subgroups=1, **PANEL)
    with pytest.raises(InputError, match="lack the time 'year'"):
        results.predict(TREND.drop(columns="year"))
    new = TREND[:2].assign(year=[np.nan, 2001])
    frame = results.get_prediction(new).summary_frame()
    assert frame.iloc[0].isna().all() and frame.iloc[1].notna().all()


def test_curves_have_the_time_effects():
    pytest.importorskip("matplotlib")
    results = fit("y ~ 1 | x", TREND, n_subgroups=1, **PANEL)
    curve = max(results.plot_trajectories().axes[0].lines, key=lambda line: line.get_zorder() == 4)
    assert curve.get_ydata() == pytest.approx(TREND.groupby("year")["y"].mean().to_numpy(), abs=1)


def test_unknown_domains_get_the_mean_loadings_and_their_spread():
    results = fit("y ~ 1 | x", SHOCKED, n_subgroups=1, **PANEL)
    passed = results.get_prediction(SHOCKED, "population")
    assert results.predict(level="population").to_numpy() == pytest.approx(passed.predicted_mean)
    low, high = results.get_prediction(level="population").conf_int(obs=True).T
    assert high == pytest.approx(passed.conf_int(obs=True)[:, 1])
    assert SHOCKED["y"].between(low, high).mean() > 0.92


def test_a_school_counts_under_another_name_among_the_groups():
    results = fit("y ~ x | 1", SCHOOLS, **NESTED)
    for level in ("domain", "population"):
        renamed = results.predict(
            SCHOOLS.rename(columns={"school": "site"}), level, groups=["site", "pupil"]
        )
        assert renamed.to_numpy() == pytest.approx(results.predict(level=level).to_numpy())


@pytest.mark.filterwarnings("error")
def test_the_time_that_a_lag_uses_up_is_not_new():
    results = fit("y ~ lag(x) | x", TREND, n_subgroups=1, **PANEL)
    assert results.predict(TREND).count() == results.nobs


def test_the_jackknife_needs_no_clusters_in_its_halves():
    data = SCHOOLS.assign(era=SCHOOLS["year"] // 2)
    results = fit("y ~ x | 1", data, time="year", clusters="era", n_subgroups=1)
    assert results.jackknife().notna().all()


def test_a_pupil_is_not_predicted_without_the_school():
    data = pupils()
    results, bare = fit("y ~ x | year", data, other_groups="school"), data.drop(columns="school")
    with pytest.raises(DiffsMixedError, match="lack 'school'"):
        results.predict(bare)
    unknown = results.predict(bare.assign(school=np.nan), level="population")
    assert unknown.equals(results.predict(bare, level="population"))


def test_dummies_that_add_up_to_one_serve_as_the_intercept_of_the_first_time():
    data, options = states((-1, 1)), {"time": "year", "time_effects": True, "method": "gls"}
    full, usual = (fit(f"y ~ {one} + C(kind) | {one} + x | 0", data, **options) for one in "01")
    assert full.fittedvalues.to_numpy() == pytest.approx(usual.fittedvalues.to_numpy(), abs=1e-6)
