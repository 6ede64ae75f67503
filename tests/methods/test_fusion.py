"""The fusion solver against optimality conditions and an independent solver, on dense rows."""

from itertools import combinations

import numpy as np
import pytest
from scipy.linalg import block_diag, sqrtm
from scipy.optimize import minimize

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.exceptions import OptionError
from diffs_mixed.methods import fusion

N_DOMAINS = 9


class DenseProblem:
    """A fit's loss from its rows, with β profiled out and θ in the documented metric."""

    def __init__(self, results, cov_re, scale):
        designs = [results.model.domain_design(domain) for domain in results.subgroups.index]
        X, y = (np.concatenate([getattr(d, name) for d in designs]) for name in "Xy")
        Zs = [d.Z.to_numpy() for d in designs]
        Ws = [np.linalg.inv(scale * np.eye(len(Z)) + Z @ cov_re @ Z.T) for Z in Zs]
        root = sqrtm(np.mean([Z.T @ W @ Z for Z, W in zip(Zs, Ws, strict=True)], axis=0))
        Z, W = block_diag(*[Z @ np.linalg.inv(root) for Z in Zs]), block_diag(*Ws)
        to_beta = np.linalg.solve(X.T @ W @ X, X.T @ W)
        profiled = W - W @ X @ to_beta
        self.hessian, self.pull = Z.T @ profiled @ Z, Z.T @ profiled @ y
        self.theta = results.penalized_params[designs[0].Z.columns].to_numpy() @ root
        self.beta = to_beta @ (y - Z @ self.theta.ravel())
        self.strength = results.selection.query("chosen")["lambda"].item()

    def loss(self, theta):
        flat = theta.ravel()
        return flat @ self.hessian @ flat / 2 - self.pull @ flat

    def gradient(self, theta):
        return (self.hessian @ theta.ravel() - self.pull).reshape(theta.shape)


def fit(method, seed, **options):
    sim = simulate(n_domains=N_DOMAINS, n_rows=(8, 30), gap=8, seed=seed)
    known = {"cov_re": sim.cov_re, "scale": 1.0}
    results = mixed_transfer(
        sim.formula, sim.data, groups="domain", method=method, **known, **options
    )
    return results, sim.cov_re.to_numpy()


def differences(size):
    return np.array([np.eye(size)[i] - np.eye(size)[j] for i, j in combinations(range(size), 2)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("partly_fused", [False, True])
def test_cd_fusion_is_stationary(seed, partly_fused):
    results, cov_re = fit("cd-fusion", seed)
    if partly_fused:
        counts = results.selection["n_subgroups"]
        results = results.fit(n_subgroups=counts[counts < N_DOMAINS].max())
    dense, labels = DenseProblem(results, cov_re, 1.0), results.subgroups.to_numpy()
    assert 1 < results.n_subgroups < N_DOMAINS
    gaps = dense.theta[:, None] - dense.theta
    apart = labels[:, None] != labels
    lengths = np.where(apart, np.linalg.norm(gaps, axis=-1), np.inf)
    weights = np.maximum(dense.strength - lengths / 3.7, 0) / lengths
    forces = dense.gradient(dense.theta) + (weights[..., None] * gaps).sum(axis=1)
    for label in set(labels):
        own = forces[labels == label]
        assert np.abs(gaps[labels == label][:, labels == label]).max() < 5e-3
        assert np.abs(own.sum(axis=0)).max() < 0.02
        if len(own) > 1:
            assert least_tension(own) <= dense.strength * 1.01
    beta = results.penalized_params[["x1", "x2"]].iloc[0]
    np.testing.assert_allclose(beta, dense.beta, atol=1e-6)


def least_tension(forces):
    """The smallest bound on the pairs' subgradients with which they can balance `forces`."""
    pairs, forces = differences(len(forces)), forces - forces.mean(axis=0)

    def tensions(x):
        return x[1:].reshape(len(pairs), -1)

    start = pairs @ forces / len(forces)
    constraints = [
        {"type": "eq", "fun": lambda x: (pairs.T @ tensions(x) - forces)[1:].ravel()},
        {"type": "ineq", "fun": lambda x: x[0] - np.square(tensions(x)).sum(axis=1)},
    ]
    first = np.r_[np.square(start).sum(), start.ravel()]
    found = minimize(lambda x: x[0], first, method="SLSQP", constraints=constraints)
    assert found.success
    return np.sqrt(found.fun)


def two_level_admm(dense, strengths, rho=10.0):
    """MeTaG as published, with a variable for each level. Returns θ and the objective."""
    size, q = dense.theta.shape
    pairs = np.kron(np.eye(2), np.kron(differences(size), np.eye(q)))
    total = np.tile(np.eye(size * q), 2)
    inverse = np.linalg.pinv(total.T @ dense.hessian @ total + rho * pairs.T @ pairs)
    bounds = np.repeat(strengths, len(pairs) // q // 2)
    split, dual = np.zeros((2, len(pairs)))
    for _ in range(3000):
        levels = inverse @ (total.T @ dense.pull + rho * pairs.T @ (split - dual))
        target = (pairs @ levels + dual).reshape(-1, q)
        kept = 1 - bounds / rho / np.linalg.norm(target, axis=1).clip(1e-300)
        split = (target * kept.clip(0)[:, None]).ravel()
        dual = target.ravel() - split
    theta = (total @ levels).reshape(size, q)
    penalty = bounds @ np.linalg.norm((pairs @ levels).reshape(-1, q), axis=1)
    return theta, dense.loss(theta) + penalty


@pytest.mark.parametrize("seed", range(3))
def test_metag_reaches_the_minimum_of_the_two_level_objective(seed):
    results, cov_re = fit("metag", seed, n_subgroups=4)
    dense = DenseProblem(results, 0 * cov_re, 1.0)
    theta, objective = two_level_admm(dense, [1.2 * dense.strength, dense.strength])
    np.testing.assert_allclose(dense.theta, theta, atol=2e-3 * theta.std() + 0.02)
    penalty = np.linalg.norm(differences(N_DOMAINS) @ dense.theta, axis=1).sum()
    assert dense.loss(dense.theta) + dense.strength * penalty == pytest.approx(objective, rel=1e-3)


@pytest.mark.parametrize("method", ["cd-fusion", "metag"])
def test_unfinished_subgroups_are_refused(method, monkeypatch):
    monkeypatch.setattr(fusion, "MOST_STEPS", 1)
    sim = simulate(n_domains=20)
    with pytest.raises(OptionError, match=r"did not converge.*the chosen one among them"):
        mixed_transfer(sim.formula, sim.data, groups="domain", method=method)


def test_metag_converges_on_raw_columns_of_very_different_sizes():
    sim = simulate(n_domains=30, n_rows=400)
    data = sim.data.assign(y=sim.data["y"] * 1e4, z1=sim.data["z1"] * 1e3 + 2e4)
    results = mixed_transfer(sim.formula, data, groups="domain", method="metag")
    assert results.selection["converged"].all()
    assert np.isfinite(results.penalized_params).all(axis=None)
