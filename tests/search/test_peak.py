import numpy as np
import pytest
from scipy import integrate, stats

from diffs_mixed.search.peak import Peak, Sample, fit_peak, log_density

BENDS = np.array([[0.3, -0.2], [0.8, 0.1], [-0.3, 0.2], [0.2, -0.1], [0.5, -0.4]])
BENT = Peak(np.array([[0.9, 0.4], [-0.3, 1.1]]), BENDS, 0.2, -1.0)


@pytest.mark.parametrize("clarity", [1.0, 0.3])
def test_the_density_integrates_to_one(clarity):
    peak = Peak(np.array([[0.8]]), BENDS[:, :1], 0.0, -1.0)

    def density(x):
        return np.exp(log_density(peak, np.array([[x]]), clarity)[0][0])

    assert integrate.quad(density, -np.inf, np.inf)[0] == pytest.approx(1, abs=1e-6)


def test_an_unbent_peak_is_a_student_t():
    peak, points = Peak(np.eye(2), np.zeros((5, 2)), 0.0, 0.5), np.arange(12.0).reshape(3, 4) / 5
    expected = stats.multivariate_t(np.zeros(3), df=peak.df).logpdf(points.T)
    np.testing.assert_allclose(log_density(peak, points, 1.0)[0], expected)


def test_derivatives_equal_differences():
    rng = np.random.default_rng(0)
    points, clarity = rng.normal(size=(3, 6)), rng.uniform(size=(2, 6))
    derivatives = log_density(BENT, points, clarity)[1]
    for step, expected in zip(1e-6 * np.eye(len(derivatives)), derivatives, strict=True):
        above, below = (log_density(BENT.moved(s), points, clarity)[0] for s in (step, -step))
        np.testing.assert_allclose((above - below) / 2e-6, expected, atol=1e-6)


def test_draws_have_the_density_and_the_fit_finds_it():
    rng = np.random.default_rng(1)
    z = stats.multivariate_t(np.zeros(3), df=BENT.df, seed=rng).rvs(4000).T
    points = BENT.points_at(z)
    logs, scores = log_density(BENT, points, 1.0)
    assert (np.abs(scores.mean(axis=1)) < 4 * scores.std(axis=1) / np.sqrt(4000)).all()
    fitted = fit_peak(Peak.start(points, 2, 2), Sample(points))
    assert 0 < fitted.loglik - logs.sum() < 20
