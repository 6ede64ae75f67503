"""Subgroups of unequal spread and noise, and their likelihood by dense matrices."""

import numpy as np
import pandas as pd

from diffs_mixed import mixed_transfer

SHARINGS = [
    {"re_var": re_var, "resid_var": resid_var}
    for re_var in ("common", "proportional", "subgroup")
    for resid_var in ("common", "subgroup")
][1:]
NOTHING_SHARED = SHARINGS[-1]


def sample(
    seed=0, sizes=(14, 10, 8), spreads=(0.5, 1, 2), noises=(0.3, 1, 0.6), rows=(2, 9), gap=12
):
    """Subgroup k has the intercept `gap` · k and the slope 1; `level` is constant in a domain."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    effects = (
        rng.normal(size=(len(labels), 2)) @ [[1, 0.3], [0, 0.7]] * np.array(spreads)[labels, None]
    )
    domain = np.repeat(np.arange(len(labels)), rng.integers(rows[0], rows[1] + 1, len(labels)))
    x, z, noise = rng.normal(size=(3, len(domain)))
    level, known = rng.normal(size=len(labels))[domain], labels[domain]
    y = gap * known + effects[domain, 0] + (1 + effects[domain, 1]) * z + x - level / 2
    y += np.array(noises)[known] * noise
    return pd.DataFrame({"y": y, "x": x, "z": z, "level": level, "domain": domain, "known": known})


def fit(data, formula="y ~ x + level | z", **options):
    return mixed_transfer(formula, data, groups="domain", **{"subgroups": "known"} | options)


class DenseModel:
    """The model of a fit with a known partition, as a function of Ψ (K, r, r) and σ² (K,)."""

    def __init__(self, results, reml=True):
        self.reml, self.nobs, self.labels = reml, results.nobs, results.subgroups.to_numpy()
        columns, R = [], []
        for domain, k in results.subgroups.items():
            design = results.model.domain_design(domain)
            G = np.c_[design.X, np.kron(np.eye(results.n_subgroups)[k], design.Z)]
            columns.append(np.c_[G, design.y])
            R.append(np.asarray(design.R))
        # Domains are filled up to one length with rows of zeros, whose variance is 1.
        lengths = np.array([len(rows) for rows in R])
        self.present = np.arange(lengths.max()) < lengths[:, None]
        self.columns, self.R = (
            np.array([np.pad(rows, [(0, lengths.max() - len(rows)), (0, 0)]) for rows in each])
            for each in (columns, R)
        )

    def _products(self, psi, scales):
        noise = np.where(self.present, scales[self.labels, None], 1)
        V = self.R @ psi[self.labels] @ self.R.swapaxes(1, 2)
        V += noise[..., None] * np.eye(noise.shape[1])
        products = self.columns.swapaxes(1, 2) @ np.linalg.solve(V, self.columns)
        return products.sum(axis=0), np.linalg.slogdet(V)[1].sum()

    def covariance(self, psi, scales):
        return np.linalg.inv(self._products(psi, scales)[0][:-1, :-1])

    def deviance(self, psi, scales):
        products, log_det = self._products(psi, scales)
        normal, right = products[:-1, :-1], products[:-1, -1]
        deviance = log_det + products[-1, -1] - right @ np.linalg.solve(normal, right)
        deviance += self.reml * (np.linalg.slogdet(normal)[1] - len(right) * np.log(2 * np.pi))
        return deviance + self.nobs * np.log(2 * np.pi)


def parameterise(results, re_var, resid_var, cov_structure="unstructured"):
    """The fit's variances as a vector, and the function from such vectors to Ψ and σ²."""
    count, r = results.n_subgroups, len(results.cov_re)
    psi = results.subgroup_cov_re.to_numpy().reshape(count, r, r)
    traces = np.einsum("kii->k", psi)
    widest = traces.argmax()
    roots = np.linalg.cholesky((psi if re_var == "subgroup" else psi[[widest]]) + 1e-12 * np.eye(r))
    units = {
        "unstructured": np.eye(r * r).reshape(-1, r, r)[np.flatnonzero(np.tri(r))],
        "diagonal": np.eye(r)[:, None] * np.eye(r),
        "isotropic": np.eye(r)[None] / np.sqrt(r),
    }[cov_structure]
    multiples = np.delete(np.sqrt(traces / traces[widest]), widest)
    parts = [
        np.tensordot(roots, units, ([1, 2], [1, 2])).ravel(),
        multiples if re_var == "proportional" else [],
        np.log(results.subgroup_scale.to_numpy()[: count if resid_var == "subgroup" else 1]),
    ]

    def variances(values):
        entries, others, logs = np.split(values, np.cumsum([len(part) for part in parts[:2]]))
        roots = np.tensordot(entries.reshape(-1, len(units)), units, 1)
        multiples = np.insert(others, widest, 1) if len(others) else np.ones(count)
        return multiples[:, None, None] ** 2 * (roots @ roots.swapaxes(1, 2)), np.exp(
            logs
        ) * np.ones(count)

    return np.concatenate(parts), variances
