"""Draws in the reduced form against the same thing done row by row."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from diffs_mixed.engine import draws, gls
from diffs_mixed.engine.draws import draw_labels
from diffs_mixed.engine.gls import solve_soft
from diffs_mixed.reduce.reduction import reduce_summaries
from diffs_mixed.rows.source import Summaries

SIZES = np.array([1, 2, 3, 5, 8, 4])
DOMAIN = np.repeat(np.arange(len(SIZES)), SIZES)
BETA, SCALE = np.array([1.0, -2.0, 0.5]), 2.0


@pytest.fixture(scope="module")
def design():
    """[Z X], with a domain of one row and a global column that is constant within domains."""
    rng = np.random.default_rng(0)
    varying, constant = rng.standard_normal((len(DOMAIN), 3)), rng.standard_normal(len(SIZES))
    return np.c_[np.ones(len(DOMAIN)), varying, constant[DOMAIN]]


def reduce(design, y):
    rows = np.c_[design, y]
    products = np.stack([part.T @ part for part in np.split(rows, np.cumsum(SIZES)[:-1])], -1)
    rest = products[2:, 2:].copy()
    domains = pd.RangeIndex(len(SIZES))
    return reduce_summaries(
        Summaries(SIZES, products[:2].copy(), rest.sum(-1), rest, 0.0, domains), 2
    )


def what_a_fit_reads(data):
    within = data.within_fit
    own = data.rows[:, -1].ravel()
    return np.r_[own[own != 0], within.beta[:2], within.rss, data.within[-1, -1]]


def test_draw_response_is_distributed_as_real_rows(design):
    rng = np.random.default_rng(1)
    local = rng.standard_normal((2, len(SIZES)))
    mean = (design[:, :2] * local.T[DOMAIN]).sum(axis=1) + design[:, 2:] @ BETA
    responses = mean + np.sqrt(SCALE) * rng.standard_normal((1000, len(mean)))
    data = reduce(design, rng.standard_normal(len(mean)))
    real = np.array([what_a_fit_reads(reduce(design, y)) for y in responses])
    drawn = np.array(
        [what_a_fit_reads(draws.draw_response(data, local, BETA, SCALE, rng)) for _ in real]
    )
    assert stats.ks_2samp(real, drawn).pvalue.min() > 1e-4
    np.testing.assert_allclose(np.corrcoef(drawn.T), np.corrcoef(real.T), atol=0.2)


def test_labels_follow_their_probabilities():
    membership = np.repeat([[0.2, 0.0], [0.0, 0.0], [0.8, 1.0]], 5000, axis=1)
    first, second = draw_labels(membership, np.random.default_rng(0)).reshape(2, -1)
    np.testing.assert_allclose(np.bincount(first) / 5000, [0.2, 0, 0.8], atol=0.025)
    assert (second == 2).all()


def test_soft_gls_with_certain_labels_is_gls(design):
    data = reduce(design, np.random.default_rng(2).standard_normal(len(design)))
    labels, factor = np.array([0, 1, 0, 1, 0, 1]), np.array([[1.0, 0.0], [0.3, 0.5]])
    hard, soft = gls.solve(data, labels, factor)[0], solve_soft(data, np.eye(2)[:, labels], factor)
    for name in "alpha", "beta", "alpha_root", "coupling", "beta_root":
        np.testing.assert_allclose(getattr(soft, name), getattr(hard, name), atol=1e-10)


def test_draws_with_a_variance_by_domain_have_the_law_of_drawn_rows(design):
    data, rng = reduce(design, np.zeros(len(design))), np.random.default_rng(0)
    scale, beta = np.linspace(0.5, 3, data.n_domains), np.arange(1.0, data.p + 1)
    contrast, local = np.r_[-beta, 1], np.zeros((data.u, data.n_domains))
    drawn = [draws.draw_response(data, local, beta, scale, rng) for _ in range(3000)]
    moments = np.array([contrast @ each.within_by_domain for each in drawn])
    df = data.counts - data.rank
    np.testing.assert_allclose((contrast @ moments).mean(axis=0), scale * df, rtol=0.1, atol=1e-6)
    expected = scale * data.within_by_domain[0, 0]
    np.testing.assert_allclose(moments[:, 0].var(axis=0), expected, rtol=0.1, atol=1e-6)
