"""What k-means, CD Fusion and MeTaG all promise."""

import numpy as np
import pandas as pd
import pytest

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import IdentificationError, LimitError, OptionError
from diffs_mixed.methods import registry
from tests.dense import agreement

every_baseline = pytest.mark.parametrize("method", ["kmeans", "cd-fusion", "metag"])


def fit(sim, method, formula=None, data=None, **options):
    data = sim.data if data is None else data
    return mixed_transfer(formula or sim.formula, data, groups="domain", method=method, **options)


@pytest.mark.parametrize("method", ["kmeans", "cd-fusion"])
def test_recovers_the_papers_base_simulation(method):
    sim = simulate("paper", seed=0)
    assert agreement(sim.subgroups, fit(sim, method, cov_re=1, scale=2).subgroups) >= 0.9


@every_baseline
def test_shows_its_path_and_refits_the_chosen_partition(method):
    sim = simulate(n_domains=30, gap=15)
    results = fit(sim, method)
    chosen = results.selection.query("chosen")
    assert chosen["n_subgroups"].tolist() == [results.n_subgroups]
    assert chosen["criterion"].item() <= 5
    assert results.selection["n_subgroups"].nunique() > 3
    assert results.converged
    refit = fit(sim, "diffs", subgroups=results.subgroups)
    np.testing.assert_allclose(results.params, refit.params, rtol=1e-5)
    if method == "kmeans":
        assert results.penalized_params is None
    else:
        assert results.penalized_params.index.equals(results.subgroups.index)
        assert results.penalized_params.columns.tolist() == ["x1", "x2", "Intercept", "z1"]


@every_baseline
def test_finds_one_subgroup_where_there_is_one(method):
    assert fit(simulate(n_domains=40, n_subgroups=1), method).n_subgroups == 1


@every_baseline
def test_ignores_row_order_domain_names_and_units(method):
    sim = simulate(n_domains=30, n_rows=(3, 30), gap=10)
    names = np.random.default_rng(1).permutation(30)
    changed = sim.data.sample(frac=1, random_state=1)
    changed = changed.assign(
        domain=names[changed["domain"]], y=changed["y"] * 50, z1=changed["z1"] * 100 + 7
    )
    first = fit(sim, method)
    second = fit(sim, method, data=changed)
    assert (pd.factorize(first.subgroups)[0] == pd.factorize(second.subgroups[names])[0]).all()
    pd.testing.assert_frame_equal(first.selection, second.selection, atol=1e-3)


@every_baseline
@pytest.mark.parametrize("count", [1, 2, 5, 12])
def test_honours_a_fixed_count(method, count):
    results = fit(simulate(n_domains=12), method, n_subgroups=count, cov_re=0.5)
    assert results.n_subgroups == count
    assert results.selection.query("chosen")["n_subgroups"].tolist() == [count]


@every_baseline
def test_says_when_a_count_cannot_be_had(method):
    sim = simulate(n_domains=3)
    copies = pd.concat([sim.data, sim.data.assign(domain=sim.data["domain"] + 3)])
    with pytest.raises((OptionError, IdentificationError), match="n_subgroups=4"):
        fit(sim, method, data=copies, n_subgroups=4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.IdentificationWarning")
@every_baseline
@pytest.mark.parametrize(
    ("n_domains", "formula"),
    [
        (1, "y ~ x1 | z1"),
        (2, "y ~ x1 | z1"),
        (4, "y ~ 1"),
        (16, "y ~ x1 + sector | z1"),
        (16, "y ~ x1 | z1 + sector | 1"),
        (16, "y ~ x1 | z1 | 0"),
        (16, "y ~ x1 | 1 | x1 + z1"),
        (16, "y ~ x1 | 0 + sector"),
    ],
)
def test_awkward_data_give_a_finite_fit(method, n_domains, formula):
    sim = simulate(n_domains=n_domains, n_subgroups=min(n_domains, 2), n_rows=(1, 20), seed=2)
    data = sim.data.assign(sector=sim.data["domain"] % 2)
    if n_domains <= 4:
        data = simulate(n_domains=n_domains, n_subgroups=1).data
    results = fit(sim, method, formula, data)
    assert np.isfinite(results.params).all() and np.isfinite(results.bse).all()
    assert results.selection["chosen"].sum() == 1
    assert results.converged


@pytest.mark.parametrize(
    ("method", "limit"), [("kmeans", 100_000), ("cd-fusion", 1_000), ("metag", 1_000)]
)
def test_states_its_limit(method, limit):
    registry.METHODS[method].require_size(limit)
    with pytest.raises(LimitError, match=f"limited to {limit:,} domains"):
        fit(simulate(n_domains=limit + 1, n_rows=1), method)
